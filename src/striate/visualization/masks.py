"""Drawing of class maps."""

import numpy as np
from PIL import Image

from striate.visualization.palette import PALETTE

CLASS_MAP_OPACITY = 0.5


def make_palette_image(class_map: np.ndarray) -> Image.Image:
    """Return a palette image whose indices are the uint8 `class_map`, of shape (height, width)."""
    image = Image.fromarray(class_map)
    image.putpalette(PALETTE)
    return image


def draw_class_map(canvas: Image.Image, class_map: np.ndarray) -> Image.Image:
    """Return a new image that blends the RGB `canvas` with the colors of a uint8 class map of any resolution."""
    colors = make_palette_image(class_map).resize(canvas.size, Image.Resampling.NEAREST).convert("RGB")
    return Image.blend(canvas, colors, CLASS_MAP_OPACITY)
