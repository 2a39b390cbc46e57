"""Decisions about a fourth or second channel: whether it is transparency, and which background suits it."""

import functools

import numpy as np
from PIL import Image

from striate.io.bit_depth import (
    BLACK_LEVEL,
    WHITE_LEVEL,
    choose_value_range,
    convert_to_rgb,
    get_opaque_level,
    measure_sample_range,
    split_alpha,
)

MAX_INSPECTED_SIDE = 128
# A drawing would vanish on white if nearly all of it is at least this light in every channel.
MIN_LIGHT_LEVEL = 224
MIN_LIGHT_FRACTION = 0.95
# With less transparency, such as rounded corners, the image has a background of its own.
MIN_TRANSPARENT_FRACTION = 0.05
# Transparency is mostly all or nothing. A measured band is partial in most pixels, or in nearly all that have data.
MIN_PARTIAL_FRACTION = 0.5
MIN_PARTIAL_FRACTION_OF_NONZERO = 0.9


def choose_background_level(image: Image.Image | np.ndarray) -> int:
    """Return `WHITE_LEVEL`, or `BLACK_LEVEL` for a drawing that would be invisible on white.

    Args:
        image: An RGBA image, or samples of shape (height, width, 1 to 4).
    """
    if isinstance(image, Image.Image):
        size = (min(image.width, MAX_INSPECTED_SIDE), min(image.height, MAX_INSPECTED_SIDE))
        image = np.asarray(image.resize(size, Image.Resampling.NEAREST))
    if image.shape[2] not in (2, 4):
        return WHITE_LEVEL
    color, opacity = _subsample(image)
    if opacity.mean() > 1 - MIN_TRANSPARENT_FRACTION:
        return WHITE_LEVEL
    if color.dtype != np.uint8:
        color = convert_to_rgb(color, choose_value_range([measure_sample_range(color)]))
    # Several times faster than `min` along so short an axis.
    is_light = functools.reduce(np.minimum, np.moveaxis(color, 2, 0)) >= MIN_LIGHT_LEVEL
    return BLACK_LEVEL if opacity[is_light].sum() > MIN_LIGHT_FRACTION * opacity.sum() else WHITE_LEVEL


def is_alpha_a_data_band(samples: np.ndarray) -> bool:
    """Return whether the last of 2 or 4 channels is a measurement, such as near-infrared, instead of transparency."""
    color, opacity = _subsample(samples)
    visible_colors = color[opacity > 0]
    # With one color, the alpha channel is the drawing.
    if (visible_colors == visible_colors[:1]).all():
        return False
    partial_count = np.count_nonzero((opacity > 0) & (opacity != 1))
    min_count = min(MIN_PARTIAL_FRACTION * opacity.size, MIN_PARTIAL_FRACTION_OF_NONZERO * len(visible_colors))
    return bool(partial_count > min_count)


def _subsample(samples: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the color channels and the opacity, where 1 is opaque, of a regular grid of pixels."""
    row_step, column_step = (side // (MAX_INSPECTED_SIDE + 1) + 1 for side in samples.shape[:2])
    color, alpha = split_alpha(samples[::row_step, ::column_step])
    assert alpha is not None
    with np.errstate(invalid="ignore"):  # casting a signaling NaN
        return color, np.nan_to_num(alpha[..., 0].astype(np.float64), posinf=1, neginf=0) / get_opaque_level(
            alpha.dtype
        )
