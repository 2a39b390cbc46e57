"""Statistics of mask files: their values, and whether they consist of flat regions."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
from PIL import Image

from striate.data.listing import JPEG_SUFFIXES
from striate.data.request import sample_evenly
from striate.errors import DatasetError, ImageError
from striate.io.decode import decode_image, read_image_header
from striate.io.image import Size
from striate.structures.mask_encoding import read_mask_values, read_mask_with_palette, unpack_colors

MAX_VALUES_OF_ANY_MASK = 16  # with more, an image must also be flat to count as a mask
MIN_DOMINANT_LEVEL_FRACTION = 0.88
MIN_EQUAL_NEIGHBOR_FRACTION = 0.7
MIN_PLATEAU_FRACTION = 0.002
MIN_BINARY_FOREGROUND_LEVEL = 128
MIN_JPEG_FOREGROUND_LEVEL = 64
MAX_MASK_PNG_BYTES_PER_PIXEL = 0.5
MAX_MASK_JPEG_BYTES_PER_PIXEL = 0.3
# Nearly all pixels of a JPEG mask are within the compression noise of a few levels.
MAX_JPEG_MASK_LEVELS = 4
MAX_JPEG_NOISE = 8
MIN_JPEG_FLAT_FRACTION = 0.9
FLATNESS_SAMPLE_COUNT = 4
MIN_PICTURE_CONTRAST = 64
_THUMBNAIL_SIZE = (16, 16)
_LOSSLESS_SUFFIXES = (".png", ".gif", ".bmp", ".tif", ".tiff", ".pgm", ".pbm", ".ppm")
_FILE_OVERHEAD_BYTES = 4096
_JPEG_INSPECTION_SIZE = 128
_MAX_SAMPLED_ROWS = 512
_THRESHOLD_SAMPLE_COUNT = 6


@dataclass(frozen=True)
class MaskSummary:
    """What one mask file holds.

    Attributes:
        path: The file.
        size: Its upright size.
        values: Its distinct values, sorted.
        is_lossy: Whether it is a JPEG.
        colors: For a palette image, the color of each of `values`, as a mask value.
        applies_palette: Whether `values` are those colors instead of the indices.
    """

    path: Path
    size: Size
    values: tuple[int, ...]
    is_lossy: bool
    colors: tuple[int, ...] = ()
    applies_palette: bool = False

    def apply_palette(self) -> Self:
        """Return the summary of the same file, read by color."""
        return replace(self, values=tuple(sorted(set(self.colors))), applies_palette=True) if self.colors else self

    def get_present_values(self, threshold: int | None) -> Collection[int]:
        """Return `values`, or with a `threshold` the subset of {0, 1} that they become."""
        if threshold is None:
            return self.values
        return set((unpack_colors(np.array(self.values)).max(axis=0) >= threshold).astype(int).tolist())


def summarize_mask(path: Path) -> MaskSummary:
    """Read a mask file. Raises `ImageError` if it cannot be decoded."""
    values, palette = read_mask_with_palette(path)
    # Only the pixels that differ from their predecessor are sorted, and they are a small fraction of any mask.
    pixels = values.ravel()
    is_changed = pixels[1:] != pixels[:-1]
    changed_pixels = pixels[1:][is_changed]
    distinct_values = np.union1d(changed_pixels, pixels[:1])
    with path.open("rb") as file:
        is_lossy = file.read(2) == b"\xff\xd8"
    colors = () if palette is None else tuple(palette[distinct_values].tolist())
    return MaskSummary(path, (values.shape[1], values.shape[0]), tuple(distinct_values.tolist()), is_lossy, colors)


def sample_mask_values(path: Path, is_lossy: bool) -> list[int] | None:
    """Return the sorted distinct values in a sample of a file's rows, or None if it is too varied to be a mask.

    A mask has few values, or a few dominant levels with soft edges, or many ids that each fill a region.

    Raises:
        ImageError: If the file cannot be decoded.
    """
    values = read_mask_values(path)
    values = values[:: len(values) // _MAX_SAMPLED_ROWS + 1]
    distinct_values = np.unique(values).tolist()
    if len(distinct_values) <= MAX_VALUES_OF_ANY_MASK:
        return distinct_values
    level_counts = np.sort(np.bincount(unpack_colors(values).max(axis=0).ravel().clip(0, 255) // 16))
    has_dominant_levels = level_counts[-4:].sum() > MIN_DOMINANT_LEVEL_FRACTION * values.size
    has_regions = not is_lossy and (values[:, 1:] == values[:, :-1]).sum() > MIN_EQUAL_NEIGHBOR_FRACTION * values.size
    return distinct_values if has_dominant_levels or has_regions else None


def read_flat_values(path: Path) -> list[int] | None:
    """Return the values of an image that could be a mask, else None. Most photos are ruled out without decoding."""
    suffix = path.suffix.lower()
    try:
        if suffix == ".png" or suffix in JPEG_SUFFIXES:
            (width, height), _ = read_image_header(path)
            bytes_per_pixel = MAX_MASK_PNG_BYTES_PER_PIXEL if suffix == ".png" else MAX_MASK_JPEG_BYTES_PER_PIXEL
            if path.stat().st_size > _FILE_OVERHEAD_BYTES + bytes_per_pixel * width * height:
                return None
        if suffix in JPEG_SUFFIXES:
            return _find_jpeg_levels(path)
        return sample_mask_values(path, is_lossy=False) if suffix in _LOSSLESS_SUFFIXES else None
    except ImageError, OSError:
        return None


def are_all_flat(root: Path, images: Sequence[str]) -> bool:
    """Return whether each of a few evenly spaced `images`, which are relative to `root`, could be a mask."""
    return all(read_flat_values(root / image) is not None for image in sample_evenly(images, FLATNESS_SAMPLE_COUNT))


def are_same_picture(path: Path, other_path: Path) -> bool:
    """Return whether two files hold one picture, apart from its size and compression."""
    try:
        thumbnail, other_thumbnail = map(_read_thumbnail, (path, other_path))
    except ImageError:
        return False
    # A mask of small ids also equals a dark photo.
    has_contrast = np.ptp(thumbnail) >= MIN_PICTURE_CONTRAST
    return bool(has_contrast and np.abs(thumbnail - other_thumbnail).max() <= MAX_JPEG_NOISE)


def _read_thumbnail(path: Path) -> np.ndarray:
    image = decode_image(path, _JPEG_INSPECTION_SIZE).to_rgb().convert("L")
    return np.asarray(image.resize(_THUMBNAIL_SIZE, Image.Resampling.BILINEAR), np.int16)


def _find_jpeg_levels(path: Path) -> list[int] | None:
    """Return the gray levels of a JPEG's flat regions, or None if it has shading, as a photo does."""
    counts = np.array(decode_image(path, _JPEG_INSPECTION_SIZE).to_rgb().convert("L").histogram())
    min_count = MIN_PLATEAU_FRACTION * counts.sum()
    max_remaining_count = (1 - MIN_JPEG_FLAT_FRACTION) * counts.sum()
    levels: list[int] = []
    while len(levels) < MAX_JPEG_MASK_LEVELS and counts.max() > min_count:
        level = int(counts.argmax())
        if any(abs(level - other_level) <= 2 * MAX_JPEG_NOISE for other_level in levels):
            break
        levels.append(level)
        counts[max(0, level - MAX_JPEG_NOISE) : level + MAX_JPEG_NOISE + 1] = 0
    # The background of a mask is pure black or white.
    has_background = any(min(level, 255 - level) <= 1 for level in levels)
    return sorted(levels) if has_background and counts.sum() <= max_remaining_count else None


def find_binary_threshold(summaries: Sequence[MaskSummary], values: set[int], is_lossy: bool) -> int | None:
    """Return the midpoint if the masks have two flat levels, and all other `values` lie on their edges.

    Raises:
        DatasetError: If JPEG masks hold several classes or small ids, which compression blends.
    """
    sorted_values = sorted(values)
    levels = unpack_colors(np.array(sorted_values)).max(axis=0)
    max_level = int(levels.max())
    has_middle_levels = ((levels > 0.3 * max_level) & (levels < 0.7 * max_level)).any()
    if not is_lossy and (max_level < MIN_BINARY_FOREGROUND_LEVEL or 0 not in values or not has_middle_levels):
        return None
    most_varied = sorted(summaries, key=lambda summary: -len(summary.values))
    examined = [*most_varied[:_THRESHOLD_SAMPLE_COUNT], *sample_evenly(summaries, _THRESHOLD_SAMPLE_COUNT)]
    plateaus = _find_foreground_plateaus(examined, is_lossy)
    if is_lossy and (len(plateaus) > 1 or max_level < MIN_JPEG_FOREGROUND_LEVEL):
        path = next(summary.path for summary in most_varied if summary.is_lossy)
        raise DatasetError(
            f"{path} is a mask of class ids or colors saved as JPEG, which blends classes at their edges. "
            "Export the masks again as PNG."
        )
    brightest_value = max(value for value, level in zip(sorted_values, levels) if level == max_level)
    has_soft_edges = plateaus <= {brightest_value} and len(values) > 3
    return (max_level + 1) // 2 if is_lossy or has_soft_edges else None


def _find_foreground_plateaus(summaries: Sequence[MaskSummary], is_lossy: bool) -> set[int]:
    """Return the non-zero values, quantized if `is_lossy`, that fill regions and do not only occur on edges."""
    pixel_counts: Counter[int] = Counter()
    for summary in summaries:
        values = read_mask_values(summary.path, summary.applies_palette)
        if is_lossy:
            # Rounding each channel to one of five levels removes JPEG noise.
            values = np.tensordot([25, 5, 1], (unpack_colors(values) + 32) // 64, 1)
        interior_values, counts = np.unique(_select_interior(values, radius=3 if is_lossy else 2), return_counts=True)
        pixel_counts.update(dict(zip(interior_values.tolist(), counts.tolist())))
    min_count = MIN_PLATEAU_FRACTION * (pixel_counts.total() - pixel_counts[0])
    return {value for value, count in pixel_counts.items() if value and count > min_count}


def _select_interior(values: np.ndarray, radius: int) -> np.ndarray:
    """Return the values of the pixels that equal all their neighbors within `radius` along each axis."""
    center = values[radius:-radius, radius:-radius]
    height, width = center.shape
    is_interior = np.ones(center.shape, bool)
    for offset in range(2 * radius + 1 if center.size else 0):
        is_interior &= center == values[offset : offset + height, radius : radius + width]
        is_interior &= center == values[radius : radius + height, offset : offset + width]
    return center[is_interior]
