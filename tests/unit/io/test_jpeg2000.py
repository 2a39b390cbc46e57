import imagecodecs
import numpy as np
import pytest

from striate.io.decode import decode_image
from tests.support.images import encode_image, make_image


@pytest.mark.parametrize("container", ["jp2", "j2k"])
def test_16_bit_color_keeps_its_depth(container):
    samples = np.random.default_rng(0).integers(4096, size=(40, 50, 3), dtype=np.uint16)
    content = bytes(imagecodecs.jpeg2k_encode(samples, codecformat=container, reversible=True))
    np.testing.assert_array_equal(decode_image(content).samples, samples)


def test_12_bit_alpha_is_opaque_at_its_own_maximum():
    samples = np.tile(np.uint16([4095, 819, 0, 4095]), (40, 50, 1))
    content = bytes(imagecodecs.jpeg2k_encode(samples, bitspersample=12, reversible=True))
    assert decode_image(content).to_rgb().getpixel((0, 0)) == (255, 51, 0)


def test_8_bit_color_needs_no_value_range():
    assert decode_image(encode_image(make_image(0), "JPEG2000")).sample_range is None
