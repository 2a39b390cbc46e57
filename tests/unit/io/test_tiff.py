import numpy as np
import pytest

from striate.io.decode import decode_image
from striate.transforms.preprocessing import Preprocessing
from tests.support.codecs import encode_tiff
from tests.support.images import make_image

GDAL_NODATA = 42113
PIXELS = np.asarray(make_image(0))
NEAR_INFRARED = np.asarray(make_image(1))[..., :1]


@pytest.mark.parametrize(("dtype", "value"), [(np.uint16, 65535), (np.int16, -500), (np.float32, 9.96921e36)])
def test_declared_no_data_is_black_and_outside_the_range(dtype, value):
    samples = np.array([[value, value, 51, 255]], dtype)
    content = encode_tiff(samples, extratags=[(GDAL_NODATA, "s", 0, str(value))])
    assert np.asarray(decode_image(content).to_rgb())[0, :, 0].tolist() == [0, 0, 51, 255]


def test_tile_without_data_does_not_widen_the_range_of_the_set():
    tiles = [np.float32([[280, 310]]), np.float32([[-9999, -9999]])]
    sample_ranges = [decode_image(encode_tiff(tile)).sample_range for tile in tiles]
    assert Preprocessing(8).fit_value_range(sample_ranges).value_range == (280, 310)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("extra_samples", [["unassalpha"], ["assocalpha"], ["unspecified"], ["unspecified"] * 3])
def test_extra_bands_leave_the_colors_unchanged_and_are_noted(dtype, extra_samples):
    samples = np.dstack([PIXELS, *[NEAR_INFRARED] * len(extra_samples)]).astype(dtype)
    decoded = decode_image(encode_tiff(samples, photometric="rgb", extrasamples=extra_samples))
    np.testing.assert_array_equal(decoded.to_rgb(), PIXELS)
    assert f"3 of {samples.shape[2]} bands" in decoded.note


def test_near_infrared_is_recognized_in_a_mostly_empty_tile():
    samples = np.dstack([PIXELS, NEAR_INFRARED])
    samples[10:] = 0
    content = encode_tiff(samples, photometric="rgb", extrasamples=["unassalpha"])
    np.testing.assert_array_equal(decode_image(content).to_rgb(), samples[..., :3])


@pytest.mark.parametrize("gain", [np.uint8(1), np.uint16(257)])
def test_real_transparency_is_composited(gain):
    samples = np.dstack([PIXELS, np.full_like(NEAR_INFRARED, 255)])
    samples[:20, :, 3] = 0
    decoded = decode_image(encode_tiff(samples * gain, photometric="rgb", extrasamples=["unassalpha"]))
    np.testing.assert_array_equal(decoded.to_rgb(), np.where(samples[..., 3:], PIXELS, 255))
