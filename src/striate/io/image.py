"""The decoded image, and the types that describe images."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Final, Literal

import numpy as np
from PIL import Image

from striate.io.bit_depth import (
    WHITE_LEVEL,
    SampleRange,
    ValueRange,
    choose_value_range,
    convert_to_rgb,
    iterate_row_bands,
    measure_sample_range,
)
from striate.io.outliers import measure_robust_range

# Width and height, in pixels.
Size = tuple[int, int]
# A file's path or content, a PIL image, or an array of shape (height, width) or (height, width, 1 to 4).
ImageSource = Path | bytes | Image.Image | np.ndarray

# A model stores the version that decoded its training images. Version 2 keeps no-data values and hot pixels out of an
# image's range, does not composite a TIFF's data band, keeps the depth of color JPEG 2000, and puts white drawings on
# black.
DecoderVersion = Literal[1, 2]
FIRST_DECODER_VERSION: Final = 1
LATEST_DECODER_VERSION: Final = 2


@dataclass(frozen=True)
class DecodedImage:
    """An upright image at its full bit depth.

    Attributes:
        samples: An RGB image, or an array of shape (height, width, 1 to 4). A JPEG may be at a reduced scale.
        size: The size of the upright original.
        encoding: A JPEG's quantization tables, the format name of another lossy file, or empty.
        content_box: The part of `samples` that the original covers, as (x0, y0, x1, y1), or None for all of it.
            Decoding at a reduced scale rounds the size up, so the last row and column may be partly padding.
        note: How the file was interpreted, where there was a choice.
        background_level: The gray level on which an array's transparent pixels are composited.
        decoder_version: Determines whether `sample_range` includes outliers.
    """

    samples: Image.Image | np.ndarray
    size: Size
    encoding: bytes = b""
    content_box: tuple[float, float, float, float] | None = None
    note: str = ""
    background_level: int = WHITE_LEVEL
    decoder_version: DecoderVersion = LATEST_DECODER_VERSION

    @cached_property
    def sample_range(self) -> SampleRange | None:
        """The range of the samples, or None for 8-bit samples, which need no value range."""
        if not isinstance(self.samples, np.ndarray) or self.samples.dtype == np.uint8:
            return None
        if self.decoder_version == FIRST_DECODER_VERSION:
            return measure_sample_range(self.samples)
        return measure_robust_range(self.samples)

    def resolve_value_range(self, value_range: ValueRange | None) -> ValueRange:
        """Return `value_range`, or the range that this image alone suggests if it is None."""
        if value_range is not None:
            return value_range
        return choose_value_range([self.sample_range]) if self.sample_range else (0, 255)

    def to_rgb(self, value_range: ValueRange | None = None) -> Image.Image:
        """Return an 8-bit RGB image at the scale of `samples`. It may be `samples` itself, so copy it to draw on it.

        Args:
            value_range: Applies to samples other than uint8. By default it is chosen from this image alone.
        """
        if not isinstance(self.samples, np.ndarray):
            return self.samples
        value_range = self.resolve_value_range(value_range)
        height, width = self.samples.shape[:2]
        image = Image.new("RGB", (width, height))
        for rows in iterate_row_bands(height, width):
            band = convert_to_rgb(self.samples[rows], value_range, self.background_level)
            image.paste(Image.fromarray(band), (0, rows.start))
        return image

    def resize(
        self, size: Size, value_range: ValueRange | None = None, resample: Image.Resampling = Image.Resampling.BICUBIC
    ) -> Image.Image:
        """Return a new 8-bit RGB image of `size`, with antialiasing."""
        return self.to_rgb(value_range).resize(size, resample, self.content_box, reducing_gap=3.0)

    def make_thumbnail(self, max_side: int, value_range: ValueRange | None = None) -> Image.Image:
        """Return a new RGB image without metadata, reduced or enlarged so that its longer side is `max_side`."""
        scale = max_side / max(self.size)
        width, height = (max(1, round(side * scale)) for side in self.size)
        image = self.to_rgb(value_range)
        thumbnail = image.resize((width, height), Image.Resampling.BILINEAR, self.content_box, reducing_gap=2.0)
        thumbnail.info = {}
        return thumbnail
