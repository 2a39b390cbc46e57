"""Decoding of 16-bit PNG files at their full depth. Pillow keeps only one byte of each color sample."""

from collections.abc import Iterator

import numpy as np

from striate.io.bit_depth import iterate_row_bands
from striate.io.pillow import identify_image, iterate_pixel_bands

# Offsets of two fields of the IHDR chunk, which starts every PNG file.
_BIT_DEPTH_OFFSET = 24
_COLOR_TYPE_OFFSET = 25
_MODES_BY_COLOR_TYPE = {0: "L", 2: "RGB", 4: "LA", 6: "RGBA"}
_OPAQUE = np.uint16(65535)


def is_16_bit_png(content: bytes) -> bool:
    """Return whether the header of a valid image file is that of a PNG with 16 bits per sample."""
    return content.startswith(b"\x89PNG") and content[_BIT_DEPTH_OFFSET] == 16


def count_png_channels(content: bytes) -> int:
    """Return the number of channels that `read_png_samples` gives, from the header alone."""
    mode = _MODES_BY_COLOR_TYPE[content[_COLOR_TYPE_OFFSET]]
    has_color_key = "A" not in mode and "transparency" in identify_image(content).info
    return len(mode) + 1 if has_color_key else len(mode)


def read_png_samples(content: bytes) -> np.ndarray:
    """Return uint16 samples of shape (height, width, channels). A transparent color key becomes an alpha channel."""
    header = identify_image(content)
    mode = _MODES_BY_COLOR_TYPE[content[_COLOR_TYPE_OFFSET]]
    samples = np.empty((header.height, header.width, count_png_channels(content)), np.uint16)
    stored_samples = samples[..., : len(mode)]
    if mode == "L":
        for rows, band in _unpack_bands(content):
            stored_samples[rows] = band
    elif mode == "LA":
        # Two 16-bit samples are as wide as one 8-bit RGBA pixel.
        for rows, band in _unpack_bands(content, "RGBA"):
            stored_samples[rows] = band.view(">u2")
    else:
        for rows, high_bytes in _unpack_bands(content):
            stored_samples[rows] = high_bytes.astype(np.uint16) << 8
        # Declaring the big-endian samples little-endian makes Pillow keep the other byte.
        for rows, low_bytes in _unpack_bands(content, f"{mode};16L"):
            stored_samples[rows] |= low_bytes
    if samples.shape[2] > len(mode):
        for rows in iterate_row_bands(header.height, header.width):
            samples[rows, :, -1] = (stored_samples[rows] != header.info["transparency"]).any(axis=2) * _OPAQUE
    return samples


def _unpack_bands(content: bytes, raw_mode: str | None = None) -> Iterator[tuple[slice, np.ndarray]]:
    """Decode the file, with `raw_mode` as the layout of its pixels if that is given."""
    image = identify_image(content)
    if raw_mode:
        (tile,) = image.tile
        interlace_arguments = tile.args[1:] if isinstance(tile.args, tuple) else ()
        image.tile = [tile._replace(args=(raw_mode, *interlace_arguments))]
    return iterate_pixel_bands(image)
