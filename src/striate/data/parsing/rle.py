"""The run-length encodings of binary masks in COCO, Kaggle's tables and Label Studio.

The decoders of the COCO libraries trust their input, and overrun their buffers on a damaged one.
"""

import io
from collections.abc import Sequence

import numpy as np

from striate.data.parsing.shapes import validate_mask_size
from striate.structures.masks import CroppedMask

_MAX_RUN_LENGTH_BITS = 40
_RGBA_CHANNEL_COUNT = 4
_MIN_BRUSH_ALPHA = 128


def decode_run_lengths(run_lengths: Sequence[int], width: int, height: int) -> CroppedMask | None:
    """Decode alternating background and foreground runs in column-major order. Returns None for an empty mask.

    Raises:
        ValueError: If a run is negative, or the runs do not cover `width * height` pixels.
    """
    if min(run_lengths, default=0) < 0 or sum(run_lengths) != width * height:
        raise ValueError("a mask's run lengths do not add up to its size")
    if len(run_lengths) < 2:
        return None
    # Only the columns that the object touches are decoded.
    left = run_lengths[0] // height
    runs = np.array(run_lengths, np.int64)
    runs[0] %= height
    if len(runs) % 2:
        runs[-1] %= height
    pixels = np.repeat(np.arange(len(runs)) % 2 == 1, runs)
    return CroppedMask.from_array(pixels.reshape(-1, height).T, left)


def decode_start_length_pairs(text: str, width: int, height: int, is_row_major: bool) -> CroppedMask:
    """Decode Kaggle's `start length start length ...`, in which the first pixel has the number 1.

    Raises:
        ValueError: If the numbers are not pairs, or the runs overlap or leave the image.
    """
    values = np.array(text.split(), np.int64)
    if len(values) % 2 or values.min(initial=0) < 0 or values.max(initial=0) > width * height:
        raise ValueError(f"the run lengths {text[:30]!r} are not pairs within an image of {width} x {height}")
    starts = values[0::2] - 1
    boundaries = np.column_stack([starts, starts + values[1::2]]).ravel()
    run_lengths = np.diff(boundaries, prepend=0, append=width * height)
    if run_lengths.min() < 0:
        raise ValueError(f"the runs {text[:30]!r} overlap or leave an image of {width} x {height}")
    mask = decode_run_lengths(run_lengths.tolist(), *((height, width) if is_row_major else (width, height)))
    if mask is None:
        return CroppedMask(0, 0, 0, 0, b"")
    return CroppedMask.from_array(mask.to_array().T, mask.top, mask.left) if is_row_major else mask


def decode_brush_mask(content: bytes, width: int, height: int) -> CroppedMask:
    """Decode Label Studio's brush format: a bit stream of the RGBA values of an image, whose alpha is the mask.

    The header holds the number of values, the bits per value, and four sizes of a length field. Each block then holds
    a repeat flag, the index of a field size, its length less one, and either one repeated value or each of its values.

    Raises:
        ValueError: If the stream is truncated, or does not hold an image of `width` x `height`.
    """
    validate_mask_size(width, height)
    bits = io.StringIO(f"{int.from_bytes(content):0{8 * len(content)}b}")

    def read_integer(bit_count: int) -> int:
        digits = bits.read(bit_count)
        if len(digits) < bit_count:
            raise ValueError("a brush mask is truncated")
        return int(digits, 2)

    value_count = read_integer(32)
    if value_count != _RGBA_CHANNEL_COUNT * width * height:
        raise ValueError(f"a brush mask does not have the size of its image, {width} x {height}")
    value_bits = read_integer(5) + 1
    length_bits = [read_integer(4) + 1 for _ in range(4)]
    pixels = np.zeros(width * height, bool)
    position = 0
    while position < value_count:
        is_repeated = read_integer(1)
        block_length = read_integer(length_bits[read_integer(2)]) + 1
        run_length = block_length if is_repeated else 1
        for start in range(position, position + block_length, run_length):
            if read_integer(value_bits) >= _MIN_BRUSH_ALPHA:
                # Alpha is the last value of a pixel, so a run covers the alphas of the pixels that it completes.
                pixels[start // _RGBA_CHANNEL_COUNT : (start + run_length) // _RGBA_CHANNEL_COUNT] = True
        position += block_length
    return CroppedMask.from_array(pixels.reshape(height, width))


def decompress_run_lengths(text: str) -> list[int]:
    """Parse COCO's string form of run lengths.

    Each character, less 48, holds five bits of a signed value and a continuation bit. From the fourth run on, the
    value is the difference from the run two before.
    """
    run_lengths: list[int] = []
    value = 0
    shift = 0
    for character in text:
        code = ord(character) - 48
        value |= (code & 0b11111) << shift
        shift += 5
        if shift > _MAX_RUN_LENGTH_BITS:
            raise ValueError("a mask's run lengths are damaged")
        if code & 0b100000:
            continue
        if code & 0b10000:
            value -= 1 << shift
        if len(run_lengths) > 2:
            value += run_lengths[-2]
        run_lengths.append(value)
        value = 0
        shift = 0
    return run_lengths
