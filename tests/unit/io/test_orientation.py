import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps

from striate.io.orientation import orient_array, orient_points, parse_exif_orientation

STORED = np.arange(12, dtype=np.uint8).reshape(3, 4)


def orient_with_pillow(exif_value):
    image = Image.fromarray(STORED)
    image.getexif()[ExifTags.Base.Orientation] = exif_value
    return np.asarray(ImageOps.exif_transpose(image))


@pytest.mark.parametrize("exif_value", range(1, 9))
def test_orient_array_matches_pillow(exif_value):
    upright = orient_array(STORED, parse_exif_orientation(exif_value))
    np.testing.assert_array_equal(upright, orient_with_pillow(exif_value))


@pytest.mark.parametrize("exif_value", range(1, 9))
def test_oriented_point_stays_on_its_pixel(exif_value):
    x, y = orient_points(np.array([1.5, 0.5]), (4, 3), parse_exif_orientation(exif_value))
    assert orient_with_pillow(exif_value)[int(y), int(x)] == STORED[0, 1]
