import io
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from striate.errors import InvalidParameterError, InvalidTypeError
from striate.io.sources import find_image_column, is_single_image, iterate_images, to_image_source
from tests.support.images import encode_image, make_image

IMAGE = make_image(0)
PIXELS = np.array(IMAGE)
CONTENT = encode_image(IMAGE)


@pytest.mark.parametrize("convert", [bytes, bytearray, memoryview, io.BytesIO])
def test_encoded_content_is_one_image(convert):
    assert is_single_image(convert(CONTENT))
    assert list(iterate_images(convert(CONTENT))) == [CONTENT]


def test_open_file_is_read_from_its_start_and_keeps_its_position(tmp_path):
    with (tmp_path / "image.png").open("w+b") as file:
        file.write(CONTENT)
        assert list(iterate_images(file)) == [CONTENT]
        assert file.tell() == len(CONTENT)


@pytest.mark.parametrize("convert", [np.asarray, torch.tensor])
@pytest.mark.parametrize("axes", [(0, 1, 2), (2, 0, 1)], ids=["HWC", "CHW"])
def test_color_array_is_one_channels_last_image(convert, axes):
    value = convert(PIXELS.transpose(axes))
    assert is_single_image(value)
    np.testing.assert_array_equal(list(iterate_images(value)), [PIXELS])


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_tensor_that_requires_grad_is_converted(dtype):
    tensor = torch.tensor(PIXELS, dtype=dtype, requires_grad=True)
    np.testing.assert_array_equal(to_image_source(tensor), PIXELS)


@pytest.mark.parametrize("convert", [np.zeros, torch.zeros])
@pytest.mark.parametrize(
    ("shape", "expected_count", "expected_shapes"),
    [
        ((8, 9), None, [(8, 9)]),
        ((1, 1, 3), None, [(1, 1, 3)]),
        ((1, 8, 9), None, [(8, 9, 1)]),
        ((5, 8, 9), None, [(8, 9)] * 5),
        ((2, 8, 9, 3), None, [(8, 9, 3)] * 2),
        ((2, 3, 8, 9), None, [(8, 9, 3)] * 2),
        ((2, 4, 8, 9), None, [(8, 9, 4)] * 2),
        ((3, 8, 9), 3, [(8, 9)] * 3),
        ((4, 8, 9), 4, [(8, 9)] * 4),
        ((4, 8, 9), 1, [(8, 9, 4)]),
        ((6, 4, 4), 6, [(4, 4)] * 6),
    ],
)
def test_layout_follows_shape_and_expected_count(convert, shape, expected_count, expected_shapes):
    assert [source.shape for source in iterate_images(convert(shape), expected_count)] == expected_shapes


@pytest.mark.parametrize("shape", [(2, 8, 9), (4, 8, 9), (3, 8, 3), (9,), (1, 2, 8, 9, 3)])
def test_ambiguous_or_invalid_shape_is_named(shape):
    with pytest.raises(InvalidParameterError, match=re.escape(str(shape))):
        list(iterate_images(np.zeros(shape)))


@pytest.mark.parametrize("value", [None, 3, np.float32(1), {"a.jpg": 1}, [None], [[1, 2]], io.StringIO("text")])
def test_other_types_are_refused(value):
    with pytest.raises(InvalidTypeError):
        list(iterate_images(value))


@pytest.mark.parametrize("convert", [list, iter, np.array, pd.Series, lambda paths: pd.DataFrame({"file": paths})])
def test_collections_yield_their_paths(convert):
    assert not is_single_image(convert(["a.jpg", "b.jpg"]))
    assert list(iterate_images(convert(["a.jpg", "b.jpg"]))) == [Path("a.jpg"), Path("b.jpg")]


@pytest.mark.parametrize("cell", ["a.JPG", Path("a.png"), IMAGE, PIXELS, CONTENT], ids=type)
def test_image_column_is_found_among_others(cell):
    frame = pd.DataFrame({"id": [1, 2, 3], "label": ["cat", "dog", None], "input": [pd.NA, None, cell]})
    assert find_image_column(frame) == "input"


@pytest.mark.parametrize("cell", ["cat", "a.png"], ids=["no image column", "two image columns"])
def test_dataframe_error_names_the_columns(cell):
    with pytest.raises(InvalidParameterError, match="'first', 'second'"):
        iterate_images(pd.DataFrame({"first": [cell], "second": [cell]}))


def test_excluded_column_is_not_a_candidate():
    assert find_image_column(pd.DataFrame({"image": ["a.jpg"], "mask": ["a.png"]}), exclude=["mask"]) == "image"


def test_home_directory_is_expanded(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert to_image_source("~/a.jpg") == tmp_path / "a.jpg"
    assert not is_single_image("~")


@pytest.mark.parametrize(
    ("path", "expected"),
    [("missing.jpg", True), ("~draft.jpg", True), ("a[1].jpg", True), ("*.jpg", False), (".", False)],
)
def test_path_is_single_unless_directory_or_pattern(path, expected):
    Path("a[1].jpg").touch()
    assert is_single_image(path) is expected
