"""Conversion of high-bit-depth and floating-point samples to 8-bit RGB.

Sample arrays have shape (height, width, channels). The channels are gray, gray and alpha, RGB, or RGB and alpha.
Large arrays are processed in row bands, so that floating-point intermediates stay small.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

# The sample values that map to 0 and to 255.
ValueRange = tuple[float, float]

BIT_DEPTHS = (8, 10, 12, 14, 16)
BLACK_LEVEL = 0
WHITE_LEVEL = 255
PIXELS_PER_BAND = 2**17
# Floats are taken to be on a conventional scale if their maximum reaches about a quarter of it.
MIN_UNIT_SCALE_PEAK = 0.25
MIN_BYTE_SCALE_PEAK = 64


class SampleRange(NamedTuple):
    """The minimum and maximum of an image's finite color samples."""

    low: float
    high: float
    is_integer: bool  # whether the dtype is an integer type
    has_fractions: bool = False  # whether any sample is not a whole number


def iterate_row_bands(height: int, width: int) -> Iterator[slice]:
    """Yield consecutive row ranges of about `PIXELS_PER_BAND` pixels each."""
    row_count = max(1, PIXELS_PER_BAND // width)
    for top in range(0, height, row_count):
        yield slice(top, min(top + row_count, height))


def split_alpha(samples: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
    """Return views of the color channels and of the alpha channel, if there is one."""
    if samples.shape[2] in (2, 4):
        return samples[..., :-1], samples[..., -1:]
    return samples, None


def measure_sample_range(samples: np.ndarray) -> SampleRange:
    """Return the range of the color samples, without NaN and infinities. It is 0 to 0 if no sample is finite."""
    color, _ = split_alpha(samples)
    if samples.dtype.kind != "f":
        return SampleRange(float(color.min()), float(color.max()), is_integer=True)
    extremes: list[float] = []
    has_fractions = False
    for rows in iterate_row_bands(*color.shape[:2]):
        finite_values = color[rows][np.isfinite(color[rows])]
        if finite_values.size:
            extremes += [float(finite_values.min()), float(finite_values.max())]
            has_fractions = has_fractions or bool((finite_values != np.rint(finite_values)).any())
    return SampleRange(min(extremes, default=0), max(extremes, default=0), False, has_fractions)


def choose_value_range(sample_ranges: Iterable[SampleRange]) -> ValueRange:
    """Choose one value range for a set of at least one image, so that brightness stays comparable between images.

    Returns:
        For unsigned integers, the range of the smallest of `BIT_DEPTHS` that holds them. For floats, 0 to 1 or
        0 to 255 where they fit that scale. Otherwise the range of the values, extended to 0 if they come close to it.
    """
    sample_ranges = list(sample_ranges)
    # An image without data has the range 0 to 0, which says nothing about the set.
    sample_ranges = [entry for entry in sample_ranges if entry.low or entry.high] or sample_ranges
    low = min(sample_range.low for sample_range in sample_ranges)
    high = max(sample_range.high for sample_range in sample_ranges)
    if low >= 0:
        if high < 2 ** BIT_DEPTHS[-1] and all(sample_range.is_integer for sample_range in sample_ranges):
            return 0.0, next(2.0**bit_depth - 1 for bit_depth in BIT_DEPTHS if high < 2**bit_depth)
        if high == 0 or MIN_UNIT_SCALE_PEAK <= high <= 1:
            return 0.0, 1.0
        if MIN_BYTE_SCALE_PEAK <= high <= 255:
            return 0.0, 255.0
    if low < high / 2 or low == high:
        low = min(low, 0.0)
    return low, (high if high > low else low + 1)


def convert_to_rgb(samples: np.ndarray, value_range: ValueRange, background_level: int = WHITE_LEVEL) -> np.ndarray:
    """Scale samples to 8 bits and composite them on the background. Pass one row band of a large image at a time.

    Args:
        samples: Shape (height, width, 1 to 4).
        value_range: Values outside it are clipped, and NaN is black. It does not apply to uint8 samples.
        background_level: The gray level of transparent pixels.

    Returns:
        uint8 of shape (height, width, 3). It is `samples` itself if that needs no conversion.
    """
    color, alpha = split_alpha(samples)
    if samples.dtype != np.uint8:
        low, high = value_range
        # No-data markers such as -3.4e38 overflow to infinity, which is then clipped.
        with np.errstate(over="ignore", invalid="ignore"):
            color = np.nan_to_num((color.astype(np.float32) - low) * (255 / (high - low))).clip(0, 255)
    if alpha is not None:
        opacity = np.nan_to_num(alpha.astype(np.float32) / get_opaque_level(alpha.dtype)).clip(0, 1)
        color = color * opacity + background_level * (1 - opacity)
    if color.dtype != np.uint8:
        color = color.round().astype(np.uint8)
    return color.repeat(3, axis=2) if color.shape[2] == 1 else color


def get_opaque_level(dtype: np.dtype) -> int:
    """Return the alpha value of an opaque pixel."""
    if dtype.kind == "f":
        return 1
    return 65535 if dtype == np.uint16 else 255
