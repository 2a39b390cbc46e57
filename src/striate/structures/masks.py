"""Instance masks, stored compactly."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np

from striate.io.image import Size
from striate.serialization import JsonObject

# The value of a class map's pixels that contribute to no loss and no metric.
IGNORE_INDEX = 255


@dataclass(frozen=True, slots=True)
class CroppedMask:
    """A binary mask cropped to its bounding box, at one bit per pixel.

    Attributes:
        left: The box's first column in the image.
        top: The box's first row in the image.
        width: The box's width; 0 for an empty mask.
        height: The box's height; 0 for an empty mask.
        bits: The box's pixels in row-major order, as `np.packbits` gives them.
    """

    left: int
    top: int
    width: int
    height: int
    bits: bytes = field(repr=False)

    @classmethod
    def from_array(cls, mask: np.ndarray, left: int = 0, top: int = 0) -> Self:
        """Crop a boolean array of shape (height, width), whose first pixel is at (`left`, `top`) in the image."""
        rows = np.flatnonzero(mask.any(axis=1)).tolist()
        columns = np.flatnonzero(mask.any(axis=0)).tolist()
        if not rows:
            return cls(left, top, 0, 0, b"")
        cropped = mask[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
        height, width = cropped.shape
        return cls(left + columns[0], top + rows[0], width, height, np.packbits(cropped).tobytes())

    @property
    def box(self) -> tuple[int, int, int, int]:
        """The bounding box, as (x0, y0, x1, y1)."""
        return self.left, self.top, self.left + self.width, self.top + self.height

    @property
    def area(self) -> int:
        """The number of pixels that are set."""
        return int.from_bytes(self.bits).bit_count()

    def to_array(self) -> np.ndarray:
        """Return the pixels within `box`, as a boolean array of shape (height, width)."""
        pixels = np.unpackbits(np.frombuffer(self.bits, np.uint8), count=self.width * self.height)
        return pixels.reshape(self.height, self.width).view(bool)

    def to_rle(self, size: Size) -> JsonObject:
        """Return COCO's uncompressed run-length encoding in an image of `size`, without allocating that image."""
        image_width, image_height = size
        padded_columns = np.pad(self.to_array().T, ((0, 0), (1, 1)))
        columns, rows = np.nonzero(np.diff(padded_columns))
        edges, edge_counts = np.unique((columns + self.left) * image_height + rows + self.top, return_counts=True)
        # An edge occurs twice where a run continues from the bottom of one column to the top of the next.
        boundaries = np.concatenate([[0], edges[edge_counts == 1], [image_width * image_height]])
        counts = np.diff(boundaries).tolist()
        return {"size": [image_height, image_width], "counts": counts if counts[-1] else counts[:-1]}
