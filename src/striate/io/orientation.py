"""EXIF orientations, and their effect on images, arrays and points."""

from typing import NamedTuple

import numpy as np
from PIL import Image


class Orientation(NamedTuple):
    """The operations that make a stored image upright, in the order in which they apply."""

    transpose: bool
    flip_horizontal: bool
    flip_vertical: bool


UPRIGHT = Orientation(False, False, False)

_ORIENTATIONS_BY_EXIF_VALUE = {
    2: Orientation(False, True, False),
    3: Orientation(False, True, True),
    4: Orientation(False, False, True),
    5: Orientation(True, False, False),
    6: Orientation(True, True, False),
    7: Orientation(True, True, True),
    8: Orientation(True, False, True),
}
_PILLOW_OPERATIONS = {
    Orientation(False, True, False): Image.Transpose.FLIP_LEFT_RIGHT,
    Orientation(False, True, True): Image.Transpose.ROTATE_180,
    Orientation(False, False, True): Image.Transpose.FLIP_TOP_BOTTOM,
    Orientation(True, False, False): Image.Transpose.TRANSPOSE,
    Orientation(True, True, False): Image.Transpose.ROTATE_270,
    Orientation(True, True, True): Image.Transpose.TRANSVERSE,
    Orientation(True, False, True): Image.Transpose.ROTATE_90,
}


def parse_exif_orientation(value: object) -> Orientation:
    """Convert the value of an EXIF orientation tag. A missing or invalid value means upright."""
    return _ORIENTATIONS_BY_EXIF_VALUE.get(value, UPRIGHT) if isinstance(value, int) else UPRIGHT


def orient_image(image: Image.Image, orientation: Orientation) -> Image.Image:
    """Return the upright image, which is `image` itself if it is upright already."""
    return image if orientation == UPRIGHT else image.transpose(_PILLOW_OPERATIONS[orientation])


def orient_array(array: np.ndarray, orientation: Orientation) -> np.ndarray:
    """Return an upright view of an array of shape (height, width, ...)."""
    if orientation.transpose:
        array = array.swapaxes(0, 1)
    if orientation.flip_horizontal:
        array = array[:, ::-1]
    if orientation.flip_vertical:
        array = array[::-1]
    return array


def orient_points(points: np.ndarray, stored_size: tuple[int, int], orientation: Orientation) -> np.ndarray:
    """Map points from the stored image to the upright image.

    Args:
        points: Shape (..., 2), as (x, y). Coordinates are continuous: pixel 0 spans 0 to 1.
        stored_size: Width and height of the image as it is stored.
        orientation: The image's orientation.
    """
    size = np.array(stored_size)
    if orientation.transpose:
        points = points[..., ::-1]
        size = size[::-1]
    return np.where([orientation.flip_horizontal, orientation.flip_vertical], size - points, points)
