import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from striate.evaluation.auroc import compute_auroc


@pytest.mark.parametrize("seed", range(3))
def test_weighted_auroc_with_ties_equals_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    is_positive = rng.random(200) < 0.3
    scores = rng.normal(is_positive).round(1)
    weights = rng.random(200)
    expected = roc_auc_score(is_positive, scores, sample_weight=weights)
    assert compute_auroc(is_positive, scores, weights) == pytest.approx(expected)


def test_auroc_without_negatives_is_none():
    assert compute_auroc(np.ones(3, bool), np.arange(3.0)) is None
