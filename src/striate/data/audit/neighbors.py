"""Approximate nearest neighbors among DCT coefficients, invariant to mirroring, without comparing all pairs."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from striate.data.fingerprint import IS_ODD_FREQUENCY

MAX_LEAF_SIZE = 1024
TREE_COUNT = 3
ROWS_PER_CHUNK = 16_384


@dataclass(frozen=True)
class Neighbors:
    """The nearest neighbors of some rows, nearest first.

    Attributes:
        rows: Shape (rows,), ascending.
        indices: Shape (rows, neighbors). Meaningless where the distance is infinite.
        distances: Shape (rows, neighbors), to the neighbor or its mirror image, whichever is nearer. Padded with
            infinity.
    """

    rows: np.ndarray
    indices: np.ndarray
    distances: np.ndarray


def find_nearest_neighbors(coefficients: np.ndarray, radii: np.ndarray, neighbor_count: int) -> Neighbors:
    """Find the nearest neighbors of each row that has at least one within its radius.

    Random projection trees divide the rows into leaves, and only a leaf is searched exhaustively. Duplicates are so
    close that a split seldom separates them, and almost never in every tree.

    Args:
        coefficients: float32 of shape (images, COEFFICIENT_COUNT).
        radii: Shape (images,). Neighbors other than the nearest may lie outside the radius.
        neighbor_count: The number of neighbors per row.
    """
    image_count = len(coefficients)
    if image_count < 2:
        return Neighbors(np.empty(0, int), np.empty((0, neighbor_count), int), np.empty((0, neighbor_count)))
    rng = np.random.default_rng(0)
    mirror_invariant_points = np.where(IS_ODD_FREQUENCY, np.abs(coefficients), coefficients)
    tree_count = TREE_COUNT if image_count > MAX_LEAF_SIZE else 1
    results_by_tree = [
        [
            _search_leaf(coefficients, radii, leaf, neighbor_count)
            for leaf in iterate_leaves(mirror_invariant_points, np.arange(image_count), rng)
        ]
        for _ in range(tree_count)
    ]
    return _merge_trees(results_by_tree, neighbor_count)


def iterate_leaves(points: np.ndarray, members: np.ndarray, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """Yield the leaves of a random projection tree over the rows of `points` whose indices are `members`."""
    if len(members) <= MAX_LEAF_SIZE:
        yield members
        return
    first_pivot, second_pivot = points[rng.choice(members, 2, replace=False)].astype(np.float32)
    chunks = np.array_split(members, len(members) // ROWS_PER_CHUNK + 1)
    projections = [points[chunk].astype(np.float32, copy=False) @ (first_pivot - second_pivot) for chunk in chunks]
    for half in np.array_split(members[np.argsort(np.concatenate(projections))], 2):
        yield from iterate_leaves(points, half, rng)


def _search_leaf(coefficients: np.ndarray, radii: np.ndarray, leaf: np.ndarray, neighbor_count: int) -> Neighbors:
    """Search one leaf exhaustively. The result is neither sorted nor padded."""
    leaf_coefficients = coefficients[leaf]
    even = leaf_coefficients[:, ~IS_ODD_FREQUENCY]
    odd = leaf_coefficients[:, IS_ODD_FREQUENCY]
    even = even - even.mean(axis=0)  # Centering limits cancellation in float32.
    half_squared_norms = ((even**2).sum(axis=1) + (odd**2).sum(axis=1)) / 2
    # Half the squared distance, less the row's own half squared norm, which does not affect the order within a row.
    # Mirroring negates `odd`, so the absolute value selects the nearer orientation.
    scores = half_squared_norms - even @ even.T
    scores -= np.abs(odd @ odd.T)
    np.fill_diagonal(scores, np.inf)
    close_rows = np.flatnonzero(2 * (scores.min(axis=1) + half_squared_norms) <= radii[leaf] ** 2)
    neighbor_count = min(neighbor_count, len(leaf) - 1)
    nearest = np.argpartition(scores[close_rows], neighbor_count - 1, axis=1)[:, :neighbor_count]
    squared_distances = 2 * (scores[close_rows[:, None], nearest] + half_squared_norms[close_rows, None])
    return Neighbors(leaf[close_rows], leaf[nearest], np.sqrt(squared_distances.clip(0)))


def _merge_trees(results_by_tree: list[list[Neighbors]], neighbor_count: int) -> Neighbors:
    rows = np.unique(np.concatenate([result.rows for results in results_by_tree for result in results]))
    shape = (len(rows), len(results_by_tree) * neighbor_count)
    indices = np.full(shape, -1, np.int32)
    distances = np.full(shape, np.inf, np.float32)
    for tree_index, results in enumerate(results_by_tree):
        for result in results:
            start = tree_index * neighbor_count
            block = (np.searchsorted(rows, result.rows), slice(start, start + result.indices.shape[1]))
            indices[block] = result.indices
            distances[block] = result.distances

    # A neighbor that several trees found counts once.
    index_order = np.argsort(indices, axis=1)
    indices = np.take_along_axis(indices, index_order, axis=1)
    distances = np.take_along_axis(distances, index_order, axis=1)
    distances[:, 1:][indices[:, 1:] == indices[:, :-1]] = np.inf

    nearest = np.argsort(distances, axis=1)[:, :neighbor_count]
    return Neighbors(rows, np.take_along_axis(indices, nearest, axis=1), np.take_along_axis(distances, nearest, axis=1))
