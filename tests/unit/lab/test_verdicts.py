import pytest

from striate.lab.verdicts import evaluate_noninferiority, evaluate_superiority


@pytest.mark.parametrize(
    ("error_rate", "baseline_error_rate", "image_count", "expected"),
    [
        (0.1, 0.2, 1000, "Seen: claim (10.0% error against 20.0%)."),
        (0.2, 0.1, 1000, "Not seen: claim (20.0% error against 10.0%)."),
        (0.1, 0.2, 20, "Too close to call: claim (10.0% error against 20.0%)."),
        (0.0, 0.0, 1000, "Too close to call: claim (0.00% error against 0.00%)."),
    ],
)
def test_superiority_requires_a_significant_difference(error_rate, baseline_error_rate, image_count, expected):
    assert evaluate_superiority("claim", error_rate, baseline_error_rate, image_count) == expected


@pytest.mark.parametrize(("error_rate", "expected"), [(0.01, "Seen"), (0.11, "Seen"), (0.2, "Not seen")])
def test_noninferiority_tolerates_an_insignificant_increase(error_rate, expected):
    assert evaluate_noninferiority("claim", error_rate, 0.1, 1000).startswith(expected)
