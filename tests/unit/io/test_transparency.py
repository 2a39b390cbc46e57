import numpy as np
import pytest
from PIL import Image

from striate.io.decode import decode_image
from striate.transforms.preprocessing import Preprocessing
from tests.support.images import encode_image

IS_DRAWN = np.eye(16, dtype=bool)
ENCODERS = {
    "RGBA PNG": lambda samples: encode_image(Image.fromarray(samples)),
    "LA PNG": lambda samples: encode_image(Image.fromarray(samples).convert("LA")),
    "uint8 array": lambda samples: samples,
    "uint16 array": lambda samples: samples * np.uint16(257),
    "float array": lambda samples: samples / 255,
}


@pytest.mark.parametrize("encode", ENCODERS.values(), ids=ENCODERS)
@pytest.mark.parametrize("level", [0, 255])
def test_drawing_contrasts_with_its_background(encode, level):
    samples = np.full((16, 16, 4), level, np.uint8)
    samples[..., 3] = 255 * IS_DRAWN
    pixels = Preprocessing(16).apply(decode_image(encode(samples)))
    np.testing.assert_array_equal(pixels[..., 0], np.where(IS_DRAWN, level, 255 - level))


def test_white_page_with_transparent_corners_stays_on_white():
    samples = np.full((16, 16, 4), 255, np.uint8)
    samples[::15, ::15, 3] = 0
    assert decode_image(samples).to_rgb().getpixel((0, 0)) == (255, 255, 255)
