import pytest
from hypothesis import given, strategies

from striate.reporting.plot import Line, build_plot


def build_y_axis(values, **options):
    return build_plot([Line("line", range(len(values)), values)], "x", "y", **options).y_axis


def test_logarithmic_axis_spans_values_below_one():
    axis = build_y_axis([2e-7, 0.5], percent_axes="", log_y=True)
    assert (axis.ticks[0], axis.ticks[-1]) == (1e-7, 1)
    assert axis.end < axis.to_coordinate(0.5) < axis.to_coordinate(2e-7) < axis.start


def test_linear_ticks_are_round_numbers():
    assert build_y_axis([3, 97]).ticks == [0, 20, 40, 60, 80, 100]


@given(strategies.lists(strategies.floats(-1e4, 1e4, width=32), min_size=1, max_size=5))
def test_points_lie_within_a_linear_axis(values):
    axis = build_y_axis(values)
    assert all(axis.end <= axis.to_coordinate(value) <= axis.start for value in values)


@pytest.mark.parametrize(
    ("percent_axes", "value", "expected_label"), [("y", 0.25, "25%"), ("x", 1500, "1,500"), ("", 3e6, "3 M")]
)
def test_tick_labels(percent_axes, value, expected_label):
    assert build_y_axis([0, 1], percent_axes=percent_axes).format_tick(value) == expected_label
