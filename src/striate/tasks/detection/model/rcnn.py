"""R-CNN (Girshick et al.): each proposal is warped, passed through the backbone, scored by SVMs, and regressed.

Shapes:
    P   the proposals of one image, which are the backbone's batch
    C   classes
    D   pooled features
"""

from collections.abc import Mapping, Sequence
from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional
from torchvision.ops import roi_align

from striate.models.backbone import BackboneWrapper
from striate.models.fpn import Standardization
from striate.tasks.dense.model import DenseHead, DenseNetwork
from striate.tasks.detection.model.base import BOX_OUTPUT_AXES
from striate.tasks.detection.model.fast_rcnn import BOX_CODER, REGION_NMS_IOU_THRESHOLD
from striate.tasks.detection.model.postprocessing import Detections, select_detections
from striate.transforms.preprocessing import MAX_STRIDE

CROP_SIZE = 64
# The paper's context around a warped proposal: 16 pixels on each side of a 227-pixel crop.
CONTEXT_FRACTION = 16 / (227 - 32)
GRAY_LEVEL = 128
# Maps an SVM's margin of 1 to a confidence of 0.95.
SVM_LOGIT_SCALE = 3


class ProposalWarp(nn.Module):
    """Maps (1, H, W, 3) pixels and (P, 4) proposals to uint8 crops of shape (P, `CROP_SIZE`, `CROP_SIZE`, 3)."""

    def forward(self, pixels: Tensor, proposals: Tensor) -> Tensor:
        context = CONTEXT_FRACTION * (proposals[:, 2:] - proposals[:, :2])
        rois = torch.cat([0 * proposals[:, :1], proposals[:, :2] - context, proposals[:, 2:] + context], dim=1)
        # RoIAlign pads with 0, so centering makes the outside of the image gray.
        centered_image = pixels.permute(0, 3, 1, 2).float() - GRAY_LEVEL
        crops = roi_align(centered_image, rois, CROP_SIZE, spatial_scale=1, sampling_ratio=2, aligned=True)
        return (crops + (GRAY_LEVEL + 0.5)).permute(0, 2, 3, 1).to(torch.uint8)


class RCNNHead(DenseHead):
    """Linear SVMs and box regressors on the pooled raw maps of the crops. `standardizations` is stored but unused."""

    stored_names: ClassVar[dict[str, str]] = DenseHead.stored_names | {
        "feature_standardization": "features",
        "box_regression": "moves",
    }
    takes_proposals = True

    def __init__(self, channels_by_stride: Mapping[int, int], class_count: int) -> None:
        super().__init__(channels_by_stride)
        self.output_axes = BOX_OUTPUT_AXES
        self.class_count = class_count
        # All but the coarsest map keep a 2 x 2 grid, since box regression needs the object's position in the crop.
        self.grid_sizes = [1 if stride == MAX_STRIDE else 2 for stride in self.strides]
        feature_count = sum(
            channels * grid_size**2 for channels, grid_size in zip(channels_by_stride.values(), self.grid_sizes)
        )
        self.feature_standardization = Standardization(feature_count)
        self.svms = nn.Linear(feature_count, class_count)
        self.box_regression = nn.Linear(feature_count, 4 * class_count)

    def pool_features(self, raw_maps: Sequence[Tensor]) -> Tensor:
        """Reduce the crops' raw maps, each of shape (P, h, w, channels), to features of shape (P, D)."""
        pooled_maps = [
            functional.avg_pool2d(raw_map.permute(0, 3, 1, 2), CROP_SIZE // stride // grid_size).flatten(1)
            for raw_map, stride, grid_size in zip(raw_maps, self.strides, self.grid_sizes)
        ]
        return torch.cat(pooled_maps, dim=1)

    def forward(self, *inputs: Tensor) -> Detections:
        *raw_maps, proposals = inputs
        features = self.feature_standardization(self.pool_features(raw_maps))
        boxes = BOX_CODER.decode_single(self.box_regression(features), proposals).reshape(-1, self.class_count, 4)
        scores = (SVM_LOGIT_SCALE * self.svms(features)).sigmoid()
        return select_detections(boxes, scores, REGION_NMS_IOU_THRESHOLD)


class RCNNNetwork(DenseNetwork):
    """A network whose backbone takes the warped proposals instead of the image."""

    def __init__(self, backbone: BackboneWrapper, head: RCNNHead) -> None:
        super().__init__(backbone, head)
        self.warp = ProposalWarp()

    def forward(self, pixels: Tensor, *proposals: Tensor) -> tuple[Tensor, ...]:
        return super().forward(self.warp(pixels, *proposals), *proposals)
