"""Decoding of single-frame DICOM files, through the optional pydicom."""

import importlib.util
import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from PIL import UnidentifiedImageError

from striate.concurrency import share_between_threads
from striate.errors import ImageError, MissingDependencyError
from striate.io.bit_depth import iterate_row_bands
from striate.io.image import Size
from striate.io.pillow import check_pixel_count, identify_image

if TYPE_CHECKING:
    from pydicom import Dataset

# Parsed attributes take many times the memory of their encoding, so both their size and their nesting are limited.
MAX_HEADER_BYTES = 4 * 2**20
MAX_ITEM_COUNT = 10_000

_PREAMBLE_BYTES = 128
_ITEM_TAGS = (b"\xfe\xff\x00\xe0", b"\xff\xfe\xe0\x00")
# pydicom inflates such a file whole, before any limit can be checked.
_DEFLATED_TRANSFER_SYNTAX = b"1.2.840.10008.1.2.1.99"
# Beyond any modality value, so that a window or a lookup table maps them to the ends of its output range.
_EXTREME_VALUES = np.array([-(2**30), 2**30])


class DicomHeader(NamedTuple):
    """The sizes that determine the memory needed to decode a DICOM file."""

    size: Size
    channel_count: int
    header_bytes: int


def is_dicom(content: bytes) -> bool:
    """Return whether `content`, or its first bytes, has the signature of a DICOM file."""
    return content.startswith(b"DICM", _PREAMBLE_BYTES)


def read_dicom_header(content: bytes, max_pixels: int) -> DicomHeader:
    """Measure a DICOM file without decoding it. Raises as `read_dicom_samples` does."""
    with _ignore_pydicom_warnings():
        return _parse_header(content, max_pixels)[1]


def read_dicom_samples(content: bytes, max_pixels: int) -> tuple[np.ndarray, str]:
    """Decode a DICOM file, with higher values brighter.

    Returns:
        Samples of shape (height, width[, channels]), and a note on how they were derived. A gray image with a window
        or a VOI lookup table is uint8, as a viewer shows it. Without one, it holds the rescaled modality values.

    Raises:
        MissingDependencyError: pydicom is not installed.
        ImageError: The file has no image, several frames, or more than `max_pixels` pixels.
    """
    with _ignore_pydicom_warnings(), np.errstate(all="ignore"):
        dataset, header = _parse_header(content, max_pixels)
        from pydicom import pixels

        _validate_compressed_size(content, dataset, header)
        stored = pixels.pixel_array(io.BytesIO(content), index=0)
        if dataset.PhotometricInterpretation == "PALETTE COLOR":
            return pixels.apply_color_lut(stored, dataset), ""
        if stored.ndim == 3:
            return stored, ""
        has_window = dataset.get("WindowCenter") is not None and dataset.get("WindowWidth")
        if has_window or dataset.get("VOILUTSequence"):
            return _apply_window(stored, dataset), "DICOM, read through the file's first window"
        return _to_modality_values(stored, dataset), "DICOM without a window, read at full range"


@share_between_threads
@contextmanager
def _ignore_pydicom_warnings() -> Iterator[None]:
    """pydicom warns about every attribute that breaks the standard, which most scanners' files have."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="pydicom")
        yield


def _parse_header(content: bytes, max_pixels: int) -> tuple[Dataset, DicomHeader]:
    if importlib.util.find_spec("pydicom") is None:
        raise MissingDependencyError("DICOM files need the dicom extra: pip install 'striate[dicom]'")
    import pydicom

    prefix = content[:MAX_HEADER_BYTES]
    if _DEFLATED_TRANSFER_SYNTAX in prefix:
        raise ImageError("DICOM in the deflated transfer syntax is not read; save it uncompressed")
    if sum(map(prefix.count, _ITEM_TAGS)) > MAX_ITEM_COUNT:
        raise ImageError(f"a DICOM file with more than {MAX_ITEM_COUNT:,} sequence items or fragments")
    file = io.BytesIO(prefix)
    dataset = pydicom.dcmread(file, stop_before_pixels=True)
    if file.tell() >= len(prefix) or "Rows" not in dataset:
        raise ImageError(f"a DICOM file without pixel data in its first {MAX_HEADER_BYTES >> 20} MB")
    frame_count = int(dataset.get("NumberOfFrames") or 1)
    if frame_count > 1:
        raise ImageError(f"a DICOM file of {frame_count} frames; save each frame, or a projection, as its own file")
    size = (int(dataset.Columns), int(dataset.Rows))
    check_pixel_count(size, max_pixels)
    if dataset.SamplesPerPixel not in (1, 3):
        raise ImageError(f"a DICOM file with {dataset.SamplesPerPixel} samples per pixel, instead of 1 or 3")
    channel_count = 4 if dataset.PhotometricInterpretation == "PALETTE COLOR" else dataset.SamplesPerPixel
    return dataset, DicomHeader(size, channel_count, file.tell())


def _validate_compressed_size(content: bytes, dataset: Dataset, header: DicomHeader) -> None:
    """An embedded JPEG or JPEG 2000 has a size of its own, which the pixel limit must also cover."""
    from pydicom.encaps import get_frame

    if not dataset.file_meta.TransferSyntaxUID.is_encapsulated:
        return
    # The tag, the value representation and the length of the pixel data element take 12 bytes.
    frame = get_frame(content[header.header_bytes + 12 :], 0, number_of_frames=1)
    with suppress(UnidentifiedImageError):
        frame_size = identify_image(frame).size
        if frame_size != header.size:
            raise ImageError(f"a DICOM file that declares a size of {header.size}, but holds one of {frame_size}")


def _apply_window(stored: np.ndarray, dataset: Dataset) -> np.ndarray:
    from pydicom.pixels import apply_modality_lut, apply_voi_lut

    black, white = apply_voi_lut(_EXTREME_VALUES, dataset).astype(float)
    if dataset.PhotometricInterpretation == "MONOCHROME1":
        black, white = white, black
    samples = np.empty(stored.shape, np.uint8)
    for rows in iterate_row_bands(*stored.shape):
        values = apply_modality_lut(stored[rows], dataset)
        if dataset.get("VOILUTSequence"):
            values = np.rint(values).astype(np.int64)
        levels = (apply_voi_lut(values, dataset) - black) * (255 / (white - black))
        samples[rows] = np.nan_to_num(levels).clip(0, 255).round()
    return samples


def _to_modality_values(stored: np.ndarray, dataset: Dataset) -> np.ndarray:
    from pydicom.pixels import apply_modality_lut

    is_padding = stored == dataset.get("PixelPaddingValue", np.nan)
    if dataset.PhotometricInterpretation == "MONOCHROME1":
        # This mirrors the range of the stored values onto itself.
        stored = 2**dataset.BitsStored - 1 - stored if stored.dtype.kind == "u" else -1 - stored
    is_identity = dataset.get("RescaleSlope") in (None, 1) and not dataset.get("RescaleIntercept")
    if is_identity and stored.dtype.kind == "u" and not dataset.get("ModalityLUTSequence"):
        return np.where(is_padding, 0, stored)
    samples = np.empty(stored.shape, np.float32)
    for rows in iterate_row_bands(*stored.shape):
        samples[rows] = np.where(is_padding[rows], np.nan, apply_modality_lut(stored[rows], dataset))
    return samples
