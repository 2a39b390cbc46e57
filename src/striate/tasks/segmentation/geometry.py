"""Choosing a segmenter's input size from the width of the thinnest structures in its masks."""

from collections.abc import Sequence

import numpy as np

from striate.data.dataset import Sample
from striate.structures.masks import IGNORE_INDEX
from striate.tasks.dense.geometry import MAX_UNTILED_SIZE, InputGeometry, build_geometry, compute_median_side
from striate.transforms.preprocessing import Preprocessing

# The classes at this quantile of width should be this many input pixels wide.
THIN_CLASS_QUANTILE = 0.1
TARGET_THIN_WIDTH = 6
MIN_INPUT_SIZE = 288
MAX_ENLARGEMENT = 2
# Tiles lose the context of the whole image, which is not worth less than this gain in resolution.
MIN_TILING_GAIN = 1.4
MAX_ROWS_FOR_AREA = 1000


def measure_classes(class_map: np.ndarray, class_count: int) -> np.ndarray:
    """Return each class's area and boundary length, of shape (2, classes), as if the image were a unit square."""
    differs_horizontally = class_map[:, 1:] != class_map[:, :-1]
    differs_vertically = class_map[1:] != class_map[:-1]
    boundary_pixels = np.concatenate(
        [
            class_map[:, 1:][differs_horizontally],
            class_map[:, :-1][differs_horizontally],
            class_map[1:][differs_vertically],
            class_map[:-1][differs_vertically],
        ]
    )
    sampled_rows = class_map[:: len(class_map) // MAX_ROWS_FOR_AREA + 1]
    areas = np.bincount(sampled_rows.ravel(), minlength=IGNORE_INDEX)[:class_count] / sampled_rows.size
    boundary_lengths = np.bincount(boundary_pixels, minlength=IGNORE_INDEX)[:class_count] / class_map.size**0.5
    return np.stack([areas, boundary_lengths])


def choose_mask_geometry(
    samples: Sequence[Sample], preprocessing: Preprocessing, measurements: np.ndarray, input_size: int | None
) -> InputGeometry:
    """Return the smallest geometry that resolves the thin classes.

    Args:
        measurements: The sum of `measure_classes` over some of the masks.
        input_size: The user's choice, if any.
    """
    if input_size:
        return build_geometry(samples, preprocessing, input_size, keeps_scale=False)
    areas, boundary_lengths = measurements[:, measurements[1] > 0]
    # The width of a line is twice its area divided by the length of its boundary.
    widths = 2 * areas / boundary_lengths
    thin_width = float(np.quantile(widths, THIN_CLASS_QUANTILE, method="lower")) if len(widths) else 1
    median_side = compute_median_side(samples)
    # Small images are enlarged toward `MIN_INPUT_SIZE`, and large ones never are.
    max_size = max(median_side, min(MAX_ENLARGEMENT * median_side, MIN_INPUT_SIZE))
    size = min(max(TARGET_THIN_WIDTH / max(thin_width, 1e-9), MIN_INPUT_SIZE), max_size)
    if MAX_UNTILED_SIZE < size < MIN_TILING_GAIN * MAX_UNTILED_SIZE:
        size = MAX_UNTILED_SIZE
    return build_geometry(samples, preprocessing, size, keeps_scale=True)
