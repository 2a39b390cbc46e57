import numpy as np
import pytest

from striate.io.outliers import measure_robust_range


def make_ramp(dtype):
    return np.tile(np.linspace(1000, 3000, 101), (100, 1))[..., None].astype(dtype)


@pytest.mark.parametrize(("dtype", "value"), [(np.uint16, 65535), (np.float32, 1e9), (np.int16, -30000)])
def test_isolated_extreme_pixel_is_excluded(dtype, value):
    samples = make_ramp(dtype)
    samples[50, 50] = value
    assert measure_robust_range(samples)[:2] == (1000, 3000)


@pytest.mark.parametrize(("dtype", "value"), [(np.int16, -9999), (np.int16, -32768), (np.float32, -3.4e38)])
def test_conventional_no_data_region_is_excluded(dtype, value):
    samples = make_ramp(dtype)
    samples[:70] = value
    assert measure_robust_range(samples)[:2] == (1000, 3000)


def test_small_bright_spot_is_included():
    samples = make_ramp(np.uint16)
    samples[50:52, 50:52] = 60000
    assert measure_robust_range(samples).high == 60000


def test_thin_bright_line_is_included():
    samples = make_ramp(np.uint16)
    samples[:, 50] = 60000
    assert measure_robust_range(samples).high == 60000


def test_image_without_data_has_an_empty_range():
    assert measure_robust_range(np.full((40, 40, 1), -9999, np.float32))[:2] == (0, 0)
