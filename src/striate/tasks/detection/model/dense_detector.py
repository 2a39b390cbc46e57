"""The default detector: every cell of one FPN level predicts an objectness, a class and a box.

An object's cells are trained in proportion to how central they are and how accurate their box already is, and a
cell's objectness learns to estimate the quality of its box (task-aligned learning, Feng et al.).

Shapes:
    B   images in a batch
    L   the cells of the predicting level, in row-major order
    C   classes
    F   the foreground cells of the whole batch
"""

from collections.abc import Mapping, Sequence
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional
from torchvision.ops import complete_box_iou_loss

from striate.io.image import Size
from striate.models.device import Device
from striate.models.fpn import FeaturePyramidNetwork
from striate.models.layers import conv_block
from striate.tasks.dense.model import DenseHead
from striate.tasks.dense.targets import ViewTarget
from striate.tasks.detection.model.assignment import BatchAssignment, assign_batch
from striate.tasks.detection.model.base import BOX_OUTPUT_AXES, DetectionHead
from striate.tasks.detection.model.mask_branch import MaskBranch, MaskTargets, collate_mask_targets
from striate.tasks.detection.model.postprocessing import (
    Detections,
    clip_boxes_to_map,
    make_cell_grid,
    select_detections,
)

NMS_IOU_THRESHOLD = 0.55
BOX_LOSS_WEIGHT = 5.0
INITIAL_OBJECTNESS_LOGIT = -4
MAX_LOG_DISTANCE = 6
# Keeps the alignment of a cell whose box does not overlap its object above 0.
ALIGNMENT_IOU_OFFSET = 0.01
# Scales the logits from the backbone's maps, whose hundreds of channels would otherwise learn faster than the rest.
BACKBONE_LOGIT_SCALE = 0.1


class DenseDetectorTargets(NamedTuple):
    """A batch's targets. `masks` is None without a mask branch."""

    assignment: BatchAssignment
    masks: MaskTargets | None


class ClassificationBranch(nn.Module):
    """Class logits from one FPN level and from the backbone's coarsest maps, which hold more semantics than it does."""

    stored_names: ClassVar[dict[str, str]] = {"fpn_conv": "fine", "backbone_convs": "deep"}

    def __init__(self, fpn_channels: int, backbone_channels: Sequence[int], class_count: int) -> None:
        super().__init__()
        self.fpn_conv = nn.Conv2d(fpn_channels, class_count, 1)
        self.backbone_convs = nn.ModuleList(
            nn.Conv2d(channels, class_count, 1, bias=False) for channels in backbone_channels
        )
        for parameter in self.parameters():
            nn.init.zeros_(parameter)

    def forward(self, level: Tensor, feature_maps: list[Tensor]) -> Tensor:
        """Return logits of shape (B, L, C)."""
        logits = self.fpn_conv(level)
        for conv, feature_map in zip(self.backbone_convs, feature_maps[-len(self.backbone_convs) :]):
            coarse_logits = BACKBONE_LOGIT_SCALE * conv(feature_map)
            logits = logits + functional.interpolate(coarse_logits, level.shape[2:], mode="bilinear")
        return logits.permute(0, 2, 3, 1).flatten(1, 2)


class DenseDetector(DetectionHead[DenseDetectorTargets]):
    """A single-stage, anchor-free detector. The arguments are the fields of `DetectionHeadConfig`."""

    stored_names: ClassVar[dict[str, str]] = DenseHead.stored_names | {
        "fpn": "pyramid",
        "objectness": "score",
        "classification": "namer",
        "box_regression": "reach",
        "mask_branch": "masks",
    }
    edge_directions: Tensor

    def __init__(
        self,
        channels_by_stride: Mapping[int, int],
        class_count: int,
        stride: int,
        typical_box_size: float,
        has_masks: bool,
    ) -> None:
        super().__init__(channels_by_stride, class_count)
        self.stride = stride
        self.typical_box_size = typical_box_size
        self.level_index = self.strides.index(stride)
        self.register_buffer("edge_directions", torch.tensor([-1.0, -1.0, 1.0, 1.0]), persistent=False)

        self.fpn = FeaturePyramidNetwork(channels_by_stride)
        channels = self.fpn.out_channels[self.level_index]
        self.objectness = nn.Sequential(conv_block(channels, channels, 3, batch_norm=True), nn.Conv2d(channels, 1, 1))
        backbone_channels = list(channels_by_stride.values())[-2:]
        self.classification = (
            ClassificationBranch(channels, backbone_channels, class_count) if class_count > 1 else None
        )
        self.box_regression = nn.Sequential(
            conv_block(channels, channels, 3, batch_norm=True), nn.Conv2d(channels, 4, 1)
        )
        nn.init.constant_(self.objectness[1].get_parameter("bias"), INITIAL_OBJECTNESS_LOGIT)
        nn.init.normal_(self.box_regression[1].get_parameter("weight"), std=0.01)
        self.mask_branch = MaskBranch(self.fpn.out_channels[0], self.strides[0]) if has_masks else None
        if has_masks:
            self.output_axes = BOX_OUTPUT_AXES | {"masks": {0: "objects"}}

    def detect_boxes(self, feature_maps: list[Tensor], proposals: Tensor | None = None) -> Detections:
        return self._decode_level(self.fpn(feature_maps)[self.level_index], feature_maps)

    def predict(self, feature_maps: list[Tensor], proposals: Tensor | None = None) -> tuple[Tensor, ...]:
        levels = self.fpn(feature_maps)
        detections = self._decode_level(levels[self.level_index], feature_maps)
        return detections if self.mask_branch is None else self.mask_branch(levels[0], *detections)

    def collate_targets(self, targets: Sequence[ViewTarget], window_size: Size, device: Device) -> DenseDetectorTargets:
        mask_targets = None if self.mask_branch is None else collate_mask_targets(targets, device)
        return DenseDetectorTargets(assign_batch(targets, window_size, self.stride, device), mask_targets)

    def compute_loss(self, feature_maps: list[Tensor], targets: DenseDetectorTargets) -> Tensor:
        assignment = targets.assignment
        levels = self.fpn(feature_maps)
        level = levels[self.level_index]
        objectness_logits, boxes = self._predict_cells(level)
        foreground = (assignment.image_indices, assignment.cell_indices)
        predicted_boxes = boxes[foreground]
        target_boxes = assignment.boxes[assignment.target_indices]
        with torch.no_grad():
            quality, cell_weights = _compute_soft_targets(
                _compute_paired_iou(predicted_boxes, target_boxes), assignment
            )
            objectness_targets = torch.zeros_like(objectness_logits).index_put(foreground, quality)

        objectness_losses = functional.binary_cross_entropy_with_logits(
            objectness_logits, objectness_targets, reduction="none"
        )
        loss = (objectness_losses * assignment.loss_weights).sum() / quality.sum().clamp(min=len(objectness_logits))
        cell_losses = BOX_LOSS_WEIGHT * complete_box_iou_loss(predicted_boxes, target_boxes)
        if self.classification is not None:
            class_logits = self.classification(level, feature_maps)[foreground].float()
            target_classes = assignment.class_indices[assignment.target_indices]
            cell_losses = cell_losses + functional.cross_entropy(class_logits, target_classes, reduction="none")
        loss = loss + (cell_weights * cell_losses).sum() / cell_weights.sum().clamp(min=1)
        if self.mask_branch is not None and targets.masks is not None:
            loss = loss + self.mask_branch.compute_loss(levels[0], targets.masks)
        return loss

    def _predict_cells(self, level: Tensor) -> tuple[Tensor, Tensor]:
        """Return objectness logits of shape (B, L), and boxes of shape (B, L, 4), in float32."""
        logits = self.objectness(level).float().permute(0, 2, 3, 1)
        log_distances = self.box_regression(level).float().permute(0, 2, 3, 1)
        centers = (make_cell_grid(level) + 0.5) * self.stride
        offsets = self.edge_directions * log_distances.clamp(max=MAX_LOG_DISTANCE).exp() * (self.typical_box_size / 2)
        return logits.flatten(1), (centers + offsets).flatten(1, 2)

    def _decode_level(self, level: Tensor, feature_maps: list[Tensor]) -> Detections:
        objectness_logits, boxes = self._predict_cells(level)
        scores = objectness_logits[0, :, None].sigmoid()
        if self.classification is not None:
            scores = scores * self.classification(level, feature_maps)[0].softmax(1)
        clipped_boxes = clip_boxes_to_map(boxes[0], level, self.stride)
        return select_detections(clipped_boxes[:, None], scores, NMS_IOU_THRESHOLD, use_voting=True)


def _compute_soft_targets(iou: Tensor, assignment: BatchAssignment) -> tuple[Tensor, Tensor]:
    """Return each foreground cell's objectness target, and its weight in the box and class losses, both of shape (F,).

    An object's best-aligned cell gets the square root of the object's best IoU as its target. The weights of each
    object sum to 1, however many cells it has.
    """
    target_indices = assignment.target_indices
    per_object_zeros = iou.new_zeros(len(assignment.boxes))
    alignment = assignment.centerness * (iou + ALIGNMENT_IOU_OFFSET) ** 2
    max_alignment = per_object_zeros.scatter_reduce(0, target_indices, alignment, "amax")[target_indices]
    max_iou = per_object_zeros.scatter_reduce(0, target_indices, iou, "amax")[target_indices]
    quality = alignment / max_alignment * max_iou.sqrt()
    weights = (quality * assignment.centerness).sqrt() + 1e-6
    return quality, weights / per_object_zeros.index_add(0, target_indices, weights)[target_indices]


def _compute_paired_iou(boxes: Tensor, other_boxes: Tensor) -> Tensor:
    """Return the IoU of corresponding rows of two tensors of shape (F, 4)."""
    top_left = torch.maximum(boxes[:, :2], other_boxes[:, :2])
    bottom_right = torch.minimum(boxes[:, 2:], other_boxes[:, 2:])
    intersections = (bottom_right - top_left).clamp(min=0).prod(1)
    areas = (boxes[:, 2:] - boxes[:, :2]).prod(1)
    other_areas = (other_boxes[:, 2:] - other_boxes[:, :2]).prod(1)
    return intersections / (areas + other_areas - intersections + 1e-6)
