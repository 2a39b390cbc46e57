import pytest
from PIL import Image

from striate.errors import ImageTooLargeError
from striate.server.memory_estimate import estimate_request_bytes
from striate.transforms.preprocessing import Preprocessing
from tests.support.images import encode_image, make_image

MAX_PIXELS = 110_000_000


@pytest.mark.parametrize("image_format", ["PNG", "TIFF"])
def test_estimate_covers_the_enlarged_input_of_a_dense_model(image_format):
    content = encode_image(make_image(0, (640, 640)), image_format)
    preprocessing = Preprocessing(1024, "scale", scale=20)
    assert estimate_request_bytes(content, preprocessing, 2, MAX_PIXELS) > 3 * 12_800**2


def test_estimate_covers_the_full_size_mask_of_a_reduced_jpeg():
    content = encode_image(Image.new("L", (4000, 4000)), "JPEG")
    classifier_bytes = estimate_request_bytes(content, Preprocessing(256), 2, MAX_PIXELS)
    segmenter_bytes = estimate_request_bytes(content, Preprocessing(256, "area"), 2, MAX_PIXELS)
    assert segmenter_bytes - classifier_bytes >= 4000**2


def test_header_past_the_pixel_limit_is_refused():
    with pytest.raises(ImageTooLargeError):
        estimate_request_bytes(b"P5 12000 12000 255 ", Preprocessing(32), 2, MAX_PIXELS)
