"""Display of heatmaps and other real-valued arrays."""

import numpy as np
from PIL import Image

from striate.io.image import DecodedImage
from striate.transforms.preprocessing import Preprocessing

# From dark blue at 0 to yellow at the maximum, at equal steps.
COLORMAP = np.array([[10, 10, 50], [110, 30, 120], [230, 80, 50], [255, 225, 70]])
HEATMAP_OPACITY = 0.55
# A few extreme values would otherwise leave the rest of a gradient image gray.
SATURATION_QUANTILE = 0.995

_EPSILON = 1e-12


def draw_heatmap(image: DecodedImage, preprocessing: Preprocessing, heatmap: np.ndarray, max_side: int) -> Image.Image:
    """Blend a heatmap with the part of `image` that the network saw.

    Args:
        image: The decoded image.
        preprocessing: The model's preprocessing. With a center crop, only the crop is shown.
        heatmap: Shape (height, width), at any resolution. It is scaled by its maximum, and negative values show as 0.
        max_side: The longer side of the result.
    """
    if preprocessing.resize_mode == "crop":
        canvas = Image.fromarray(preprocessing.apply(image)).resize((max_side, max_side))
    else:
        canvas = image.make_thumbnail(max_side, preprocessing.value_range)
    normalized = (heatmap.clip(0) / max(float(heatmap.max()), _EPSILON)).astype(np.float32)
    resized = np.asarray(Image.fromarray(normalized).resize(canvas.size, Image.Resampling.BICUBIC))
    positions = resized.clip(0, 1) * (len(COLORMAP) - 1)
    colors = np.dstack([np.interp(positions, range(len(COLORMAP)), channel) for channel in COLORMAP.T])
    return Image.blend(canvas, Image.fromarray(colors.astype(np.uint8)), HEATMAP_OPACITY)


def normalize_signed(values: np.ndarray) -> np.ndarray:
    """Scale signed values to uint8, with 0 at mid-gray."""
    nonzero_values = values[values != 0]
    magnitudes = np.abs(nonzero_values)
    scale = np.quantile(magnitudes, SATURATION_QUANTILE) if magnitudes.size else 1
    return (128 + 127 * (values / scale).clip(-1, 1)).astype(np.uint8)


def normalize_min_max(values: np.ndarray) -> np.ndarray:
    """Scale values to uint8, with the minimum at 0 and the maximum at 255."""
    return (255 * (values - values.min()) / max(float(np.ptp(values)), _EPSILON)).astype(np.uint8)
