import numpy as np
import pytest
import scipy.linalg
import scipy.spatial

from striate.tasks.generation import metrics
from striate.tasks.generation.metrics import compute_copy_fraction, compute_frechet_distance, find_nearest_images


def test_frechet_distance_matches_the_matrix_square_root_formula():
    rng = np.random.default_rng(0)
    real = rng.normal(0, 1, (50, 6))
    other = rng.normal(0.4, 2, (50, 6))
    real_covariance = np.cov(real.T)
    other_covariance = np.cov(other.T)
    root = scipy.linalg.sqrtm(real_covariance @ other_covariance).real
    expected = ((real.mean(0) - other.mean(0)) ** 2).sum() + np.trace(real_covariance + other_covariance - 2 * root)
    assert compute_frechet_distance(real, other) == pytest.approx(expected / np.trace(real_covariance))


def test_nearest_images_match_scipy_across_chunks(monkeypatch):
    monkeypatch.setattr(metrics, "NEAREST_NEIGHBOR_CHUNK_SIZE", 4)
    images = np.random.default_rng(0).integers(0, 256, (20, 4, 4, 3), np.uint8)
    expected = scipy.spatial.distance.cdist(images[10:].reshape(10, -1), images[:10].reshape(10, -1))
    distances, indices = find_nearest_images(images[10:], images, 10)
    np.testing.assert_allclose(distances, expected.min(axis=1), rtol=1e-4)
    np.testing.assert_array_equal(indices, expected.argmin(axis=1))


def test_copy_is_within_a_third_of_the_median_unseen_distance():
    assert compute_copy_fraction(np.array([0, 2.9, 3.1, 9]), np.array([1, 9, 100])) == 0.5
