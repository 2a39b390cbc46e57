"""Layout of several images in one."""

import math
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw

from striate.visualization.palette import BLACK, WHITE
from striate.visualization.text import load_font, truncate_text

GAP = 4
CAPTION_HEIGHT = 18
CAPTION_FONT_SIZE = 13
# From this enlargement, tiles such as convolution kernels are shown as separate pixels instead of being smoothed.
MIN_PIXELATED_SCALE = 3


def make_grid(
    tiles: Sequence[np.ndarray], column_count: int, tile_size: int, captions: Sequence[str] = ()
) -> Image.Image:
    """Arrange tiles in rows on a white background.

    Args:
        tiles: uint8 arrays of shape (height, width) or (height, width, 3).
        column_count: The number of tiles in a row.
        tile_size: The side of the square to which each tile is resized.
        captions: One line above each of the first tiles.
    """
    caption_height = CAPTION_HEIGHT if captions else 0
    cell_width = tile_size + GAP
    cell_height = caption_height + tile_size + GAP
    row_count = math.ceil(len(tiles) / column_count)
    grid = Image.new("RGB", (column_count * cell_width + GAP, row_count * cell_height + GAP), WHITE)
    draw = ImageDraw.Draw(grid)
    for index, tile in enumerate(tiles):
        row, column = divmod(index, column_count)
        left = GAP + column * cell_width
        top = GAP + row * cell_height
        is_pixelated = MIN_PIXELATED_SCALE * len(tile) <= tile_size
        resample = Image.Resampling.NEAREST if is_pixelated else Image.Resampling.BICUBIC
        grid.paste(Image.fromarray(tile).resize((tile_size, tile_size), resample), (left, top + caption_height))
        if index < len(captions):
            caption = " ".join(captions[index].split())
            font = load_font(CAPTION_FONT_SIZE, caption)
            draw.text((left, top + 1), truncate_text(caption, font, tile_size), BLACK, font)
    return grid


def concatenate_horizontally(images: Sequence[Image.Image]) -> Image.Image:
    """Arrange images in one row, aligned at the top, with a white gap between them."""
    width = sum(image.width + GAP for image in images) - GAP
    row = Image.new("RGB", (width, max(image.height for image in images)), WHITE)
    left = 0
    for image in images:
        row.paste(image, (left, 0))
        left += image.width + GAP
    return row
