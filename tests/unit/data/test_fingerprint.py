import numpy as np
import scipy.fft

from striate.data.fingerprint import compute_dct_coefficients, hash_content, mirror_coefficients

PIXELS = np.random.default_rng(0).integers(0, 256, (2, 32, 32, 3), np.uint8)


def test_luma_coefficients_match_scipy():
    luma = PIXELS @ [0.299, 0.587, 0.114]
    expected = scipy.fft.dctn(luma, axes=(1, 2), norm="ortho")[:, :12, :12].reshape(2, 144) / 32
    np.testing.assert_allclose(compute_dct_coefficients(PIXELS)[:, :144], expected, atol=1e-3)


def test_mirrored_coefficients_are_those_of_the_flipped_image():
    expected = compute_dct_coefficients(PIXELS[:, :, ::-1])
    np.testing.assert_allclose(mirror_coefficients(compute_dct_coefficients(PIXELS)), expected, atol=1e-3)


def test_content_hash_depends_on_array_shape():
    assert hash_content(np.zeros((4, 6), np.uint8)) != hash_content(np.zeros((6, 4), np.uint8))
