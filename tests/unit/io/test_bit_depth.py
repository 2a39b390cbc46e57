import numpy as np
import pytest

from striate.io.bit_depth import SampleRange, choose_value_range, convert_to_rgb, measure_sample_range


@pytest.mark.parametrize(
    ("low", "high", "is_integer", "expected"),
    [
        (0, 200, True, (0, 255)),
        (90, 3000, True, (0, 4095)),
        (0, 40000, True, (0, 65535)),
        (0.1, 0.7, False, (0, 1)),
        (0, 0, False, (0, 1)),
        (3, 200, False, (0, 255)),
        (2, 20, False, (0, 20)),
        (280, 310, False, (280, 310)),
        (-1000, 3000, True, (-1000, 3000)),
    ],
)
def test_value_range_follows_the_samples(low, high, is_integer, expected):
    assert choose_value_range([SampleRange(low, high, is_integer)]) == expected


def test_value_range_covers_the_brightest_image():
    assert choose_value_range([SampleRange(0, 200, True), SampleRange(0, 3800, True)]) == (0, 4095)


def test_sample_range_skips_non_finite_values_in_every_band():
    samples = np.full((600, 600, 1), np.nan, np.float32)
    samples[300, :2, 0] = (-2, np.inf)
    samples[-1, -1] = 7.5
    assert measure_sample_range(samples) == SampleRange(-2, 7.5, is_integer=False, has_fractions=True)


def test_no_data_markers_are_black():
    samples = np.float32([[[-3.4e38], [np.nan], [1]]])
    assert convert_to_rgb(samples, (0, 1))[0, :, 0].tolist() == [0, 0, 255]
