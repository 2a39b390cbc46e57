"""Choosing a detector's input size, window, stride and tile overlap from the sizes of the annotated boxes."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from striate.data.dataset import Sample
from striate.errors import DatasetError
from striate.inference.tiling import DEFAULT_TILE_OVERLAP, MAX_TILE_SIZE
from striate.structures.annotations import ObjectAnnotations
from striate.tasks.dense.geometry import MAX_UNTILED_SIZE, InputGeometry, build_geometry, compute_median_side
from striate.transforms.preprocessing import Preprocessing

SMALL_QUANTILE = 0.15
LARGE_QUANTILE = 0.99
# The size that small objects should have in the input, in pixels.
TARGET_SMALL_SIZE = 22
MIN_INPUT_SIZE = 256
MAX_ENLARGEMENT = 2
MIN_TILE_OVERLAP = DEFAULT_TILE_OVERLAP // 2
MAX_TILE_OVERLAP = MAX_TILE_SIZE // 2
TILE_OVERLAP_MARGIN = 32
MAX_TILED_OBJECT_SIZE = MAX_TILE_OVERLAP - 2 * TILE_OVERLAP_MARGIN
# The predicting level is the coarsest on which small objects span this many cells.
MIN_CELLS_PER_SMALL_OBJECT = 2.4
# If objects vary about equally in pixels and in fractions of their image, the images keep their scale.
LOG_SIZE_STD_TOLERANCE = 0.02


@dataclass(frozen=True)
class BoxSizes:
    """Quantiles of the boxes' sizes in input pixels, with every class weighted equally, as it is in mAP.

    Attributes:
        small: `SMALL_QUANTILE` of the square root of the area.
        typical: Its median.
        large: `LARGE_QUANTILE` of the longer side.
    """

    small: float
    typical: float
    large: float

    @property
    def stride(self) -> int:
        """The stride of the FPN level that should predict these boxes."""
        return next((stride for stride in (16, 8) if self.small >= MIN_CELLS_PER_SMALL_OBJECT * stride), 4)

    @property
    def tile_overlap(self) -> int:
        """The overlap in which a large object is whole in at least one tile."""
        return int(np.clip(self.large + TILE_OVERLAP_MARGIN, MIN_TILE_OVERLAP, MAX_TILE_OVERLAP))


def choose_box_geometry(
    samples: Sequence[Sample], preprocessing: Preprocessing, input_size: int | None
) -> tuple[InputGeometry, BoxSizes]:
    """Return the smallest geometry that resolves the small objects, or that of the user's `input_size`.

    Raises:
        DatasetError: No sample has a scored object.
    """
    class_measurements = _measure_boxes_by_class(samples)
    if not class_measurements:
        raise DatasetError("No training image has an annotated object. Run `striate check` to see what was read.")
    box_sizes, longer_sides, image_sides = np.concatenate(class_measurements).T
    weights = np.concatenate([np.full(len(rows), 1 / len(rows)) for rows in class_measurements])

    def compute_quantile(values: np.ndarray, quantile: float) -> float:
        return float(np.quantile(values, quantile, weights=weights, method="inverted_cdf"))

    if input_size:
        geometry = build_geometry(samples, preprocessing, input_size, keeps_scale=False)
    else:
        relative_sizes = box_sizes / image_sides
        size = max(TARGET_SMALL_SIZE / compute_quantile(relative_sizes, SMALL_QUANTILE), MIN_INPUT_SIZE)
        size = min(size, MAX_ENLARGEMENT * compute_median_side(samples))
        if size > MAX_UNTILED_SIZE:
            # With tiles, the largest objects must still fit in their overlap.
            max_tiled_size = MAX_TILED_OBJECT_SIZE / compute_quantile(longer_sides / image_sides, LARGE_QUANTILE)
            size = max(MAX_UNTILED_SIZE, min(size, max_tiled_size))
        keeps_scale = np.log(box_sizes).std() <= np.log(relative_sizes).std() + LOG_SIZE_STD_TOLERANCE
        geometry = build_geometry(samples, preprocessing, size, keeps_scale)

    resize = geometry.preprocessing
    scales = resize.scale if resize.resize_mode == "scale" else resize.size / image_sides
    sizes = BoxSizes(
        small=compute_quantile(box_sizes * scales, SMALL_QUANTILE),
        typical=compute_quantile(box_sizes * scales, 0.5),
        large=compute_quantile(longer_sides * scales, LARGE_QUANTILE),
    )
    return geometry.enlarge_crops(sizes.large), sizes


def _measure_boxes_by_class(samples: Sequence[Sample]) -> list[np.ndarray]:
    """Return one row per scored object: the square root of its area, its longer side, and that root for its image."""
    rows_by_class = defaultdict(list)
    for sample in samples:
        assert isinstance(sample.annotation, ObjectAnnotations)
        image_side = np.prod(sample.annotation.size) ** 0.5
        for instance in sample.annotation.instances:
            if instance.is_scored:
                x0, y0, x1, y1 = instance.box
                rows_by_class[instance.label].append(
                    [np.sqrt((x1 - x0) * (y1 - y0)), max(x1 - x0, y1 - y0), image_side]
                )
    return [np.array(rows) for rows in rows_by_class.values()]
