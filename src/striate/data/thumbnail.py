"""Small grayscale squares of images, and the filters that comparing them needs.

A thumbnail shows its image, so it must never be stored in a model.
"""

import functools

import numpy as np
from PIL import Image

THUMBNAIL_SIZE = 64
# Unrelated images with a shorter side below this, such as digits, often match as well as copies do.
MIN_IMAGE_SIDE = 40
# Rotating, shifting and letterboxing pad with black or white. JPEG moves those by up to this many gray levels.
PADDING_TOLERANCE = 12
# A larger plain area is a background, and the outline of the subject against it is content.
MAX_PADDING_FRACTION = 0.55
# Padding meets the content at a step of at least this many gray levels, which shadows and highlights seldom do.
MIN_PADDING_STEP = 20


def has_thumbnail(sizes: np.ndarray) -> np.ndarray:
    """Return which images, given their widths and heights along the last axis, are large enough for a thumbnail."""
    return sizes.min(axis=-1) >= MIN_IMAGE_SIDE


def make_thumbnail(pixels: np.ndarray) -> np.ndarray:
    """Convert uint8 RGB of shape (height, width, 3) to uint8 luma of shape (THUMBNAIL_SIZE, THUMBNAIL_SIZE)."""
    luma = Image.fromarray(pixels).convert("L")
    return np.asarray(luma.resize((THUMBNAIL_SIZE, THUMBNAIL_SIZE), Image.Resampling.BICUBIC))


@functools.cache
def create_blur_matrix(sigma: float) -> np.ndarray:
    """Return the matrix that applies a Gaussian blur of `sigma` pixels to a thumbnail's columns."""
    positions = np.arange(THUMBNAIL_SIZE)
    offsets = (positions[:, None] - positions) / sigma
    # Truncation avoids subnormal numbers, which make matrix products many times slower.
    weights = np.where(np.abs(offsets) < 4, np.exp(-0.5 * np.minimum(offsets**2, 16)), 0)
    return (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)


def blur(planes: np.ndarray, sigma: float) -> np.ndarray:
    """Blur float32 `planes` of shape (..., THUMBNAIL_SIZE, THUMBNAIL_SIZE) by a Gaussian of `sigma` pixels."""
    matrix = create_blur_matrix(sigma)
    return ((matrix @ planes).reshape(-1, THUMBNAIL_SIZE) @ matrix.T).reshape(planes.shape)


def sample_bilinear(planes: np.ndarray, plane_indices: np.ndarray, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Interpolate float32 `planes` of shape (planes, THUMBNAIL_SIZE, THUMBNAIL_SIZE), repeating their borders.

    Args:
        planes: C-contiguous.
        plane_indices: Broadcasts to the shape of `x`.
        x: float32 column coordinates, with pixel centers at the integers.
        y: Row coordinates, of the same shape.
    """
    x = x.clip(0, THUMBNAIL_SIZE - 1.001)
    y = y.clip(0, THUMBNAIL_SIZE - 1.001)
    left = np.floor(x)
    top = np.floor(y)
    x -= left
    y -= top
    indices = (top * THUMBNAIL_SIZE + left).astype(np.intp)
    indices += plane_indices * THUMBNAIL_SIZE**2
    values = planes.ravel()
    upper = values.take(indices)
    upper += x * (values[1:].take(indices) - upper)
    lower = values[THUMBNAIL_SIZE:].take(indices)
    lower += x * (values[THUMBNAIL_SIZE + 1 :].take(indices) - lower)
    return upper + y * (lower - upper)


def find_content_masks(thumbnails: np.ndarray) -> np.ndarray:
    """Return, for uint8 thumbnails of shape (images, size, size), a mask that is False on and next to padding."""
    masks = np.ones(thumbnails.shape, bool)
    corners = thumbnails[:, :: THUMBNAIL_SIZE - 1, :: THUMBNAIL_SIZE - 1].reshape(-1, 4)
    for padding_value in (0, 255):
        corner_distances = np.abs(corners.astype(np.int16) - padding_value)
        indices = np.flatnonzero((corner_distances <= PADDING_TOLERANCE).any(axis=1))
        if len(indices):
            masks[indices] &= ~_find_padding(np.abs(thumbnails[indices].astype(np.int16) - padding_value))
    return masks


def _find_padding(distances: np.ndarray) -> np.ndarray:
    """Return the dilated runs of pixels, from any border inward, whose `distances` from the padding value are small."""
    is_close = distances <= PADDING_TOLERANCE
    is_padding = np.zeros_like(is_close)
    for axis in (1, 2):
        is_padding |= np.logical_and.accumulate(is_close, axis)
        is_padding |= np.flip(np.logical_and.accumulate(np.flip(is_close, axis), axis), axis)
    # Interpolation mixes the padding into the pixels next to it.
    inner = _dilate(is_padding)
    outer = _dilate(inner)
    rim = outer & ~inner
    has_step = (rim & (distances >= MIN_PADDING_STEP)).sum(axis=(1, 2)) > rim.sum(axis=(1, 2)) / 2
    is_padded = has_step & (is_padding.mean(axis=(1, 2)) <= MAX_PADDING_FRACTION)
    return outer & is_padded[:, None, None]


def _dilate(masks: np.ndarray) -> np.ndarray:
    dilated = masks.copy()
    dilated[:, 1:] |= masks[:, :-1]
    dilated[:, :-1] |= masks[:, 1:]
    dilated[:, :, 1:] |= masks[:, :, :-1]
    dilated[:, :, :-1] |= masks[:, :, 1:]
    return dilated
