import numpy as np
import pytest
from scipy.stats import binomtest, t

from striate.evaluation.intervals import compute_t_quantile, compute_wilson_interval


@pytest.mark.parametrize("success_count", [0, 37, 100])
def test_interval_of_independent_results_equals_scipy(success_count):
    interval = compute_wilson_interval(np.arange(100) < success_count, np.ones(100), np.arange(100))
    assert interval == pytest.approx(tuple(binomtest(success_count, 100).proportion_ci(method="wilson")), abs=1e-6)


@pytest.mark.parametrize("success_count", [37, 100])
def test_duplicates_do_not_narrow_the_interval(success_count):
    is_success = np.arange(100) < success_count
    interval = compute_wilson_interval(np.tile(is_success, 4), np.ones(400), np.tile(np.arange(100), 4))
    assert interval == pytest.approx(compute_wilson_interval(is_success, np.ones(100), np.arange(100)))


@pytest.mark.parametrize("degrees_of_freedom", [1, 1.2, 1.7, 2, 2.5, 4, 7, 20, 100, 1e6])
def test_t_quantile_equals_scipy(degrees_of_freedom):
    assert compute_t_quantile(degrees_of_freedom) == pytest.approx(t.ppf(0.975, degrees_of_freedom), rel=0.02)
