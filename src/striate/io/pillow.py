"""Access to Pillow that applies Striate's pixel limit and leaves Pillow's process-wide settings as they were.

Pillow's own limit warns from 89 megapixels and refuses a 200-megapixel phone photo.
"""

import io
import struct
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress

import numpy as np
from PIL import Image, ImageFile, UnidentifiedImageError

from striate.concurrency import share_between_threads
from striate.errors import ImageError, ImageTooLargeError
from striate.io.bit_depth import iterate_row_bands
from striate.io.image import Size

MAX_PIXELS = 260_000_000
# An allowlist, because some of Pillow's other plugins start external programs.
FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "WEBP", "TIFF", "AVIF", "JPEG2000")
# These plugins check Pillow's limit themselves while they parse the header.
_FORMATS_WITH_LIMIT_CHECK = ("JPEG", "GIF", "WEBP", "TIFF")
# The exceptions with which a plugin tells `Image.open` that a file is not in its format.
_WRONG_FORMAT_ERRORS = (SyntaxError, IndexError, TypeError, struct.error)
# The start-of-frame markers. The other three in this range introduce tables or are reserved.
_JPEG_FRAME_MARKERS = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}


def check_pixel_count(size: Size, max_pixels: int = MAX_PIXELS) -> None:
    """Raise `ImageTooLargeError` if an image of `size` has more than `max_pixels` pixels."""
    width, height = size
    if width * height > max_pixels:
        raise ImageTooLargeError(f"{width} x {height} is past the limit of {max_pixels / 1e6:.0f} megapixels")


def allow_image_size(size: Size) -> AbstractContextManager[None]:
    """Return a context in which Pillow loads and crops an image of `size`, up to `MAX_PIXELS`, without a warning."""
    limit = Image.MAX_IMAGE_PIXELS
    # A limit of `MAX_PIXELS` was raised by another thread, which may restore it before this one has finished.
    if limit is not None and (size[0] * size[1] > limit or limit == MAX_PIXELS):
        return _raise_pillow_limit()
    return nullcontext()


def crop_image(image: Image.Image, box: tuple[int, int, int, int]) -> Image.Image:
    """Return `image.crop(box)`, also where the crop is past Pillow's limit."""
    with allow_image_size((box[2] - box[0], box[3] - box[1])):
        return image.crop(box)


def identify_image(content: bytes) -> ImageFile.ImageFile:
    """Parse the header as `Image.open` does, for `FORMATS` and HEIF, without applying Pillow's limit.

    Raises:
        UnidentifiedImageError: The content is in none of these formats.
    """
    for format_name, open_file in _find_plugins(content[:16]):
        if format_name == "JPEG":
            # Pillow would warn about a file past `MAX_PIXELS` before the caller could refuse it.
            check_pixel_count(_read_jpeg_size(content))
        limit_context = _raise_pillow_limit() if format_name in _FORMATS_WITH_LIMIT_CHECK else nullcontext()
        with suppress(*_WRONG_FORMAT_ERRORS), limit_context:
            return open_file(io.BytesIO(content), "")
    raise UnidentifiedImageError("cannot identify the image format")


def iterate_pixel_bands(image: Image.Image) -> Iterator[tuple[slice, np.ndarray]]:
    """Yield row ranges and their pixels, of shape (rows, width, channels).

    `np.asarray(image)` would hold two more copies of the whole image at its peak.
    """
    with allow_image_size(image.size):
        image.load()
    for rows in iterate_row_bands(image.height, image.width):
        band = crop_image(image, (0, rows.start, image.width, rows.stop))
        yield rows, np.atleast_3d(np.asarray(band))


def copy_to_array(image: Image.Image) -> np.ndarray:
    """Return the pixels as an array of shape (height, width, channels), with one row band of overhead."""
    first_pixel = np.atleast_3d(np.asarray(image.crop((0, 0, 1, 1))))
    array = np.empty((image.height, image.width, first_pixel.shape[2]), first_pixel.dtype)
    for rows, band in iterate_pixel_bands(image):
        array[rows] = band
    return array


@share_between_threads
@contextmanager
def _raise_pillow_limit() -> Iterator[None]:
    previous_limit = Image.MAX_IMAGE_PIXELS
    if previous_limit is not None:
        Image.MAX_IMAGE_PIXELS = max(previous_limit, MAX_PIXELS)
    try:
        yield
    finally:
        Image.MAX_IMAGE_PIXELS = previous_limit


def _read_jpeg_size(content: bytes) -> Size:
    """Return the size in the first frame header, or (0, 0) if the segments before it are irregular."""
    offset = 2
    with suppress(struct.error):
        while content.startswith(b"\xff", offset):
            marker, length, _, height, width = struct.unpack_from(">xBHBHH", content, offset)
            if marker in _JPEG_FRAME_MARKERS:
                return width, height
            offset += 2 + length
    return 0, 0


def _find_plugins(prefix: bytes) -> Iterator[tuple[str, Callable[..., ImageFile.ImageFile]]]:
    """Yield the name and the image class of each format whose signature matches the first bytes of a file."""
    Image.preinit()
    for format_name in FORMATS:
        if format_name not in Image.OPEN:
            Image.init()
        open_file, accepts = Image.OPEN[format_name]
        # A plugin whose codec is not installed returns a message instead of a bool.
        if accepts is None or accepts(prefix) is True:
            yield format_name, open_file
    if prefix[4:8] == b"ftyp" and not prefix[8:12].startswith(b"avi"):
        try:
            # The class is used directly, because `register_heif_opener` would change the host's `Image.open`.
            from pillow_heif import HeifImageFile
        except ImportError as error:
            raise ImageError("HEIC needs a decoder: pip install pillow-heif") from error
        yield "HEIF", HeifImageFile
