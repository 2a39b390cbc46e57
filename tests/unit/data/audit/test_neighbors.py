import numpy as np
import pytest

from striate.data.audit.neighbors import find_nearest_neighbors
from striate.data.fingerprint import mirror_coefficients


def make_coefficients(count):
    return np.random.default_rng(0).normal(0, 10, (count, 162)).astype(np.float32)


def test_tree_search_finds_planted_pairs():
    coefficients = make_coefficients(6000)
    coefficients[3000:3500] = coefficients[:500] + np.random.default_rng(1).normal(0, 0.1, (500, 162))
    neighbors = find_nearest_neighbors(coefficients, np.full(6000, 5), 4)
    expected = {index: index + 3000 for index in range(500)} | {index + 3000: index for index in range(500)}
    assert dict(zip(neighbors.rows, neighbors.indices[:, 0], strict=True)) == expected
    assert all(len(set(indices)) == 4 for indices in neighbors.indices)


def test_distances_are_to_the_nearer_orientation():
    coefficients = make_coefficients(30)
    orientations = np.stack([coefficients, mirror_coefficients(coefficients)])
    all_distances = np.linalg.norm(orientations[:, None] - coefficients[:, None], axis=-1).min(axis=0)
    neighbors = find_nearest_neighbors(coefficients, np.full(30, np.inf), 5)
    np.testing.assert_allclose(neighbors.distances, np.sort(all_distances)[:, 1:6], rtol=1e-4)


def test_missing_neighbors_have_infinite_distance():
    neighbors = find_nearest_neighbors(make_coefficients(3), np.full(3, np.inf), 4)
    assert np.isinf(neighbors.distances).tolist() == [[False, False, True, True]] * 3


@pytest.mark.parametrize("count", [0, 1])
def test_fewer_than_two_images_have_no_neighbors(count):
    assert len(find_nearest_neighbors(make_coefficients(count), np.ones(count), 4).rows) == 0
