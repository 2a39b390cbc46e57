"""Telling YOLO's keypoints from its polygons where no YAML says which. Both are lines of many numbers."""

from collections import Counter
from collections.abc import Sequence
from enum import Enum

import numpy as np

MIN_FITTING_FRACTION = 0.9
BOX_TOLERANCE = 0.05  # of the image size
MIN_DECISIVE_FRACTION = 0.25
_BOX_VALUE_COUNT = 4
_VISIBILITY_FLAGS = (0, 1, 2)


class LineContent(Enum):
    """What the numbers after the class id are."""

    POLYGON = "polygon"
    KEYPOINTS = "keypoints"
    AMBIGUOUS = "ambiguous"


def has_visibility_flags(rows: Sequence[Sequence[float]]) -> bool:
    """Return whether the rows are a box followed by a fixed number of `x y visibility` triples."""
    values = _stack_uniform_rows(rows)
    if values is None or (values.shape[1] - _BOX_VALUE_COUNT) % 3:
        return False
    has_flags = np.isin(values[:, _BOX_VALUE_COUNT + 2 :: 3], _VISIBILITY_FLAGS).all(axis=1)
    return bool(has_flags.mean() >= MIN_FITTING_FRACTION)


def classify_point_rows(rows: Sequence[Sequence[float]]) -> LineContent:
    """Decide whether rows of `x y` pairs are polygons, or a box followed by keypoints.

    Keypoints are equally many in every row, and lie inside a box that lies inside the image. A small polygon near the
    center passes that test too, but then its second vertex, which would be the box's size, also lies inside the box.
    """
    values = _stack_uniform_rows(rows)
    if values is None or values.shape[1] % 2:
        return LineContent.POLYGON
    pairs = values.reshape(len(values), -1, 2)
    centers = pairs[:, :1]
    half_sizes = pairs[:, 1:2] / 2
    is_in_box = (np.abs(pairs - centers) <= half_sizes + BOX_TOLERANCE).all(axis=2)
    is_unlabeled = (pairs <= 0).all(axis=2)
    is_box_in_image = (np.abs(centers - 0.5) + half_sizes <= 0.5 + BOX_TOLERANCE).all(axis=(1, 2))
    fits_keypoints = is_box_in_image & (is_in_box | is_unlabeled)[:, 2:].all(axis=1)
    if fits_keypoints.mean() < MIN_FITTING_FRACTION:
        return LineContent.POLYGON
    return LineContent.KEYPOINTS if (~is_in_box[:, 1]).mean() >= MIN_DECISIVE_FRACTION else LineContent.AMBIGUOUS


def _stack_uniform_rows(rows: Sequence[Sequence[float]]) -> np.ndarray | None:
    """Return the rows of the length that nearly all have, or None unless that is a box and at least one point."""
    length, row_count = next(iter(Counter(map(len, rows)).most_common(1)), (0, 0))
    if length < _BOX_VALUE_COUNT + 2 or row_count < MIN_FITTING_FRACTION * len(rows):
        return None
    return np.array([row for row in rows if len(row) == length])
