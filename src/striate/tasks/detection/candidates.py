"""Running a detector's graph over the tiles of an image, and merging the results.

Shapes:
    N   candidates
    S   the side of a candidate's mask, which covers its box whatever the box's size
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from PIL import Image

from striate.concurrency import map_in_threads
from striate.inference.backend import Backend, Outputs
from striate.inference.tiling import ResizedImage, compute_tile_spans
from striate.structures.boxes import BoxTransform, clip_boxes, compute_box_areas, compute_box_iou
from striate.structures.masks import CroppedMask
from striate.tasks.detection.config import DetectionPostprocessing
from striate.tasks.detection.selective_search import propose_boxes

# Two boxes of one class are the same object from this IoU.
MATCH_IOU_THRESHOLD = 0.5
# Both tiles keep an object whose center is within this many pixels of the boundary between them.
TILE_BOUNDARY_MARGIN = 8
MASK_THRESHOLD = 127


@dataclass(frozen=True)
class Candidates:
    """A detector's outputs for one image, after NMS and before the score threshold, by descending score.

    Attributes:
        boxes: Shape (N, 4).
        scores: Shape (N,).
        class_indices: Shape (N,).
        masks: uint8 probabilities from 0 to 255, of shape (N, S, S). None without a mask branch.
    """

    boxes: np.ndarray
    scores: np.ndarray
    class_indices: np.ndarray
    masks: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.scores)

    @classmethod
    def from_outputs(cls, outputs: Outputs) -> Self:
        """Wrap the outputs of a detector's graph."""
        masks = (255 * outputs["masks"]).astype(np.uint8) if "masks" in outputs else None
        return cls(outputs["boxes"], outputs["scores"], outputs["labels"], masks)

    @classmethod
    def concatenate(cls, parts: Sequence[Candidates]) -> Self:
        """Join the candidates of several tiles, without sorting them."""
        masks = [part.masks for part in parts if part.masks is not None]
        return cls(
            np.concatenate([part.boxes for part in parts]),
            np.concatenate([part.scores for part in parts]),
            np.concatenate([part.class_indices for part in parts]),
            np.concatenate(masks) if masks else None,
        )

    def select(self, indices: np.ndarray | slice) -> Candidates:
        """Return the candidates at `indices`, which may be a boolean mask."""
        masks = None if self.masks is None else self.masks[indices]
        return Candidates(self.boxes[indices], self.scores[indices], self.class_indices[indices], masks)

    def compute_same_class_iou(self, other: Candidates) -> np.ndarray:
        """Return the IoU of every pair, of shape (len(self), len(other)), with 0 where the classes differ."""
        return compute_box_iou(self.boxes, other.boxes) * (self.class_indices[:, None] == other.class_indices)

    def rasterize_mask(self, index: int) -> CroppedMask:
        """Resize one candidate's mask to its box, and threshold it."""
        assert self.masks is not None
        box = self.boxes[index]
        pixel_box = box.round().astype(int)
        left, top, right, bottom = pixel_box.tolist()
        if right == left or bottom == top:
            return CroppedMask(left, top, 0, 0, b"")
        mask_side = self.masks.shape[1]
        source_box = (pixel_box - np.tile(box[:2], 2)) / np.tile(box[2:] - box[:2], 2) * mask_side
        resized_mask = Image.fromarray(self.masks[index]).resize(
            (right - left, bottom - top), Image.Resampling.BILINEAR, tuple(source_box.clip(0, mask_side).tolist())
        )
        return CroppedMask.from_array(np.asarray(resized_mask) > MASK_THRESHOLD, left, top)


def find_candidates(backend: Backend, image: ResizedImage, postprocessing: DetectionPostprocessing) -> Candidates:
    """Run a detector on every tile of `image`. The boxes are in the original's pixels, and each object occurs once."""
    row_spans, column_spans = compute_tile_spans(image.size, postprocessing.tile_overlap)

    def detect_in_tile(position: tuple[int, int]) -> Candidates:
        row, column = position
        pixels = image.crop_tile(row_spans[row], column_spans[column])
        other_inputs = {}
        if postprocessing.selective_search:
            other_inputs["proposals"] = propose_boxes(pixels[0], postprocessing.selective_search)
        candidates = Candidates.from_outputs(backend(pixels, **other_inputs))
        boxes = candidates.boxes + np.tile([column_spans[column].start, row_spans[row].start], 2)
        # An object belongs to the tile that has the most context around it.
        low, high = np.transpose([_get_owned_range(column_spans, column), _get_owned_range(row_spans, row)])
        centers = (boxes[:, :2] + boxes[:, 2:]) / 2
        is_owned = (centers > low - TILE_BOUNDARY_MARGIN) & (centers < high + TILE_BOUNDARY_MARGIN)
        return replace(candidates, boxes=boxes).select(is_owned.all(axis=1))

    positions = list(itertools.product(range(len(row_spans)), range(len(column_spans))))
    tiles = list(map_in_threads(detect_in_tile, positions) if len(positions) > 1 else map(detect_in_tile, positions))

    merged = Candidates.concatenate(tiles)
    to_original = BoxTransform.from_resize(image.size, image.original_size)
    boxes = clip_boxes(to_original.apply_to_boxes(merged.boxes), image.original_size)
    is_kept = ~_find_duplicates(tiles, len(column_spans)) & (compute_box_areas(boxes) > 0)
    order = np.argsort(-merged.scores, kind="stable")
    return replace(merged, boxes=boxes).select(order[is_kept[order]])


def _get_owned_range(spans: Sequence[slice], index: int) -> tuple[float, float]:
    """Return a tile's range along one axis, from the middle of one overlap to the middle of the next."""
    low = (spans[index - 1].stop + spans[index].start) / 2 if index > 0 else -np.inf
    high = (spans[index].stop + spans[index + 1].start) / 2 if index + 1 < len(spans) else np.inf
    return low, high


def _find_duplicates(tiles: Sequence[Candidates], column_count: int) -> np.ndarray:
    """Return, for the concatenated candidates, whether a neighboring tile has the same object with a higher score."""
    is_duplicate = [np.zeros(len(tile), bool) for tile in tiles]
    neighbor_offsets = {1, column_count - 1, column_count, column_count + 1} - {0}
    for index, offset in itertools.product(range(len(tiles)), neighbor_offsets):
        neighbor_index = index + offset
        if neighbor_index >= len(tiles) or not len(tiles[index]) or not len(tiles[neighbor_index]):
            continue
        is_near = _intersects_extent(tiles[index].boxes, tiles[neighbor_index].boxes)
        is_neighbor_near = _intersects_extent(tiles[neighbor_index].boxes, tiles[index].boxes)
        candidates = tiles[index].select(is_near)
        neighbors = tiles[neighbor_index].select(is_neighbor_near)
        is_same_object = candidates.compute_same_class_iou(neighbors) > MATCH_IOU_THRESHOLD
        is_lower = candidates.scores[:, None] < neighbors.scores
        is_duplicate[index][is_near] |= (is_same_object & is_lower).any(axis=1)
        is_duplicate[neighbor_index][is_neighbor_near] |= (is_same_object & ~is_lower).any(axis=0)
    return np.concatenate(is_duplicate)


def _intersects_extent(boxes: np.ndarray, other_boxes: np.ndarray) -> np.ndarray:
    """Return whether each of `boxes` intersects the bounding box of all `other_boxes`."""
    starts_before_end = boxes[:, :2] < other_boxes[:, 2:].max(axis=0)
    ends_after_start = boxes[:, 2:] > other_boxes[:, :2].min(axis=0)
    return (starts_before_end & ends_after_start).all(axis=1)
