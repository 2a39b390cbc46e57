import numpy as np
import pytest

from striate.tasks.classification import thresholds


def test_recall_threshold_holds_on_new_images():
    generator = np.random.default_rng(0)
    # For uniform probabilities, a threshold equals its miss rate.
    miss_rates = [thresholds.select_recall_threshold(generator.random(150), 0.95) for _ in range(500)]
    assert 0.035 < np.mean(miss_rates) <= 0.05


def test_f1_threshold_lies_midway_between_separable_classes():
    probabilities = np.array([[0.05], [0.1], [0.3], [0.4]])
    assert thresholds.select_f1_thresholds(probabilities, probabilities > 0.2) == pytest.approx([0.2])


def test_ood_threshold_flags_the_stated_fraction():
    assert thresholds.select_ood_threshold(np.concatenate([np.arange(1.0, 100), [np.inf]])) == 96


def test_ood_threshold_requires_three_scores():
    assert thresholds.select_ood_threshold(np.array([1, 2, np.inf])) is None


def test_ood_threshold_counts_copies_once():
    scores = np.concatenate([np.arange(1.0, 51), np.ones(1000)])
    assert thresholds.select_ood_threshold(scores, copy_ids=scores.astype(int)) == 49
