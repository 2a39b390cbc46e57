"""The image decoder of training and prediction. A file's format is determined by its content, never by its name."""

import io
import os
import re
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, JpegImagePlugin, UnidentifiedImageError

from striate.errors import ImageError, ImageTooLargeError, MissingDependencyError
from striate.io.bit_depth import BLACK_LEVEL, WHITE_LEVEL
from striate.io.dicom import is_dicom, read_dicom_samples
from striate.io.image import (
    FIRST_DECODER_VERSION,
    LATEST_DECODER_VERSION,
    DecodedImage,
    DecoderVersion,
    ImageSource,
    Size,
)
from striate.io.jpeg2000 import is_deep_color_jpeg2000, read_jpeg2000_samples
from striate.io.orientation import UPRIGHT, Orientation, orient_array, orient_image, parse_exif_orientation
from striate.io.pillow import MAX_PIXELS, allow_image_size, check_pixel_count, copy_to_array, identify_image
from striate.io.png import is_16_bit_png, read_png_samples
from striate.io.tiff import TIFF_MAGIC, read_tiff_samples
from striate.io.transparency import choose_background_level

MAX_FILE_BYTES = 2**30

_LOSSLESS_FORMATS = ("PNG", "BMP", "PPM", "TIFF")
# For other formats, the size or the orientation is only certain after decoding.
_FORMATS_WITH_RELIABLE_HEADER = ("JPEG", "MPO", "PNG", "BMP", "WEBP")
_PNG_ORIENTATION_MARKERS = re.compile(rb"eXIf|Raw profile|:Orientation")
_BLACK_BACKGROUND_NOTE = "white on transparent, composited on black"


def decode_image(
    source: ImageSource,
    min_size: int | None = None,
    max_pixels: int = MAX_PIXELS,
    version: DecoderVersion = LATEST_DECODER_VERSION,
) -> DecodedImage:
    """Decode the first frame of an image, upright and in the colors that a viewer shows.

    For a model's input, call `Preprocessing.decode`, which supplies the model's `version`.

    Args:
        source: A path, a file's content, a PIL image, or an array of shape (height, width[, 1 to 4]).
        min_size: Lets a JPEG file be decoded at a reduced scale, which is several times faster. Both sides keep at
            least this many pixels.
        max_pixels: The limit for a file, checked before its pixels are decoded.
        version: The rules for the few kinds of image that the versions decode differently.

    Raises:
        ImageTooLargeError: A file is past `max_pixels` or `MAX_FILE_BYTES`.
        ImageError: The source is unreadable, damaged or unsupported. The message does not name it.
        MissingDependencyError: The file is DICOM, and pydicom is not installed.
    """
    if isinstance(source, np.ndarray):
        return _decode_array(source, version)
    with translate_codec_errors(max_pixels):
        if isinstance(source, Image.Image):
            return _decode_pillow_image(source, version)
        content = read_image_file(source) if isinstance(source, os.PathLike) else source
        # The preamble of a DICOM file may be a TIFF header.
        if is_dicom(content):
            samples, note = read_dicom_samples(content, max_pixels)
            return _decode_array(samples, version, note=note)
        if content.startswith(TIFF_MAGIC) and (tiff := read_tiff_samples(content, max_pixels, version)):
            return _decode_array(tiff.samples, version, tiff.orientation, tiff.note)
        image = open_image(content, max_pixels)
        if is_16_bit_png(content):
            orientation = _read_png_orientation(content)
            return _decode_array(read_png_samples(content), version, orientation)
        if version > FIRST_DECODER_VERSION and is_deep_color_jpeg2000(image, content):
            return _decode_array(read_jpeg2000_samples(content), version)
        return _decode_pillow_image(image, version, min_size)


def read_image_file(path: Path) -> bytes:
    """Return the content of a regular file of at most `MAX_FILE_BYTES`, or raise `ImageError`."""
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise ImageError("not a regular file")
        if status.st_size > MAX_FILE_BYTES:
            raise ImageTooLargeError(f"larger than the limit of {MAX_FILE_BYTES >> 20} MB per file")
        return path.read_bytes()
    except ImageError:
        raise
    except (OSError, ValueError) as error:
        raise ImageError(getattr(error, "strerror", None) or str(error)) from error


def open_image(content: bytes, max_pixels: int = MAX_PIXELS) -> Image.Image:
    """Parse a file's header. Pixels are decoded on first use; do that within `allow_image_size`.

    Raises:
        ImageError: The content is empty or past `max_pixels`. Pillow's own exceptions pass through.
    """
    if not content:
        raise ImageError("the file is empty")
    image = identify_image(content)
    check_pixel_count(image.size, max_pixels)
    return image


def read_image_header(path: Path) -> tuple[Size, Orientation]:
    """Return the upright size and the orientation of an image file, from its header where that is reliable.

    A file in another format is decoded, and reported as `UPRIGHT`.

    Raises:
        ImageError: As for `decode_image`.
    """
    content = read_image_file(path)
    with suppress(Exception):  # `decode_image` reports the cause
        image = open_image(content)
        if image.format in _FORMATS_WITH_RELIABLE_HEADER:
            orientation = _read_png_orientation(content) if image.format == "PNG" else get_orientation(image)
            return (image.size[::-1] if orientation.transpose else image.size), orientation
    return decode_image(content).size, UPRIGHT


def get_orientation(image: Image.Image) -> Orientation:
    """Return the EXIF orientation of a PIL image."""
    return parse_exif_orientation(image.getexif().get(ExifTags.Base.Orientation))


def reduce_jpeg_scale(image: Image.Image, min_size: int | None) -> tuple[int, tuple[float, float]]:
    """Configure an unloaded JPEG to decode at the smallest scale that keeps `min_size` pixels on both sides.

    Other formats are left alone: for HEIF, `draft` would substitute an embedded thumbnail for the image.

    Returns:
        The factor of the reduction, and the exact width and height after it, which may be fractional.
    """
    if min_size and isinstance(image, JpegImagePlugin.JpegImageFile):
        draft = image.draft(None, (min_size, min_size))
        if draft:
            _, (_, _, width, height) = draft
            return image.decoderconfig[0], (width, height)
    return 1, image.size


@contextmanager
def translate_codec_errors(max_pixels: int = MAX_PIXELS) -> Iterator[None]:
    """Raise every exception of the block as an `ImageError`, unless an extra is missing."""
    try:
        yield
    except ImageError, MissingDependencyError:
        raise
    except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
        raise ImageTooLargeError(f"past the limit of {max_pixels / 1e6:.0f} megapixels") from error
    except UnidentifiedImageError as error:
        raise ImageError("not an image in a format that Striate reads") from error
    except Exception as error:  # codecs report a damaged file with any type of exception
        raise ImageError(f"cannot be decoded: {' '.join(str(error).split())}") from error


def _read_png_orientation(content: bytes) -> Orientation:
    # Pillow decodes a whole PNG to look for EXIF data, so it is asked only if the file may have some.
    return get_orientation(identify_image(content)) if _PNG_ORIENTATION_MARKERS.search(content) else UPRIGHT


def _decode_array(
    array: np.ndarray, version: DecoderVersion, orientation: Orientation = UPRIGHT, note: str = ""
) -> DecodedImage:
    samples = array[..., None] if array.ndim == 2 else array
    if samples.ndim != 3 or samples.shape[2] > 4 or not samples.size or samples.dtype.kind not in "buif":
        raise ImageError(
            "an image array must be numeric and of shape (height, width) or (height, width, 1 to 4), "
            f"got {array.shape} of {array.dtype}"
        )
    if samples.dtype == bool:
        samples = samples * np.uint8(255)
    samples = orient_array(samples, orientation)
    background_level = WHITE_LEVEL if version == FIRST_DECODER_VERSION else choose_background_level(samples)
    if background_level == BLACK_LEVEL:
        note = _BLACK_BACKGROUND_NOTE
    size = (samples.shape[1], samples.shape[0])
    return DecodedImage(samples, size, note=note, background_level=background_level, decoder_version=version)


def _decode_pillow_image(image: Image.Image, version: DecoderVersion, min_size: int | None = None) -> DecodedImage:
    reduction, reduced_size = reduce_jpeg_scale(image, min_size)
    has_more_pages = image.format == "TIFF" and getattr(image, "is_animated", False)
    note = "only the first page is read" if has_more_pages else ""
    encoding = _describe_encoding(image)
    with allow_image_size(image.size):
        image.load()
    # The TIFF and HEIF decoders orient the image themselves, so the tag and the size are read after loading.
    orientation = get_orientation(image)
    width, height = reduced_size if reduction > 1 else image.size
    if image.mode.startswith(("I", "F")):
        return _decode_array(copy_to_array(image), version, orientation)

    if image.has_transparency_data and image.mode not in ("LAB", "CMYK"):
        image, background_level = _composite_on_background(image, version)
        if background_level == BLACK_LEVEL:
            note = _BLACK_BACKGROUND_NOTE
    image = orient_image(_convert_to_display_rgb(image), orientation)
    if orientation.transpose:
        width, height = height, width
    # A flip moves the padding of a reduced JPEG to the opposite edge.
    left = image.width - width if orientation.flip_horizontal else 0
    top = image.height - height if orientation.flip_vertical else 0
    size = (round(width * reduction), round(height * reduction))
    return DecodedImage(image, size, encoding, (left, top, left + width, top + height), note)


def _describe_encoding(image: Image.Image) -> bytes:
    quantization_tables = getattr(image, "quantization", None)
    if quantization_tables:
        return repr(quantization_tables).encode()
    if image.format is None or image.format in _LOSSLESS_FORMATS:
        return b""
    return image.format.encode()


def _composite_on_background(image: Image.Image, version: DecoderVersion) -> tuple[Image.Image, int]:
    """Return an opaque RGBA image, and the gray level of its background."""
    if image.mode != "RGBA":
        image = image.convert("RGBA")
    if image.getchannel("A").getextrema() == (255, 255):
        return image, WHITE_LEVEL
    level = WHITE_LEVEL if version == FIRST_DECODER_VERSION else choose_background_level(image)
    return Image.alpha_composite(Image.new("RGBA", image.size, (level,) * 3), image), level


def _convert_to_display_rgb(image: Image.Image) -> Image.Image:
    if image.mode == "CMYK" and image.info.get("icc_profile"):
        from PIL import ImageCms

        profile = io.BytesIO(image.info["icc_profile"])
        try:
            return ImageCms.profileToProfile(image, profile, ImageCms.createProfile("sRGB"), outputMode="RGB") or image
        except ImageCms.PyCMSError:
            return image.convert("RGB")
    return image if image.mode == "RGB" else image.convert("RGB")
