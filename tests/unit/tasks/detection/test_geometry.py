import pytest

from striate.errors import DatasetError
from striate.tasks.detection.geometry import choose_box_geometry
from striate.transforms.preprocessing import Preprocessing
from tests.support.dense import make_box_sample


@pytest.mark.parametrize(
    ("image_size", "box_size", "expected_mode", "expected_stride"),
    [((1200, 900), 600, "area", 16), ((640, 480), 40, "area", 8), ((3000, 2000), 16, "scale", 8)],
)
def test_geometry_follows_the_box_sizes(image_size, box_size, expected_mode, expected_stride):
    sample = make_box_sample(b"", image_size, [(0, 0, box_size, box_size)])
    geometry, box_sizes = choose_box_geometry([sample], Preprocessing(64), None)
    assert (geometry.preprocessing.resize_mode, box_sizes.stride) == (expected_mode, expected_stride)
    assert box_sizes.small >= 20
    assert max(geometry.window_size) < 640


def test_images_without_objects_are_refused():
    with pytest.raises(DatasetError, match="annotated object"):
        choose_box_geometry([make_box_sample(b"", (64, 64), [])], Preprocessing(64), None)
