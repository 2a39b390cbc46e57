"""Box geometry.

A box is (x0, y0, x1, y1) in pixels, with x0 <= x1 and y0 <= y1. Coordinates are continuous: pixel 0 spans 0 to 1.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from striate.io.image import Size

Box = tuple[float, float, float, float]

# Keeps the IoU of two empty boxes at 0.
_UNION_EPSILON = 1e-9


@dataclass(frozen=True)
class BoxTransform:
    """An axis-aligned affine map: a point becomes `point * scale + shift`. A negative scale is a flip.

    Attributes:
        scale: Factors for x and y.
        shift: Offsets for x and y, in output pixels.
    """

    scale: tuple[float, float] = (1, 1)
    shift: tuple[float, float] = (0, 0)

    @classmethod
    def from_resize(cls, source_size: Size, target_size: Size) -> Self:
        """Return the transform of resizing an image from `source_size` to `target_size`."""
        return cls((target_size[0] / source_size[0], target_size[1] / source_size[1]))

    def compose(self, other: BoxTransform) -> BoxTransform:
        """Return the transform that applies this one first and `other` second."""
        shift_x, shift_y = other.apply_to_points(np.array(self.shift))
        return BoxTransform((self.scale[0] * other.scale[0], self.scale[1] * other.scale[1]), (shift_x, shift_y))

    def invert(self) -> BoxTransform:
        """Return the transform that undoes this one."""
        scale_x, scale_y = self.scale
        shift_x, shift_y = self.shift
        return BoxTransform((1 / scale_x, 1 / scale_y), (-shift_x / scale_x, -shift_y / scale_y))

    def apply_to_points(self, points: np.ndarray) -> np.ndarray:
        """Transform points of shape (..., 2)."""
        return points * np.array(self.scale) + self.shift

    def apply_to_boxes(self, boxes: np.ndarray) -> np.ndarray:
        """Transform boxes of shape (N, 4) or (4,) to shape (N, 4). Corners stay in order under a flip."""
        corners = self.apply_to_points(np.reshape(boxes, (-1, 2, 2)))
        return np.sort(corners, axis=1).reshape(-1, 4)


def clip_boxes(boxes: np.ndarray, size: Size) -> np.ndarray:
    """Clip boxes of shape (..., 4) to an image of `size`."""
    return boxes.clip(0, np.tile(size, 2))


def compute_box_areas(boxes: np.ndarray) -> np.ndarray:
    """Return the area of each box of shape (..., 4). A box with reversed corners has area 0."""
    return (boxes[..., 2:] - boxes[..., :2]).clip(0).prod(axis=-1)


def compute_box_intersections(boxes: np.ndarray, other_boxes: np.ndarray) -> np.ndarray:
    """Return the (N, M) areas of intersection between boxes of shapes (N, 4) and (M, 4)."""
    top_left = np.maximum(boxes[:, None, :2], other_boxes[:, :2])
    bottom_right = np.minimum(boxes[:, None, 2:], other_boxes[:, 2:])
    return (bottom_right - top_left).clip(0).prod(axis=2)


def compute_box_iou(boxes: np.ndarray, other_boxes: np.ndarray) -> np.ndarray:
    """Return the (N, M) intersection over union between boxes of shapes (N, 4) and (M, 4)."""
    intersections = compute_box_intersections(boxes, other_boxes)
    unions = compute_box_areas(boxes)[:, None] + compute_box_areas(other_boxes) - intersections
    return intersections / (unions + _UNION_EPSILON)


def match_boxes(iou_matrix: np.ndarray, iou_threshold: float = 0.5) -> np.ndarray:
    """Greedily match each prediction, in row order, to the unmatched target with the highest IoU.

    Args:
        iou_matrix: Shape (predictions, targets), with rows sorted by descending score.
        iou_threshold: Minimum IoU of a match, inclusive.

    Returns:
        The target index of each prediction, or -1 if it is unmatched.
    """
    remaining_iou = iou_matrix.copy()
    target_indices = np.full(len(iou_matrix), -1)
    for prediction_index in np.flatnonzero((iou_matrix >= iou_threshold).any(axis=1)):
        target_index = remaining_iou[prediction_index].argmax()
        if remaining_iou[prediction_index, target_index] >= iou_threshold:
            target_indices[prediction_index] = target_index
            remaining_iou[:, target_index] = -1
    return target_indices
