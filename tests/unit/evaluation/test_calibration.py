import numpy as np
import pytest
from scipy.special import softmax
from sklearn.metrics import log_loss

from striate.evaluation.calibration import compute_log_loss, compute_reliability_curve, fit_calibration
from tests.support.classification import sample_scores


def test_calibration_recovers_a_known_temperature():
    scores, targets = sample_scores(logit_scale=3)
    calibration = fit_calibration(scores, targets, np.ones(8), is_multilabel=False, default_scale=8)
    np.testing.assert_allclose(calibration.logit_scale, 3, rtol=0.06)


def test_platt_scaling_recovers_a_known_scale_and_bias():
    scores, _ = sample_scores()
    targets = np.random.default_rng(0).random(scores.shape) < 1 / (1 + np.exp(1 - 2 * scores))
    calibration = fit_calibration(scores, targets, np.ones(8), is_multilabel=True, default_scale=8)
    np.testing.assert_allclose(calibration.logit_scale, 2, atol=0.2)
    np.testing.assert_allclose(calibration.logit_bias, -1, atol=0.2)


def test_platt_scale_stays_positive_for_anticorrelated_scores():
    scores, _ = sample_scores(200)
    assert (fit_calibration(scores, scores < 0, np.ones(8), is_multilabel=True, default_scale=8).logit_scale > 0).all()


def test_calibration_without_images_uses_the_default_scale():
    scores, targets = sample_scores(0)
    calibration = fit_calibration(scores, targets, np.ones(8), is_multilabel=False, default_scale=8)
    assert calibration.logit_scale.tolist() == [8] * 8


def test_log_loss_equals_scikit_learn():
    scores, targets = sample_scores(200)
    weights = np.linspace(0.5, 2, 200)
    expected = log_loss(targets, softmax(scores.astype(float), axis=1), sample_weight=weights)
    assert compute_log_loss(scores, targets, weights, is_multilabel=False) == pytest.approx(expected)


def test_calibration_error_weights_each_bin_by_its_count():
    curve = compute_reliability_curve(np.array([0.55, 0.55, 0.55, 1.0]), np.array([True, True, True, False]))
    assert curve.calibration_error == pytest.approx((3 * 0.45 + 1) / 4)
