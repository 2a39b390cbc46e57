import numpy as np
import pytest
from sklearn.metrics import average_precision_score

from striate.evaluation.ranking import compute_average_precision, count_at_thresholds


def test_tied_scores_share_one_threshold():
    counts = count_at_thresholds(np.array([False, True, True, False]), np.array([0.5, 0.9, 0.5, 0.1]))
    assert counts.thresholds.tolist() == [0.9, 0.5, 0.1]
    assert counts.true_positives.tolist() == [1, 2, 2]
    assert counts.predicted_positives.tolist() == [1, 3, 4]


@pytest.mark.parametrize("decimals", [1, 8])
def test_average_precision_equals_scikit_learn(decimals):
    generator = np.random.default_rng(0)
    scores = generator.random(300).round(decimals)
    is_positive = generator.random(300) < scores
    assert compute_average_precision(is_positive, scores) == pytest.approx(average_precision_score(is_positive, scores))
