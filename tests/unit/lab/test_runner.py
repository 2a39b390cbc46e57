from pathlib import Path

import numpy as np
import pytest

from striate import DatasetError, ImageError, InvalidParameterError, PathNotFoundError, lab
from tests.support.images import make_image, save_image

SMALL_SETTINGS = {"side": 16, "matrix_side": 8}


@pytest.mark.parametrize(
    ("options", "error_type", "message"),
    [
        ({"out": "page.txt"}, InvalidParameterError, "out must end in .html"),
        ({"out": "file/page.html"}, InvalidParameterError, "Cannot write"),
        ({"data": "absent"}, PathNotFoundError, "does not exist"),
        ({"data": "file"}, ImageError, "another photo"),
        ({"data": "."}, DatasetError, "contains no image"),
        ({"color": 1}, InvalidParameterError, "no setting 'color'. Its settings are side, matrix_side"),
        ({"side": 0}, InvalidParameterError, "side must be positive, got 0"),
        ({"side": "16"}, InvalidParameterError, "side must be int, got '16'"),
        ({"side": []}, InvalidParameterError, "side must not be empty"),
    ],
)
def test_invalid_argument_is_rejected(options, error_type, message):
    Path("file").touch()
    with pytest.raises(error_type, match=message):
        lab.run("convolution", **options)
    assert not Path("runs").exists()


def test_numpy_integer_setting_is_accepted():
    path = save_image(make_image(0), Path("photo.png"))
    assert lab.run("convolution", path, side=np.int64(16), matrix_side=8).rows[0]["output"] == 14


def test_default_page_path_is_named_after_the_experiment():
    path = save_image(make_image(0), Path("photo.png"))
    assert lab.run("convolution", path, **SMALL_SETTINGS).page == Path("runs/lab-convolution.html")


def test_home_directory_is_expanded(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    save_image(make_image(0), tmp_path / "photos" / "photo.png")
    assert lab.run("convolution", "~/photos", out="~/page.html", **SMALL_SETTINGS).page == tmp_path / "page.html"
