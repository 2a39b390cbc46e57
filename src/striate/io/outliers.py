"""The range of an image's samples without no-data markers and defective pixels."""

from collections.abc import Iterator

import numpy as np

from striate.io.bit_depth import SampleRange, iterate_row_bands, measure_sample_range, split_alpha

# Rasters mark missing data with these values, or with one near the lowest float32, and often do not declare it.
CONVENTIONAL_NO_DATA_VALUES = (-9999, -32767, -32768)
MAX_FLOAT_NO_DATA_VALUE = -1e30
# If more of the samples are isolated extremes, they are the image's content.
MAX_OUTLIER_FRACTION = 0.001


def measure_robust_range(samples: np.ndarray) -> SampleRange:
    """Return `measure_sample_range` without conventional no-data values, and without hot and dead pixels.

    The bulk of an image is the range that two horizontally adjacent samples both reach. A hot or dead pixel lies
    outside the bulk by more than the bulk's own width.
    """
    sample_range = measure_sample_range(samples)
    color, _ = split_alpha(samples)
    height, width, _ = color.shape
    may_have_no_data = sample_range.low <= max(CONVENTIONAL_NO_DATA_VALUES)
    may_have_outliers = width > 1 and height * width * MAX_OUTLIER_FRACTION >= 1
    low = sample_range.low
    high = sample_range.high
    if may_have_no_data:
        low, high, _ = _measure_within(color, -np.inf, np.inf)
    if may_have_outliers:
        bulk_low, bulk_high = _measure_bulk(color, may_have_no_data)
        margin = bulk_high - bulk_low
        if margin >= 0 and (low < bulk_low - margin or high > bulk_high + margin):
            inlier_low, inlier_high, outlier_count = _measure_within(color, bulk_low - margin, bulk_high + margin)
            if outlier_count <= MAX_OUTLIER_FRACTION * color.size:
                low = inlier_low
                high = inlier_high
    return sample_range._replace(low=low, high=high)


def _iterate_valid_bands(color: np.ndarray) -> Iterator[np.ndarray]:
    """Yield float64 row bands, with NaN in place of infinities and no-data values."""
    for rows in iterate_row_bands(*color.shape[:2]):
        with np.errstate(invalid="ignore"):  # casting a signaling NaN
            band = color[rows].astype(np.float64)
        band[np.isin(band, CONVENTIONAL_NO_DATA_VALUES) | (band <= MAX_FLOAT_NO_DATA_VALUE) | np.isinf(band)] = np.nan
        yield band


def _measure_bulk(color: np.ndarray, may_have_no_data: bool) -> tuple[float, float]:
    """Return the lowest and highest value that two adjacent samples reach. Without such a pair, low exceeds high."""
    bands = (color[rows] for rows in iterate_row_bands(*color.shape[:2]))
    low = np.inf
    high = -np.inf
    for band in _iterate_valid_bands(color) if may_have_no_data else bands:
        left = band[:, :-1]
        right = band[:, 1:]
        pair_maxima = np.maximum(left, right)
        pair_minima = np.minimum(left, right)
        # `fmin` and `fmax` skip NaN.
        band_low = float(np.fmin.reduce(pair_maxima, axis=None))
        band_high = float(np.fmax.reduce(pair_minima, axis=None))
        low = np.fmin(low, band_low)
        high = np.fmax(high, band_high)
    return float(low), float(high)


def _measure_within(color: np.ndarray, lower_limit: float, upper_limit: float) -> tuple[float, float, int]:
    """Return the extremes of the valid samples within the limits, and the number of valid samples outside them."""
    extremes: list[float] = []
    outlier_count = 0
    for band in _iterate_valid_bands(color):
        inliers = band[(band >= lower_limit) & (band <= upper_limit)]
        outlier_count += int(np.count_nonzero(~np.isnan(band))) - inliers.size
        if inliers.size:
            extremes += [float(inliers.min()), float(inliers.max())]
    return min(extremes, default=0), max(extremes, default=0), outlier_count
