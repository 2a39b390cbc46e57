"""Images embedded in a report. They are encoded from decoded pixels, so they carry none of the file's metadata."""

import base64
import io
from collections.abc import Mapping

from PIL import Image

from striate.concurrency import map_in_threads
from striate.errors import ImageError
from striate.io.bit_depth import ValueRange
from striate.io.decode import decode_image
from striate.io.image import ImageSource

THUMBNAIL_SIZE = 112
MAX_UPSCALE_FACTOR = 2


def encode_data_uri(image: Image.Image, quality: int = 75) -> str:
    """Encode an RGB or grayscale image as a JPEG data URI."""
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=quality)
    return "data:image/jpeg;base64," + base64.b64encode(buffer.getvalue()).decode()


def make_thumbnails[Key](
    sources: Mapping[Key, ImageSource], value_range: ValueRange | None, max_side: int = THUMBNAIL_SIZE
) -> dict[Key, str]:
    """Decode images in parallel and return a data URI for each key, or an empty string if it cannot be decoded.

    Args:
        sources: The images, under any keys.
        value_range: The model's `preprocessing.value_range`, which maps high-bit-depth samples to 8 bits.
        max_side: The longer side of a thumbnail, in pixels.
    """

    def make_thumbnail(source: ImageSource) -> str:
        try:
            image = decode_image(source, max_side)
        except ImageError:
            return ""
        side = min(max_side, MAX_UPSCALE_FACTOR * max(image.size))
        return encode_data_uri(image.make_thumbnail(side, value_range))

    return dict(zip(sources, map_in_threads(make_thumbnail, sources.values())))
