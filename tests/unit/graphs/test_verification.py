import numpy as np
import pytest

from striate.errors import ExportError
from striate.graphs.verification import verify_outputs

VALUES = np.array([-1.0, 1.0], np.float32)  # standard deviation 1


def verify(expected, actual, compare=None):
    verify_outputs([{"scores": np.asarray(expected)}], [{"scores": np.asarray(actual)}], compare)


@pytest.mark.parametrize("scale", [1e-9, 1, 1e9])
def test_error_below_one_percent_of_spread_passes(scale):
    verify(VALUES * scale, (VALUES + 0.009) * scale)


@pytest.mark.parametrize("scale", [1e-9, 1, 1e9])
def test_error_above_one_percent_of_spread_fails(scale):
    with pytest.raises(ExportError):
        verify(VALUES * scale, (VALUES + 0.011) * scale)


def test_offset_does_not_widen_tolerance():
    with pytest.raises(ExportError, match=r"'scores' differs by up to 0\.5, and the tolerance is 0\.01"):
        verify(VALUES + 100, VALUES + 100.5)


def test_constant_output_allows_rounding_error():
    verify([3.0, 3.0], [3.0, 3.000001])


@pytest.mark.parametrize(("expected", "actual"), [(1.0, np.nan), (np.nan, 1.0), (np.nan, np.nan)])
@pytest.mark.parametrize("compare", [None, lambda *_: {"scores": 0}])
def test_nan_never_passes(expected, actual, compare):
    with pytest.raises(ExportError, match=r"'scores'.*NaN"):
        verify([0, expected], [0, actual], compare)


def test_equal_infinities_pass():
    verify([-np.inf, 0, 1], [-np.inf, 0, 1])


def test_infinity_does_not_widen_tolerance():
    with pytest.raises(ExportError):
        verify([-np.inf, 0, 1], [-np.inf, 0, 2])


def test_shapes_are_not_broadcast():
    with pytest.raises(ExportError, match=r"has shape \(1,\), expected \(2,\)"):
        verify([1.0, 1.0], [1.0])


def test_integer_outputs_must_be_equal():
    with pytest.raises(ExportError):
        verify([0, 5000], [0, 5001])


def test_pixel_outputs_may_differ_by_one_level():
    verify(np.uint8([1, 255]), np.uint8([0, 254]))


def test_custom_comparison_replaces_elementwise_comparison():
    verify(VALUES, VALUES[::-1], lambda *_: {"scores": 0})


@pytest.mark.parametrize("relative_error", [0.5, np.nan])
def test_custom_comparison_can_fail(relative_error):
    with pytest.raises(ExportError, match=f"'scores' has a relative error of {relative_error}"):
        verify(VALUES, VALUES, lambda *_: {"scores": relative_error})


def test_outputs_omitted_by_custom_comparison_are_still_compared():
    with pytest.raises(ExportError):
        verify(VALUES, -VALUES, lambda *_: {})
