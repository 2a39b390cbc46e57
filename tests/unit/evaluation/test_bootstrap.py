import numpy as np
import pytest
from sklearn.metrics import average_precision_score

from striate.evaluation.bootstrap import MAX_BLOCK_COUNT, GroupBootstrap
from tests.support.interval_coverage import SIMULATORS, measure_coverage


@pytest.mark.parametrize("group_count", [3, 5])
@pytest.mark.parametrize("metric_name", SIMULATORS)
def test_interval_covers_with_few_groups(metric_name, group_count):
    coverage, _ = measure_coverage(metric_name, [9] * group_count, trial_count=50)
    assert coverage >= 0.92


@pytest.mark.parametrize("group_count", [3, 5])
def test_accuracy_interval_covers_with_few_large_groups(group_count):
    coverage, _ = measure_coverage("accuracy", [100] * group_count, trial_count=400)
    assert coverage >= 0.92


@pytest.mark.parametrize("group_count", [4, 50, 5 * MAX_BLOCK_COUNT])
def test_variance_of_a_mean_equals_its_closed_form(group_count):
    group_values = np.random.default_rng(0).normal(size=group_count)
    bootstrap = GroupBootstrap.from_group_ids(np.repeat(np.arange(group_count), 3))
    resampled_means = bootstrap.resample_sums(np.repeat(group_values, 3)) / (3 * group_count)
    assert bootstrap.compute_variance(resampled_means) == pytest.approx(group_values.var(ddof=1) / group_count, rel=0.3)


def test_resampled_average_precision_equals_scikit_learn():
    rng = np.random.default_rng(0)
    is_positive = rng.random(100) < 0.4
    scores = rng.normal(is_positive)
    bootstrap = GroupBootstrap.from_group_ids(np.arange(100) // 4)
    precisions = bootstrap.resample_average_precision(scores, is_positive, ~is_positive, np.arange(100), is_positive)
    weights = bootstrap.draw_counts[0, bootstrap.block_indices]
    assert precisions[0] == pytest.approx(average_precision_score(is_positive, scores, sample_weight=weights))
