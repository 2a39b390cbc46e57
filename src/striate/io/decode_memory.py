"""Upper bounds on the memory that decoding takes, computed from a file's header."""

from PIL import Image, JpegImagePlugin

from striate.io.decode import open_image, reduce_jpeg_scale, translate_codec_errors
from striate.io.dicom import is_dicom, read_dicom_header
from striate.io.image import Size
from striate.io.pillow import MAX_PIXELS
from striate.io.png import count_png_channels, is_16_bit_png
from striate.io.tiff import TIFF_MAGIC, read_tiff_header

# Pillow stores a pixel of any multichannel mode in 4 bytes.
_PILLOW_PIXEL_BYTES = 4
# The decoded image, its RGB conversion and the upright copy.
_OPAQUE_IMAGE_COPIES = 3
# The decoded image, its RGBA conversion, the background, the composite and its RGB conversion.
_TRANSPARENT_IMAGE_COPIES = 5
# The codec's own planes and output buffer, per pixel, at the format's greatest depth.
_CODEC_PIXEL_BYTES = {"BMP": 4, "PPM": 8, "WEBP": 16, "AVIF": 28, "HEIF": 28, "JPEG2000": 32}
_JPEG_COEFFICIENT_BYTES = 2
# The decompressed segments, the assembled array, and its copy with the channels rearranged.
_TIFF_SAMPLE_COPIES = 3
# The stored samples, a codec's planes, and the float32 intermediates of a conversion from YCbCr.
_DICOM_SAMPLE_BYTES = 24
# pydicom's modules, and the growth of attributes when they are parsed.
_DICOM_FIXED_BYTES = 32 * 2**20
_DICOM_HEADER_EXPANSION = 128
# Row pointers, codec row buffers and a band of one row, which dominate for extreme aspect ratios.
_BYTES_PER_ROW_OR_COLUMN = 128
# The caller's copy of the file, and those that codecs make.
_CONTENT_COPIES = 4
# Row bands, codec state and the resized result.
_FIXED_BYTES = 24 * 2**20
# Pillow inflates up to 64 MB of PNG text chunks, and deflate compresses by a factor of at most 1032.
_MAX_PNG_TEXT_BYTES = 64 * 2**20
_MAX_DEFLATE_RATIO = 1032


def estimate_decode_bytes(content: bytes, min_size: int | None = None, max_pixels: int = MAX_PIXELS) -> int:
    """Return an upper bound on the peak memory of `decode_image` followed by conversion to RGB and a reduction.

    Only the header is parsed. The arguments are those of `decode_image`, and the bound holds for every version.

    Raises:
        ImageError: The header shows that `decode_image` would refuse the file.
    """
    overhead_bytes = _FIXED_BYTES + _CONTENT_COPIES * len(content)
    with translate_codec_errors(max_pixels):
        if is_dicom(content):
            dicom = read_dicom_header(content, max_pixels)
            overhead_bytes += _DICOM_FIXED_BYTES + _DICOM_HEADER_EXPANSION * dicom.header_bytes
            pixel_bytes = _DICOM_SAMPLE_BYTES * dicom.channel_count + 2 * _PILLOW_PIXEL_BYTES
            return overhead_bytes + _count_image_bytes(dicom.size, pixel_bytes)
        if content.startswith(TIFF_MAGIC):
            header = read_tiff_header(content, max_pixels)
            pixel_bytes = _TIFF_SAMPLE_COPIES * header.bytes_per_pixel + _TRANSPARENT_IMAGE_COPIES * _PILLOW_PIXEL_BYTES
            return overhead_bytes + 2 * header.segment_bytes + _count_image_bytes(header.size, pixel_bytes)

        image = open_image(content, max_pixels)
        if isinstance(image, JpegImagePlugin.JpegImageFile) and _has_multiple_scans(image, content):
            # libjpeg buffers the coefficients of the whole image, at any scale.
            overhead_bytes += _count_image_bytes(image.size, _JPEG_COEFFICIENT_BYTES * image.layers)
        if image.format == "PNG":
            overhead_bytes += min(_MAX_PNG_TEXT_BYTES, _MAX_DEFLATE_RATIO * len(content))
        reduce_jpeg_scale(image, min_size)
        return overhead_bytes + _count_image_bytes(image.size, _estimate_pixel_bytes(image, content))


def _count_image_bytes(size: Size, pixel_bytes: int) -> int:
    width, height = size
    return width * height * pixel_bytes + (width + height) * _BYTES_PER_ROW_OR_COLUMN


def _estimate_pixel_bytes(image: Image.Image, content: bytes) -> int:
    if is_16_bit_png(content):
        # The samples, one Pillow image, and as much again for the intermediate image of a resize.
        return 2 * count_png_channels(content) + 2 * _PILLOW_PIXEL_BYTES
    # A PNG may declare a transparent color after its pixel data.
    may_be_transparent = image.has_transparency_data or (image.format == "PNG" and b"tRNS" in content)
    copy_count = _TRANSPARENT_IMAGE_COPIES if may_be_transparent else _OPAQUE_IMAGE_COPIES
    return copy_count * _PILLOW_PIXEL_BYTES + _CODEC_PIXEL_BYTES.get(image.format or "", 0)


def _has_multiple_scans(image: JpegImagePlugin.JpegImageFile, content: bytes) -> bool:
    """Return whether a just-opened JPEG is progressive, or its first scan lacks some of the components."""
    if image.info.get("progressive") or image.fp is None:
        return True
    # Pillow stops after the first start-of-scan segment, which has 8 bytes and 2 more for each of its components.
    segment_start = image.fp.tell() - (8 + 2 * image.layers)
    return not content.startswith(b"\xff\xda", segment_start)
