import numpy as np
import pytest
from PIL import Image

import striate


@pytest.fixture(scope="module")
def gan(format2_directory):
    return striate.load(format2_directory / "models/generate-conditional")


def test_image_depends_only_on_seed_index_and_class(gan):
    np.testing.assert_allclose(gan.generate(4, 3).astype(int), gan.generate(70, 3)[:4], atol=1)


def test_files_are_named_by_class_seed_and_index(gan):
    names = [path.name for path in gan.generate(11, 3, out="samples")]
    assert names[:4] == ["blue-3-00.png", "green-3-01.png", "red-3-02.png", "blue-3-03.png"]


def test_files_are_not_overwritten(gan):
    assert gan.generate(1, out="samples") != gan.generate(1, out="samples")


@pytest.mark.parametrize(
    ("options", "column_count"), [({"grid": True}, 3), ({"grid": True, "label": "RED"}, 4), ({"interpolate": True}, 10)]
)
def test_grid_file_columns(gan, options, column_count):
    (path,) = gan.generate(16, out="samples", **options)
    with Image.open(path) as grid:
        assert grid.width == column_count * (28 + 4) + 4


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"count": 0}, r"count must be an integer in \[1, 1,000,000\], got 0"),
        ({"count": 2.5}, "count must be an integer"),
        ({"count": 2501, "grid": True}, r"\[1, 2,500\] for a grid"),
        ({"seed": -1}, "seed must be a non-negative integer, got -1"),
        ({"label": "pink"}, "label='pink' is not one of this model's classes: blue, green, red"),
    ],
)
def test_invalid_option_is_refused(gan, options, message):
    with pytest.raises(striate.InvalidParameterError, match=message):
        gan.generate(**options)
