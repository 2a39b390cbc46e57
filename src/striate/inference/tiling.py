"""Splitting a large image into overlapping tiles, so that a network's memory does not grow with the image.

Invariant: the tiles of one image have the same size, and start on multiples of `MAX_STRIDE`. A backbone's cells then
have the same positions in every tile as in the whole image.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from striate.errors import ImageTooLargeError
from striate.io.image import DecodedImage, Size
from striate.io.pillow import MAX_PIXELS
from striate.transforms.preprocessing import MAX_STRIDE, Preprocessing

MAX_TILE_SIZE = 768
DEFAULT_TILE_OVERLAP = 128


@dataclass(frozen=True)
class ResizedImage:
    """An image at a network's input size, in its own aspect ratio.

    Attributes:
        pixels: uint8 RGB of shape (height, width, 3). Both sides are multiples of `MAX_STRIDE`.
        original_size: The size of the upright original.
    """

    pixels: np.ndarray
    original_size: Size

    @classmethod
    def from_decoded(cls, image: DecodedImage, preprocessing: Preprocessing) -> Self:
        """Apply `preprocessing`. Raises `ImageTooLargeError` if the result would have more than `MAX_PIXELS`."""
        if math.prod(preprocessing.get_input_size(image.size)) > MAX_PIXELS:
            raise ImageTooLargeError(f"at this model's scale it is past the limit of {MAX_PIXELS / 1e6:.0f} megapixels")
        return cls(preprocessing.apply(image), image.size)

    @property
    def size(self) -> Size:
        return self.pixels.shape[1], self.pixels.shape[0]

    def crop_tile(self, rows: slice, columns: slice) -> np.ndarray:
        """Return one tile as a contiguous batch of shape (1, tile height, tile width, 3)."""
        return np.ascontiguousarray(self.pixels[None, rows, columns])


def compute_tile_spans(size: Size, overlap: int = DEFAULT_TILE_OVERLAP) -> tuple[list[slice], list[slice]]:
    """Return the row spans and the column spans of the fewest tiles that cover an image.

    An image with no more pixels than the largest tile is one tile, whatever its aspect ratio.

    Args:
        size: Its sides are multiples of `MAX_STRIDE`.
        overlap: The minimum overlap of neighboring tiles, in pixels.
    """
    width, height = size
    if width * height <= MAX_TILE_SIZE**2:
        return [slice(0, height)], [slice(0, width)]
    return _split_axis(height, overlap), _split_axis(width, overlap)


def _split_axis(length: int, overlap: int) -> list[slice]:
    cell_count = length // MAX_STRIDE
    overlap_cells = math.ceil(overlap / MAX_STRIDE)
    max_step_cells = MAX_TILE_SIZE // MAX_STRIDE - overlap_cells
    tile_count = max(1, math.ceil((cell_count - overlap_cells) / max_step_cells))
    tile_cells = min(cell_count, math.ceil((cell_count + (tile_count - 1) * overlap_cells) / tile_count))
    start_cells = np.linspace(0, cell_count - tile_cells, tile_count).round().astype(int).tolist()
    return [slice(start * MAX_STRIDE, (start + tile_cells) * MAX_STRIDE) for start in start_cells]
