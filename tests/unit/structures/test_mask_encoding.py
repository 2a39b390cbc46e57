import numpy as np
import pytest
from PIL import Image

from striate.structures.mask_encoding import (
    MaskEncoding,
    format_mask_value,
    pack_color,
    read_mask_values,
    unpack_colors,
)
from striate.structures.masks import IGNORE_INDEX
from tests.support.images import save_image


@pytest.mark.parametrize(
    ("samples", "expected"),
    [
        (np.uint16([[0, 300]]), [0, 300]),
        (np.array([[False, True]]), [0, 255]),
        (np.float32([[np.nan, -1, 2]]), [255, 255, 2]),
        (np.uint8([[[7, 7, 7], [1, 2, 3]]]), [7, 0x1010203]),
        (np.uint8([[[0, 0, 0, 0], [0, 0, 0, 255]]]), [0, 255]),
    ],
)
def test_mask_values_by_sample_type(tmp_path, samples, expected):
    assert read_mask_values(save_image(Image.fromarray(samples), tmp_path / "mask.tif")).tolist() == [expected]


def test_palette_mask_gives_indices(tmp_path):
    image = Image.fromarray(np.uint8([[0, 1]]))
    image.putpalette([9, 9, 9, 255, 0, 0])
    assert read_mask_values(save_image(image, tmp_path / "mask.png")).tolist() == [[0, 1]]


@pytest.mark.parametrize(("color", "text"), [((255, 0, 16), "#ff0010"), ((7, 7, 7), "7")])
def test_packed_color_round_trip(color, text):
    assert unpack_colors(np.array([pack_color(*color)]))[:, 0].tolist() == list(color)
    assert format_mask_value(pack_color(*color)) == text


def test_unknown_values_and_classes_are_ignored():
    class_map = MaskEncoding({0: "sky", 5: "road", 6: "car"}).to_class_map(np.uint8([0, 5, 6, 9]), ["road", "sky"])
    assert class_map.tolist() == [1, 0, IGNORE_INDEX, IGNORE_INDEX]


def test_threshold_is_inclusive():
    encoding = MaskEncoding({0: "off", 1: "on"}, threshold=128)
    assert encoding.to_class_map(np.uint8([127, 128]), ["off", "on"]).tolist() == [0, 1]


def test_stored_form():
    encoding = MaskEncoding({0: "sky"}, (11,))
    stored = {"names": [[0, "sky"]], "ignored": [11], "threshold": None}
    assert encoding.to_json() == stored
    assert MaskEncoding.from_json(stored) == encoding
