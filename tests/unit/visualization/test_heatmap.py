import numpy as np
import pytest
from PIL import Image

from striate.io.decode import decode_image
from striate.transforms.preprocessing import Preprocessing
from striate.visualization.heatmap import draw_heatmap, normalize_min_max, normalize_signed


@pytest.mark.parametrize(("resize_mode", "expected_size"), [("squash", (80, 40)), ("crop", (80, 80))])
def test_heatmap_is_brightest_at_its_peak(resize_mode, expected_size):
    image = decode_image(Image.new("RGB", (200, 100)))
    drawn = draw_heatmap(image, Preprocessing(32, resize_mode), np.array([[0.0, 3], [0, -1]]), 80)
    luma = np.asarray(drawn.convert("L"))
    assert drawn.size == expected_size
    assert luma[0, -1] == luma.max() > luma[-1, -1]


@pytest.mark.parametrize(("values", "expected"), [([-2, 0, 2], [1, 128, 255]), ([0, 0], [128, 128])])
def test_normalize_signed_puts_zero_at_mid_gray(values, expected):
    assert normalize_signed(np.array(values, float)).tolist() == expected


@pytest.mark.parametrize(("values", "expected"), [([2, 3, 7], [0, 51, 255]), ([4, 4], [0, 0])])
def test_normalize_min_max(values, expected):
    assert normalize_min_max(np.array(values, float)).tolist() == expected
