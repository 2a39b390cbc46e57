"""The segmentation head and its loss.

Shapes:
    B       images in a batch
    C       classes
    h, w    the rows and columns of the finest feature map, at stride 4
    P       the positions of a batch's class maps, B x h x w x 2 x 2, in that order
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from striate.artifacts.artifact import Artifact
from striate.artifacts.weights import HEAD_PREFIX
from striate.io.image import Size
from striate.models.device import Device
from striate.models.fpn import FeaturePyramidNetwork
from striate.models.random_state import preserve_random_state
from striate.models.weights import load_saved_backbone, load_stored_weights
from striate.structures.masks import IGNORE_INDEX
from striate.tasks.dense.model import DenseHead, DenseNetwork, TrainableHead
from striate.tasks.dense.targets import ViewTarget
from striate.tasks.segmentation.config import SegmentationModelConfig
from striate.tasks.segmentation.metrics import compute_mean_iou, count_pixels

FEATURE_STRIDE = 4
# Less than a detector's, since every pixel is a label.
DROPOUT = 0.1
MIN_CLASS_FRACTION = 1e-3
# A class's loss weight, and its initial odds, are these powers of its inverse frequency and of its frequency.
CLASS_WEIGHT_EXPONENT = 0.25
PRIOR_EXPONENT = 0.5


class SegmentationTargets(NamedTuple):
    """uint8 `class_indices` of shape (P,), and each class's float32 `pixel_counts`, of shape (C,)."""

    class_indices: Tensor
    pixel_counts: Tensor


class SegmentationHead(TrainableHead[SegmentationTargets]):
    """An FPN in which each stride-4 cell predicts 2 x 2 output pixels, which preserves lines thinner than a cell.

    Args:
        class_fractions: Each class's fraction of the training pixels.
    """

    stored_names: ClassVar[dict[str, str]] = DenseHead.stored_names | {"fpn": "pyramid", "classifier": "classify"}
    validation_metric = "mIoU"
    class_weights: Tensor

    @preserve_random_state()
    def __init__(self, channels_by_stride: Mapping[int, int], class_fractions: Sequence[float]) -> None:
        super().__init__(channels_by_stride)
        self.output_axes = {"logits": {2: "rows", 3: "columns"}}
        self.class_count = len(class_fractions)
        self.fpn = FeaturePyramidNetwork(channels_by_stride, DROPOUT)
        self.classifier = nn.Conv2d(self.fpn.out_channels[0], 4 * self.class_count, 1)
        inverse_fractions = 1 / np.clip(class_fractions, MIN_CLASS_FRACTION, 1)
        class_weights = torch.tensor(inverse_fractions**CLASS_WEIGHT_EXPONENT, dtype=torch.float32)
        self.register_buffer("class_weights", class_weights, persistent=False)
        prior_logits = torch.tensor(-PRIOR_EXPONENT * np.log(inverse_fractions))
        self.classifier.get_parameter("bias").data.copy_(prior_logits.repeat(4))

    def predict(self, feature_maps: list[Tensor], proposals: Tensor | None = None) -> tuple[Tensor]:
        """Return logits of shape (1, C, 2h, 2w)."""
        cell_logits = self._compute_cell_logits(feature_maps)
        rows, columns = cell_logits.shape[1:3]
        logits = cell_logits.reshape(rows, columns, 2, 2, self.class_count).permute(4, 0, 2, 1, 3)
        return (logits.reshape(1, self.class_count, 2 * rows, 2 * columns),)

    def collate_targets(self, targets: Sequence[ViewTarget], window_size: Size, device: Device) -> SegmentationTargets:
        class_indices = np.concatenate([_flatten_by_cell(target) for target in targets])
        pixel_counts = np.bincount(class_indices, minlength=IGNORE_INDEX + 1)[: self.class_count]
        return SegmentationTargets(device.to_tensor(class_indices), device.to_tensor(pixel_counts.astype(np.float32)))

    def compute_loss(self, feature_maps: list[Tensor], targets: SegmentationTargets) -> Tensor:
        """Return cross-entropy, which converges fast, plus Dice loss, which keeps small classes from vanishing."""
        cell_logits = self._compute_cell_logits(feature_maps)
        # Shape (C, P), since a softmax along a short last axis is several times slower.
        log_probs = cell_logits.reshape(-1, self.class_count).T.contiguous().float().log_softmax(0)
        is_labeled = (targets.class_indices != IGNORE_INDEX).float()
        class_indices = targets.class_indices.long() * is_labeled.long()
        target_log_probs = log_probs.gather(0, class_indices[None])[0]
        weights = self.class_weights[class_indices] * is_labeled
        cross_entropy = -(target_log_probs * weights).sum() / weights.sum().clamp(min=1)

        target_counts = targets.pixel_counts
        intersections = torch.zeros_like(target_counts).index_add(0, class_indices, target_log_probs.exp() * is_labeled)
        with torch.autocast(cell_logits.device.type, enabled=False):
            predicted_counts = functional.linear(log_probs.exp(), is_labeled[None])[:, 0]
        dice_losses = 1 - (2 * intersections + 1) / (target_counts + predicted_counts + 1)
        is_present = target_counts > 0
        return cross_entropy + (dice_losses * is_present).sum() / is_present.sum().clamp(min=1)

    def compute_validation_score(self, views: Iterable[tuple[list[Tensor], ViewTarget]]) -> float | None:
        pixel_counts = np.zeros((3, self.class_count), np.int64)
        for feature_maps, target in views:
            logits = self._compute_cell_logits(feature_maps).reshape(-1, self.class_count)
            prediction = logits.argmax(1).to(torch.uint8).numpy(force=True)
            pixel_counts += count_pixels(_flatten_by_cell(target)[None], prediction[None], self.class_count)
        return compute_mean_iou(pixel_counts)

    def _compute_cell_logits(self, feature_maps: list[Tensor]) -> Tensor:
        """Return logits of shape (B, h, w, 2 x 2 x C)."""
        return self.classifier(self.fpn(feature_maps)[0]).permute(0, 2, 3, 1)


def load_segmentation_network(artifact: Artifact) -> DenseNetwork:
    """Rebuild a saved segmenter, in evaluation mode."""
    config = artifact.parse_section(SegmentationModelConfig, artifact.manifest.model_config)
    head = SegmentationHead(config.channels_by_stride, config.head.class_fractions)
    load_stored_weights(head, artifact.read_weights(), HEAD_PREFIX)
    return DenseNetwork(load_saved_backbone(artifact), head).eval()


def _flatten_by_cell(target: ViewTarget) -> np.ndarray:
    """Flatten a class map of shape (2h, 2w) in the order of the head's logits."""
    assert target.class_map is not None
    rows, columns = target.class_map.shape
    return target.class_map.reshape(rows // 2, 2, columns // 2, 2).swapaxes(1, 2).ravel()
