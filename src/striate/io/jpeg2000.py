"""Decoding of color JPEG 2000 files with more than 8 bits per sample, which Pillow reduces to 8."""

import struct

import numpy as np
from PIL import Image

from striate.errors import ImageError

# The start-of-codestream marker, and that of the image and tile size segment, which always follows it.
_CODESTREAM_MAGIC = b"\xff\x4f\xff\x51"
# The reference grid's size, the image's offset on it, and the number of components.
_SIZE_SEGMENT = struct.Struct(">8x4I16xH")
# The bit depth minus 1, with the sign in the top bit, and the subsampling in x and y.
_COMPONENT = struct.Struct(">3B")
_MAX_BOX_COUNT = 1000


def is_deep_color_jpeg2000(image: Image.Image, content: bytes) -> bool:
    """Return whether `image`, opened from `content`, is a JPEG 2000 with several full-size channels of over 8 bits."""
    if image.format != "JPEG2000" or image.mode not in ("LA", "RGB", "RGBA"):
        return False
    offset = _find_codestream(content)
    right, bottom, left, top, component_count = _SIZE_SEGMENT.unpack_from(content, offset)
    if (right - left, bottom - top) != image.size or component_count != len(image.mode):
        return False
    start = offset + _SIZE_SEGMENT.size
    components = set(_COMPONENT.iter_unpack(content[start : start + component_count * _COMPONENT.size]))
    depth_code, *subsampling = min(components)
    return len(components) == 1 and 8 < (depth_code & 0x7F) + 1 <= 16 and subsampling == [1, 1]


def read_jpeg2000_samples(content: bytes) -> np.ndarray:
    """Return 16-bit samples of shape (height, width, channels), for a file that `is_deep_color_jpeg2000` accepts."""
    try:
        import imagecodecs
    except ImportError as error:
        raise ImageError("color JPEG 2000 of more than 8 bits needs a decoder: pip install imagecodecs") from error
    samples = imagecodecs.jpeg2k_decode(content, planar=False)
    if samples.shape[2] in (2, 4) and samples.dtype == np.uint16:
        # Opaque is the maximum of the file's bit depth here, and of the dtype elsewhere.
        bit_depth = content[_find_codestream(content) + _SIZE_SEGMENT.size] + 1
        samples[..., -1] = np.rint(samples[..., -1] * np.float32(65535 / (2**bit_depth - 1))).clip(0, 65535)
    return samples


def _find_codestream(content: bytes) -> int:
    """Return the offset of the codestream, which is either the whole file or the payload of its `jp2c` box."""
    if content.startswith(_CODESTREAM_MAGIC):
        return 0
    offset = 0
    for _ in range(_MAX_BOX_COUNT):
        length, box_type, extended_length = struct.unpack_from(">I4sQ", content, offset)
        has_extended_length = length == 1
        if box_type == b"jp2c":
            return offset + (16 if has_extended_length else 8)
        offset += extended_length if has_extended_length else length
    raise ImageError("a JPEG 2000 file without a codestream")
