"""Decoding of scientific TIFF files, whose depth or channels Pillow would clip or drop."""

import io
import math
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from striate.errors import ImageError
from striate.io.bit_depth import iterate_row_bands
from striate.io.image import FIRST_DECODER_VERSION, LATEST_DECODER_VERSION, DecoderVersion
from striate.io.orientation import Orientation, parse_exif_orientation
from striate.io.pillow import check_pixel_count, copy_to_array, identify_image
from striate.io.transparency import is_alpha_a_data_band

if TYPE_CHECKING:
    import tifffile

TIFF_MAGIC = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")

# Values of the PhotometricInterpretation and ExtraSamples tags.
_MIN_IS_WHITE = 0
_MIN_IS_BLACK = 1
_RGB = 2
_ASSOCIATED_ALPHA = 1
# tifffile's codes for the axes of samples and of channels.
_CHANNEL_AXES = "SC"
_CHANNEL_NOTES = {2: "2 channels read as red and green", 3: "3 channels read as red, green and blue"}
# An RGB image may have this many bands in all. Each is decoded, although only three are used.
MAX_BAND_COUNT = 16


class TiffSamples(NamedTuple):
    """Samples of shape (height, width, 1 to 4) as they are stored, and a note on how channels were mapped."""

    samples: np.ndarray
    orientation: Orientation
    note: str


class TiffHeader(NamedTuple):
    """The sizes that determine the memory needed to decode a TIFF file."""

    size: tuple[int, int]
    bytes_per_pixel: int
    segment_bytes: int  # of one decoded strip or tile; a tile may be larger than the image


class _Layout(NamedTuple):
    channel_count: int  # with alpha
    has_alpha: bool
    has_more_pages: bool
    is_ordinary: bool = False  # 8-bit with alpha, which Pillow decodes without loss if that is really transparency


def read_tiff_header(content: bytes, max_pixels: int) -> TiffHeader:
    """Measure a TIFF file without decoding it. Raises as `read_tiff_samples` does."""
    import tifffile

    with tifffile.TiffFile(io.BytesIO(content)) as file:
        layout = _read_layout(file, max_pixels, LATEST_DECODER_VERSION)
        page = file.pages.first
        channel_count = max(3, layout.channel_count if layout else page.samplesperpixel)
        sample_bytes = page.dtype.itemsize if page.dtype else 8
        size = (page.imagewidth, page.imagelength)
        return TiffHeader(size, channel_count * sample_bytes, math.prod(page.chunks) * sample_bytes)


def read_tiff_samples(content: bytes, max_pixels: int, version: DecoderVersion) -> TiffSamples | None:
    """Decode a high-bit-depth or multichannel TIFF file, or return None for an ordinary one, which Pillow decodes.

    Raises:
        ImageError: The file has more than `max_pixels` pixels, several planes, or more than 3 channels of which none
            are declared as RGB.
    """
    import tifffile

    with tifffile.TiffFile(io.BytesIO(content)) as file:
        layout = _read_layout(file, max_pixels, version)
        if layout is None or (layout.is_ordinary and not is_alpha_a_data_band(copy_to_array(identify_image(content)))):
            return None
        page = file.pages.first
        stored = page if layout.has_more_pages else file.series[0]
        samples = np.moveaxis(stored.asarray(), [stored.axes.index("Y"), stored.axes.index("X")], [0, 1])
        samples = samples.reshape(*samples.shape[:2], layout.channel_count)
        if page.photometric == _MIN_IS_WHITE and samples.dtype.kind == "u":
            np.subtract(2**page.bitspersample - 1, samples, out=samples)
        has_alpha = layout.has_alpha
        note = ""
        if version > FIRST_DECODER_VERSION:
            has_alpha = has_alpha and not layout.is_ordinary and not is_alpha_a_data_band(samples)
            if not has_alpha and layout.channel_count > 3:
                samples = samples[..., :3]
                note = f"only the first 3 of {layout.channel_count} bands are read, as RGB"
            samples = _blank_no_data(samples, page.tags.valueof("GDAL_NODATA"), has_alpha)
        if has_alpha and page.extrasamples[0] == _ASSOCIATED_ALPHA and samples.dtype == np.uint16:
            _unpremultiply_alpha(samples)
        if page.photometric != _RGB and layout.channel_count in _CHANNEL_NOTES and not has_alpha:
            note = _CHANNEL_NOTES[layout.channel_count]
            samples = np.pad(samples, ((0, 0), (0, 0), (0, 3 - layout.channel_count)))
        return TiffSamples(samples, parse_exif_orientation(page.tags.valueof("Orientation")), note)


def _read_layout(file: tifffile.TiffFile, max_pixels: int, version: DecoderVersion) -> _Layout | None:
    """Validate the file's dimensions. Return None if Pillow decodes it."""
    series = file.series[0]
    page = file.pages.first
    check_pixel_count((page.imagewidth, page.imagelength), max_pixels)
    lengths = {axis: length for axis, length in zip(series.axes, series.shape) if axis not in "YX" and length > 1}
    plane_lengths = {axis: length for axis, length in lengths.items() if axis not in _CHANNEL_AXES}
    is_gray = page.photometric in (_MIN_IS_BLACK, _MIN_IS_WHITE)
    if plane_lengths and (is_gray or "Z" in plane_lengths or "T" in plane_lengths):
        plane_count = math.prod(plane_lengths.values())
        raise ImageError(f"a stack of {plane_count} planes (Z, time or pages); save one plane or a projection of it")
    if not is_gray and page.photometric != _RGB:
        return None

    has_alpha = any(page.extrasamples) and page.samplesperpixel in (2, 4) and "C" not in lengths
    channel_count = math.prod(length for axis, length in lengths.items() if axis in _CHANNEL_AXES)
    color_channel_count = channel_count - 1 if has_alpha else channel_count
    layout = _Layout(channel_count, has_alpha, has_more_pages=bool(plane_lengths))
    is_first_version = version == FIRST_DECODER_VERSION
    has_extra_bands = not is_first_version and not is_gray and color_channel_count > 3 and "C" not in lengths
    if page.bitspersample <= 8 and (color_channel_count == 1 or not is_gray) and not has_extra_bands:
        return layout._replace(is_ordinary=True) if has_alpha and not is_first_version else None
    if color_channel_count > (MAX_BAND_COUNT if has_extra_bands else 3):
        raise ImageError(f"{channel_count} channels, but a network takes 3; save the 1 to 3 that matter")
    return layout


def _blank_no_data(samples: np.ndarray, tag_value: object, has_alpha: bool) -> np.ndarray:
    """Replace GDAL's no-data value by 0 in unsigned samples and by NaN in others, so that it is black in any range."""
    no_data_value = None
    with suppress(ValueError):
        no_data_value = float(str(tag_value).replace(",", "."))
    if no_data_value is None or samples.dtype.itemsize == 1:
        return samples
    color_channels = slice(-1 if has_alpha else None)
    with np.errstate(over="ignore", invalid="ignore"):
        is_no_data = samples[..., color_channels] == no_data_value
    if not is_no_data.any():
        return samples
    if samples.dtype.kind == "i":
        samples = samples.astype(np.float32)
    samples[..., color_channels][is_no_data] = 0 if samples.dtype.kind == "u" else np.nan
    return samples


def _unpremultiply_alpha(samples: np.ndarray) -> None:
    for rows in iterate_row_bands(*samples.shape[:2]):
        band = samples[rows]
        band[..., :-1] = (band[..., :-1] * 65535.0 / band[..., -1:].clip(1)).clip(0, 65535)
