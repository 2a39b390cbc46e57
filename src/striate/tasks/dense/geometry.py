"""How a dense model sees its images: their input size, and the window that each training view covers."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from striate.artifacts.manifest_file import MAX_SCALE
from striate.data.dataset import Sample
from striate.io.image import Size
from striate.structures.annotations import ObjectAnnotations, SemanticMask
from striate.transforms.preprocessing import MAX_INPUT_SIZE, MAX_STRIDE, Preprocessing

# Images with more pixels than a square of this side are trained on in crops.
MAX_UNTILED_SIZE = 576
DEFAULT_CROP_SIZE = 320
# The ratio of a crop to the largest objects, which leaves room for their context.
CROP_TO_OBJECT_RATIO = 1.6
MIN_WINDOW_SIZE = 2 * MAX_STRIDE


@dataclass(frozen=True)
class InputGeometry:
    """The preprocessing of whole images, and the size of a training view, whose sides are multiples of `MAX_STRIDE`."""

    preprocessing: Preprocessing
    window_size: Size

    def enlarge_crops(self, object_size: float) -> InputGeometry:
        """Return a copy whose crops, if training uses any, hold an object of `object_size` input pixels."""
        if self.preprocessing.size <= MAX_UNTILED_SIZE:
            return self
        side = _round_to_stride(min(max(DEFAULT_CROP_SIZE, CROP_TO_OBJECT_RATIO * object_size), MAX_UNTILED_SIZE))
        return replace(self, window_size=(side, side))


def get_original_size(sample: Sample) -> Size:
    """Return the upright size of an annotated image, without reading it."""
    assert isinstance(sample.annotation, ObjectAnnotations | SemanticMask)
    return sample.annotation.size


def compute_median_side(samples: Sequence[Sample]) -> float:
    """Return the side of a square with the median image's area."""
    return float(np.median([np.prod(get_original_size(sample)) for sample in samples]) ** 0.5)


def build_geometry(
    samples: Sequence[Sample], preprocessing: Preprocessing, input_size: float, keeps_scale: bool
) -> InputGeometry:
    """Return the geometry in which the median image has as many pixels as a square of `input_size`.

    Args:
        preprocessing: Supplies the value range.
        keeps_scale: Resize all images by one factor instead of to one area. It applies to tiled images only.
    """
    input_size = max(input_size, MIN_WINDOW_SIZE)
    is_tiled = round(input_size) > MAX_UNTILED_SIZE
    preprocessing = replace(
        preprocessing,
        size=min(round(input_size), MAX_INPUT_SIZE),
        resize_mode="scale" if is_tiled and keeps_scale else "area",
        scale=min(input_size / compute_median_side(samples), MAX_SCALE),
    )
    if is_tiled:
        return InputGeometry(preprocessing, (DEFAULT_CROP_SIZE, DEFAULT_CROP_SIZE))
    width, height = np.median([preprocessing.get_input_size(get_original_size(sample)) for sample in samples], axis=0)
    return InputGeometry(preprocessing, (_round_to_stride(width), _round_to_stride(height)))


def _round_to_stride(side: float) -> int:
    return max(MIN_WINDOW_SIZE, MAX_STRIDE * round(side / MAX_STRIDE))
