import math
import time

import pytest

from striate.errors import InvalidParameterError
from striate.training.time_budget import TimeBudget, parse_duration


@pytest.mark.parametrize(
    ("value", "expected_seconds"),
    [("90s", 90), ("10m", 600), ("1h30m", 5400), ("2 min", 120), (45, 45), (0.5, 0.5), ("1.5 Hours", 5400)],
)
def test_parse_duration(value, expected_seconds):
    assert parse_duration(value) == expected_seconds


@pytest.mark.parametrize("value", ["", "soon", "0s", -5, "10ms", "1d", math.inf, math.nan, True])
def test_parse_duration_rejects_invalid_values(value):
    with pytest.raises(InvalidParameterError, match="time must be a positive duration"):
        parse_duration(value)


def test_default_budget_is_unlimited():
    assert not TimeBudget().is_limited
    assert TimeBudget().get_remaining_seconds() == math.inf


def test_remaining_seconds_are_negative_after_the_deadline():
    assert TimeBudget(10, time.monotonic() - 30).get_remaining_seconds() <= -20
