import numpy as np
import pytest
import sklearn.kernel_ridge

from striate.estimators import kernel_ridge
from striate.estimators.kernel_ridge import fit_kernel_ridge
from tests.support.blobs import make_blobs


def compute_accuracy(predictions, targets):
    return (predictions.argmax(1) == targets.argmax(1)).mean()


@pytest.fixture
def small_nystrom_limit(monkeypatch):
    monkeypatch.setattr(kernel_ridge, "MIN_INDUCING_POINTS", 512)


def test_out_of_fold_predictions_match_refitting_without_group(monkeypatch):
    monkeypatch.setattr(kernel_ridge, "RIDGE_ALPHAS", (0.2,))
    features, targets = make_blobs(60)
    rng = np.random.default_rng(1)
    groups = rng.integers(0, 25, 60)
    sample_weights = rng.uniform(0.5, 2, 60)
    model = fit_kernel_ridge(features, targets, sample_weights, groups)
    points = model.kernel.transform(features)
    for group in set(groups):
        is_held_out = groups == group
        reference = sklearn.kernel_ridge.KernelRidge(alpha=0.2, kernel="rbf", gamma=kernel_ridge.RBF_GAMMA)
        reference.fit(points[~is_held_out], targets[~is_held_out] - model.intercept, sample_weights[~is_held_out])
        expected = reference.predict(points[is_held_out]) + model.intercept
        np.testing.assert_allclose(model.out_of_fold_predictions[is_held_out], expected, atol=1e-4)


@pytest.mark.usefixtures("small_nystrom_limit")
def test_nystrom_estimate_matches_test_accuracy():
    features, targets = make_blobs(4200, std=1.5)
    model = fit_kernel_ridge(features[:3200], targets[:3200], np.ones(3200), np.arange(3200))
    test_accuracy = compute_accuracy(model.predict(features[3200:]), targets[3200:])
    assert len(model.coefficients) < 3200
    assert test_accuracy > 0.8
    assert compute_accuracy(model.out_of_fold_predictions, targets[:3200]) == pytest.approx(test_accuracy, abs=0.03)


def test_nystrom_does_not_leak_between_duplicates():
    noise, targets = make_blobs(1600, class_count=2, std=100)
    groups = np.tile(np.arange(1600), 2)
    model = fit_kernel_ridge(np.tile(noise, (2, 1)), np.tile(targets, (2, 1)), np.ones(3200), groups)
    assert compute_accuracy(model.out_of_fold_predictions[:1600], targets) < 0.55
