"""The annotations of a training view.

Shapes:
    N, I, P     a view's objects, ignored regions and proposals
    M           the objects that get a mask target, at most `MAX_MASKS_PER_VIEW`
    S           `MASK_SIZE`
    H, W        the window's height and width
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from striate.structures.boxes import clip_boxes, compute_box_areas
from striate.structures.masks import CroppedMask
from striate.transforms.window_augmentation import WindowAugmentation

MASK_SIZE = 32
# A mask covers its box and this fraction of the box's sides around it.
MASK_MARGIN = 0.115
MAX_MASKS_PER_VIEW = 8
# Mask regions are jittered by these fractions of their sides, since the detector's own boxes will be inexact too.
BOX_JITTER_STD = 0.07
MAX_BOX_JITTER = 0.2
# A truncated object is a target if this fraction of it is visible, or if it fills the second fraction of the window.
MIN_VISIBLE_FRACTION = 0.4
MIN_WINDOW_FRACTION = 0.25
MIN_PROPOSAL_SIZE = 2


def make_empty_boxes() -> np.ndarray:
    """Return float32 boxes of shape (0, 4)."""
    return np.zeros((0, 4), np.float32)


@dataclass(frozen=True, kw_only=True)
class ViewTarget:
    """The annotations of one view, in the window's pixels. A head reads the fields that it needs.

    Attributes:
        boxes: float32 of shape (N, 4).
        class_indices: int64 of shape (N,).
        ignored_boxes: Shape (I, 4). Regions that are neither an object nor background.
        proposals: Shape (P, 4).
        mask_regions: Shape (M, 4). Jittered boxes with a margin.
        masks: uint8 coverage of each region by its object, from 0 to 255, of shape (M, S, S).
        class_map: uint8 of shape (H, W) / `CLASS_MAP_STRIDE`.
    """

    boxes: np.ndarray = field(default_factory=make_empty_boxes)
    class_indices: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    ignored_boxes: np.ndarray = field(default_factory=make_empty_boxes)
    proposals: np.ndarray = field(default_factory=make_empty_boxes)
    mask_regions: np.ndarray = field(default_factory=make_empty_boxes)
    masks: np.ndarray = field(default_factory=lambda: np.zeros((0, MASK_SIZE, MASK_SIZE), np.uint8))
    class_map: np.ndarray | None = None


@dataclass(frozen=True)
class ImageObjects:
    """The objects and proposals of a whole image, in the original's pixels.

    Attributes:
        class_indices: For each box; -1 if it is to be ignored.
        masks: For each box; None if it gets no mask target.
    """

    boxes: np.ndarray
    class_indices: np.ndarray
    masks: Sequence[CroppedMask | None]
    proposals: np.ndarray

    def find_crop_centers(self) -> list[np.ndarray]:
        """Return the centers of the objects of each class that is present, each of shape (objects, 2)."""
        centers = (self.boxes[:, :2] + self.boxes[:, 2:]) / 2
        return [centers[self.class_indices == index] for index in np.unique(self.class_indices) if index >= 0]

    def to_view_target(self, augmentation: WindowAugmentation, rng: np.random.Generator) -> ViewTarget:
        """Move the objects into a window. `rng` selects the objects that get a mask target, and jitters their boxes."""
        window_size = augmentation.window_size
        unclipped_boxes = augmentation.apply_to_boxes(self.boxes)
        boxes = clip_boxes(unclipped_boxes, window_size).astype(np.float32)
        visible_areas = compute_box_areas(boxes)
        visible_fractions = visible_areas / compute_box_areas(unclipped_boxes)
        is_large = visible_areas > MIN_WINDOW_FRACTION * math.prod(window_size)
        is_target = (self.class_indices >= 0) & ((visible_fractions >= MIN_VISIBLE_FRACTION) | is_large)

        shuffled_indices = rng.permutation(np.flatnonzero(is_target)).tolist()
        masks_by_index = {index: mask for index in shuffled_indices if (mask := self.masks[index]) is not None}
        mask_indices = list(masks_by_index)[:MAX_MASKS_PER_VIEW]
        mask_regions = _sample_mask_regions(boxes[mask_indices], rng)
        masks = [
            augmentation.apply_to_mask(masks_by_index[index], region, MASK_SIZE)
            for index, region in zip(mask_indices, mask_regions)
        ]

        proposals = clip_boxes(augmentation.apply_to_boxes(self.proposals), window_size).astype(np.float32)
        return ViewTarget(
            boxes=boxes[is_target],
            class_indices=self.class_indices[is_target],
            ignored_boxes=boxes[~is_target & (visible_fractions > 0)],
            proposals=proposals[(proposals[:, 2:] - proposals[:, :2] >= MIN_PROPOSAL_SIZE).all(axis=1)],
            mask_regions=mask_regions,
            masks=np.array(masks, np.uint8).reshape(-1, MASK_SIZE, MASK_SIZE),
        )


def add_mask_margin(boxes: Tensor) -> Tensor:
    """Return the regions that the masks of boxes of shape (N, 4) cover."""
    margins = MASK_MARGIN * (boxes[:, 2:] - boxes[:, :2])
    return boxes + torch.cat([-margins, margins], dim=1)


def _sample_mask_regions(boxes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    box_sides = boxes[:, 2:] - boxes[:, :2]
    sides = np.tile(box_sides, 2)
    jitter = np.clip(rng.normal(0, BOX_JITTER_STD, sides.shape), -MAX_BOX_JITTER, MAX_BOX_JITTER)
    return add_mask_margin(torch.from_numpy((boxes + sides * jitter).astype(np.float32))).numpy()
