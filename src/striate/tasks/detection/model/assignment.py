"""Assigning the cells of a feature map to the objects that they should predict. It depends on the targets only.

Shapes:
    B   images in a batch
    L   the cells of one image, in row-major order
    T   the objects of the whole batch
    F   the foreground cells of the whole batch
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from torch import Tensor

from striate.io.image import Size
from striate.models.device import Device
from striate.tasks.dense.targets import ViewTarget

# A cell's centerness is a Gaussian around the object's center. These two are fractions of the object's sides.
CENTERNESS_STD = 0.12
MAX_CENTER_OFFSET = 0.4
# An object counts as at least this many cells wide, so that one that is smaller than a cell gets its nearest cell.
MIN_OBJECT_CELLS = 1.3
# Where objects overlap, centerness is divided by this power of the area, since a small object has few other cells.
AREA_PENALTY_EXPONENT = 0.25


class CellAssignment(NamedTuple):
    """For one image, arrays of shape (L,).

    Attributes:
        target_indices: The object that the cell is most central to, or -1 for background.
        centerness: From 0 to 1.
        loss_weights: 0 for a background cell in an ignored region, and otherwise 1.
    """

    target_indices: np.ndarray
    centerness: np.ndarray
    loss_weights: np.ndarray


class BatchAssignment(NamedTuple):
    """A batch's objects and foreground cells, as tensors.

    Attributes:
        boxes: Shape (T, 4).
        class_indices: Shape (T,).
        image_indices: Shape (F,), as the next three are.
        cell_indices: Within the image.
        target_indices: Into `boxes`.
        loss_weights: Shape (B, L).
    """

    boxes: Tensor
    class_indices: Tensor
    image_indices: Tensor
    cell_indices: Tensor
    target_indices: Tensor
    centerness: Tensor
    loss_weights: Tensor


def assign_batch(targets: Sequence[ViewTarget], window_size: Size, stride: int, device: Device) -> BatchAssignment:
    """Assign every view of a batch. The foreground cells are listed on the host, so that a GPU is not waited for."""
    assignments = [assign_cells(target, window_size, stride) for target in targets]
    target_indices, centerness, loss_weights = (np.stack(arrays) for arrays in zip(*assignments))
    image_indices, cell_indices = np.nonzero(target_indices >= 0)
    first_target_indices = np.cumsum([0, *(len(target.boxes) for target in targets)])
    return BatchAssignment(
        boxes=device.to_tensor(np.concatenate([target.boxes for target in targets])),
        class_indices=device.to_tensor(np.concatenate([target.class_indices for target in targets])),
        image_indices=device.to_tensor(image_indices.copy()),
        cell_indices=device.to_tensor(cell_indices.copy()),
        target_indices=device.to_tensor(
            target_indices[image_indices, cell_indices] + first_target_indices[image_indices]
        ),
        centerness=device.to_tensor(centerness[image_indices, cell_indices]),
        loss_weights=device.to_tensor(loss_weights),
    )


def assign_cells(target: ViewTarget, window_size: Size, stride: int) -> CellAssignment:
    """Assign the cells of one view."""
    center_x, center_y = ((np.arange(side // stride, dtype=np.float32) + 0.5) * stride for side in window_size)
    loss_weights = np.ones((len(center_y), len(center_x)), np.float32)
    for x0, y0, x1, y1 in target.ignored_boxes:
        loss_weights[np.ix_((y0 <= center_y) & (center_y <= y1), (x0 <= center_x) & (center_x <= x1))] = 0
    cell_count = loss_weights.size
    boxes = target.boxes
    if not len(boxes):
        return CellAssignment(np.full(cell_count, -1), np.zeros(cell_count, np.float32), loss_weights.ravel())

    top_left = boxes[:, :2]
    bottom_right = boxes[:, 2:]
    box_sides = bottom_right - top_left
    sides = np.maximum(box_sides, MIN_OBJECT_CELLS * stride)
    object_centers = (top_left + bottom_right) / 2
    centerness_x = _compute_centerness((center_x - object_centers[:, :1]) / sides[:, :1])
    centerness_y = _compute_centerness((center_y - object_centers[:, 1:]) / sides[:, 1:])
    object_centerness = (centerness_y[:, :, None] * centerness_x[:, None]).reshape(len(boxes), cell_count)
    target_indices = (object_centerness / sides.prod(axis=1, keepdims=True) ** AREA_PENALTY_EXPONENT).argmax(axis=0)
    centerness = object_centerness[target_indices, np.arange(cell_count)].astype(np.float32)
    is_foreground = centerness > 0
    return CellAssignment(
        np.where(is_foreground, target_indices, -1), centerness, np.maximum(loss_weights.ravel(), is_foreground)
    )


def _compute_centerness(offsets: np.ndarray) -> np.ndarray:
    return np.exp(-0.5 * (offsets / CENTERNESS_STD) ** 2) * (np.abs(offsets) < MAX_CENTER_OFFSET)
