import numpy as np
from scipy import ndimage

from striate.data.thumbnail import blur, find_content_masks, sample_bilinear

PLANES = np.random.default_rng(0).uniform(60, 200, (2, 64, 64)).astype(np.float32)


def test_blur_equals_scipy_away_from_the_border():
    expected = ndimage.gaussian_filter(PLANES, 1.5, axes=(1, 2))
    np.testing.assert_allclose(blur(PLANES, 1.5)[:, 8:-8, 8:-8], expected[:, 8:-8, 8:-8], atol=0.05)


def test_bilinear_sampling_equals_scipy():
    x, y = np.random.default_rng(1).uniform(-3, 66, (2, 200)).astype(np.float32)
    expected = ndimage.map_coordinates(PLANES[1], [y, x], order=1, mode="nearest")
    np.testing.assert_allclose(sample_bilinear(PLANES, np.array(1), x, y), expected, atol=0.3)


def test_letterbox_bars_are_not_content():
    thumbnails = PLANES.astype(np.uint8)
    thumbnails[0, :8] = 0
    thumbnails[1, :8] = 255
    assert find_content_masks(thumbnails).all(axis=2).tolist() == [[False] * 10 + [True] * 54] * 2


def test_background_of_a_small_subject_is_content():
    thumbnails = np.zeros((1, 64, 64), np.uint8)
    thumbnails[0, 20:40, 20:40] = 200
    assert find_content_masks(thumbnails).all()
