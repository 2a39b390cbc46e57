"""Instance masks. Each is predicted in a margin around its box, and then refines that box and its score.

Shapes:
    N   detections, or mask targets
    S   `MASK_SIZE`

A *region* is a box with the margin that `add_mask_margin` adds.
"""

import math
from collections.abc import Sequence
from typing import ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torchvision.ops import roi_align

from striate.models.device import Device
from striate.models.layers import conv_block
from striate.tasks.dense.targets import MASK_SIZE, ViewTarget, add_mask_margin
from striate.tasks.detection.config import MIN_MASK_CANDIDATE_SCORE
from striate.tasks.detection.model.postprocessing import clip_boxes_to_map

CHANNELS = 48
CONTEXT_CHANNELS = 64
ROI_SIZE = MASK_SIZE // 2
MASK_LOSS_WEIGHT = 3
MIN_PADDED_COUNT = 8
# A box moves this fraction of the way to its mask's extent, if that spans at least the second fraction of the region.
BOX_REFINEMENT_WEIGHT = 0.75
MIN_MASK_EXTENT = 0.1
# A row or column counts toward the extent in part from this probability, and fully after this further increase.
EXTENT_RAMP_START = 0.3
EXTENT_RAMP_WIDTH = 0.4


class MaskTargets(NamedTuple):
    """A batch's mask targets, repeated up to a power of two.

    Attributes:
        image_indices: Shape (N,).
        regions: Shape (N, 4).
        masks: uint8 of shape (N, S, S).
        is_empty: Whether the batch has no mask, so that all rows are padding.
    """

    image_indices: Tensor
    regions: Tensor
    masks: Tensor
    is_empty: bool


def collate_mask_targets(targets: Sequence[ViewTarget], device: Device) -> MaskTargets:
    """Concatenate and pad the mask targets of a batch of views."""
    image_indices = np.repeat(np.arange(len(targets)), [len(target.masks) for target in targets])
    padded_count = _round_up_count(len(image_indices))

    def pad_rows(array: np.ndarray) -> Tensor:
        return device.to_tensor(np.resize(array, (padded_count, *array.shape[1:])))

    return MaskTargets(
        image_indices=pad_rows(image_indices),
        regions=pad_rows(np.concatenate([target.mask_regions for target in targets])),
        masks=pad_rows(np.concatenate([target.masks for target in targets])),
        is_empty=len(image_indices) == 0,
    )


class MaskBranch(nn.Module):
    """Predicts class-agnostic masks from the FPN level with `in_channels` channels at `stride`."""

    stored_names: ClassVar[dict[str, str]] = {
        "position_embedding": "place",
        "local_block": "near",
        "context_block": "far",
        "predictor": "draw",
    }

    def __init__(self, in_channels: int, stride: int) -> None:
        super().__init__()
        self.stride = stride
        # Where objects overlap, only the whole region and the position within it tell which one is meant.
        self.position_embedding = nn.Parameter(torch.zeros(in_channels, ROI_SIZE, ROI_SIZE))
        self.local_block = conv_block(in_channels, CHANNELS, 3, batch_norm=True)
        self.context_block = nn.Sequential(
            conv_block(CHANNELS, CONTEXT_CHANNELS, 3, stride=2, batch_norm=True),
            nn.Conv2d(CONTEXT_CHANNELS, CONTEXT_CHANNELS, 3, padding=2, dilation=2, bias=False),
            nn.BatchNorm2d(CONTEXT_CHANNELS),
            nn.ReLU(),
            conv_block(CONTEXT_CHANNELS, CHANNELS, 3, batch_norm=True),
        )
        self.predictor = nn.Sequential(
            conv_block(CHANNELS, CHANNELS, 3, batch_norm=True), nn.Conv2d(CHANNELS, 4, 3, padding=1), nn.PixelShuffle(2)
        )

    def forward(
        self, level: Tensor, boxes: Tensor, scores: Tensor, class_indices: Tensor
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Return one image's detections, refined and sorted again, and (N, S, S) probabilities within their boxes."""
        is_kept = scores > MIN_MASK_CANDIDATE_SCORE
        scores = scores[is_kept]
        class_indices = class_indices[is_kept]
        # At least one box is added, since convolutions reject an empty batch. The final selection drops the padding.
        padding_count = _round_up_count(len(scores) + 1) - len(scores) if level.is_cuda else 1
        boxes = torch.cat([boxes[is_kept], boxes.new_ones(padding_count, 4)])
        regions = add_mask_margin(boxes)
        zeros = torch.zeros_like(boxes[:, 0])
        region_masks = self.compute_logits(level, zeros, regions).sigmoid()

        origins = regions[:, :2].repeat(1, 2)
        sides = (regions[:, 2:] - regions[:, :2]).repeat(1, 2) + 1e-4
        extents = _measure_extents(region_masks)
        has_extent = (extents[:, 2:] - extents[:, :2]).amin(1, keepdim=True) > MIN_MASK_EXTENT
        refined_boxes = boxes + BOX_REFINEMENT_WEIGHT * has_extent * (origins + extents * sides - boxes)
        boxes = clip_boxes_to_map(refined_boxes, level, self.stride)

        # `arange` would be traced with a constant length.
        mask_indices = (zeros + 1).cumsum(0) - 1
        masks = _crop_regions(region_masks[:, None], mask_indices, (boxes - origins) / sides, MASK_SIZE, MASK_SIZE)[
            :, 0
        ]
        scores = scores * _estimate_mask_iou(masks)[:-padding_count] ** 2
        order = scores.argsort(descending=True)
        return boxes[order], scores[order], class_indices[order], masks[order]

    def compute_logits(self, level: Tensor, image_indices: Tensor, regions: Tensor) -> Tensor:
        """Return logits of shape (N, S, S) for regions of shape (N, 4)."""
        crops = _crop_regions(level.float(), image_indices, regions, ROI_SIZE, 1 / self.stride)
        if self.training:
            crops = crops.contiguous(memory_format=torch.channels_last)
        local_features = self.local_block(crops + self.position_embedding)
        context = functional.interpolate(self.context_block(local_features), scale_factor=2.0, mode="bilinear")
        return self.predictor(local_features + context)[:, 0]

    def compute_loss(self, level: Tensor, targets: MaskTargets) -> Tensor:
        """Return the weighted binary cross-entropy. For an empty batch it is 0, and still reaches every parameter."""
        logits = self.compute_logits(level, targets.image_indices, targets.regions).float()
        weight = 0 if targets.is_empty else MASK_LOSS_WEIGHT
        return weight * functional.binary_cross_entropy_with_logits(logits, targets.masks / 255)


def _round_up_count(count: int) -> int:
    """Round up to a power of two, since the convolutions are compiled again for each new batch size."""
    return max(MIN_PADDED_COUNT, 2 ** math.ceil(math.log2(count or 1)))


def _crop_regions(maps: Tensor, image_indices: Tensor, boxes: Tensor, output_size: int, scale: float) -> Tensor:
    rois = torch.cat([image_indices[:, None].float(), boxes], dim=1)
    return roi_align(maps, rois, output_size, float(scale), sampling_ratio=1, aligned=True)


def _measure_extents(masks: Tensor) -> Tensor:
    """Return the soft bounding box of each (S, S) mask, as fractions of its side, with shape (N, 4)."""
    profiles = torch.stack([masks.amax(1), masks.amax(2)], dim=1)
    occupancy = ((profiles - EXTENT_RAMP_START) / EXTENT_RAMP_WIDTH).clamp(0, 1)
    fraction_after_start = occupancy.cumsum(2).clamp(max=1).mean(2)
    fraction_before_end = occupancy.flip(2).cumsum(2).clamp(max=1).mean(2)
    return torch.cat([1 - fraction_after_start, fraction_before_end], dim=1)


def _estimate_mask_iou(masks: Tensor) -> Tensor:
    """Return the IoU that each thresholded mask is expected to have with its object, by its own probabilities."""
    binary_masks = (masks > 0.5).float()
    return (masks * binary_masks).sum((1, 2)) / (torch.maximum(masks, binary_masks).sum((1, 2)) + 1e-6)
