"""The memory that predicting on an upload takes, estimated from its header."""

import math

from striate.concurrency import get_cpu_count
from striate.inference.tiling import MAX_TILE_SIZE
from striate.io.decode import open_image, translate_codec_errors
from striate.io.decode_memory import estimate_decode_bytes
from striate.io.image import Size
from striate.io.tiff import TIFF_MAGIC, read_tiff_header
from striate.transforms.preprocessing import Preprocessing

# The resized Pillow image, its bytes in chunks, and the array made of them.
_BYTES_PER_INPUT_PIXEL = 10
# A class map or an instance mask at the original resolution, and the temporaries that count its pixels.
_BYTES_PER_ORIGINAL_PIXEL = 4
# One row of tiles has float32 logits at stride 2, in three copies while the tiles are blended.
_LOGIT_BYTES_PER_PIXEL_AND_CLASS = 3
# Of the default backbone with a dense head.
_ACTIVATION_BYTES_PER_PIXEL = 400


def estimate_request_bytes(content: bytes, preprocessing: Preprocessing, class_count: int, max_pixels: int) -> int:
    """Estimate the peak memory of decoding `content` and predicting on it, beyond that of one forward pass.

    Each worker thread needs the memory of one forward pass, whatever is uploaded, so that is not counted.

    Raises:
        ImageError: The header shows that the file is unreadable or has more than `max_pixels`.
    """
    decode_bytes = estimate_decode_bytes(content, preprocessing.decode_size, max_pixels)
    if preprocessing.resize_mode in ("squash", "crop"):
        return decode_bytes
    return decode_bytes + _estimate_dense_prediction_bytes(_read_size(content, max_pixels), preprocessing, class_count)


def _read_size(content: bytes, max_pixels: int) -> Size:
    with translate_codec_errors(max_pixels):
        if content.startswith(TIFF_MAGIC):
            return read_tiff_header(content, max_pixels).size
        return open_image(content, max_pixels).size


def _estimate_dense_prediction_bytes(original_size: Size, preprocessing: Preprocessing, class_count: int) -> int:
    input_size = preprocessing.get_input_size(original_size)
    input_pixels = math.prod(input_size)
    # The orientation is not known yet, so the longer side may be the width.
    tile_row_pixels = max(input_size) * min(*input_size, MAX_TILE_SIZE)
    # The tiles of one image run on every core at once.
    additional_tile_count = min(get_cpu_count(), math.ceil(input_pixels / MAX_TILE_SIZE**2)) - 1
    return (
        _BYTES_PER_INPUT_PIXEL * input_pixels
        + _BYTES_PER_ORIGINAL_PIXEL * math.prod(original_size)
        + _LOGIT_BYTES_PER_PIXEL_AND_CLASS * tile_row_pixels * class_count
        + _ACTIVATION_BYTES_PER_PIXEL * MAX_TILE_SIZE**2 * additional_tile_count
    )
