"""Index selection for the estimators: stratified samples, weights and limits for copies, and groups by size."""

import numpy as np


def sample_balanced_indices(strata: np.ndarray, count: int, copy_ids: np.ndarray | None = None) -> np.ndarray:
    """Return up to `count` sorted indices, drawn evenly from the strata, so that small strata are taken whole.

    Args:
        strata: Shape (N,), the stratum of each row.
        count: The sample size. The sample is random, with a fixed seed.
        copy_ids: Shape (N,). Within a stratum, every distinct image is then drawn before a second copy of any.
    """
    order = np.random.default_rng(0).permutation(len(strata))
    if copy_ids is not None:
        order = order[np.argsort(_rank_among_equals(copy_ids[order]), kind="stable")]
    order = order[np.argsort(strata[order], kind="stable")]
    return np.sort(order[np.argsort(_rank_among_equals(strata[order]), kind="stable")[:count]])


def compute_copy_weights(copy_ids: np.ndarray) -> np.ndarray:
    """Return (N,) weights that sum to 1 over each set of rows with equal `copy_ids`."""
    _, inverse, counts = np.unique(copy_ids, return_inverse=True, return_counts=True)
    return 1 / counts[inverse]


def limit_copies(copy_ids: np.ndarray, max_count: int) -> np.ndarray:
    """Return the sorted indices of up to `max_count` rows, drawn with a fixed seed, for each value of `copy_ids`."""
    order = np.random.default_rng(0).permutation(len(copy_ids))
    return np.sort(order[_rank_among_equals(copy_ids[order]) < max_count])


def batch_groups_by_size(groups: np.ndarray) -> list[np.ndarray]:
    """Return one (group count, group size) matrix per distinct size, with the indices of one group in each row."""
    _, group_indices, group_sizes = np.unique(groups, return_inverse=True, return_counts=True)
    order = np.argsort(group_indices, kind="stable")
    ordered_sizes = group_sizes[group_indices[order]]
    return [order[ordered_sizes == size].reshape(-1, size) for size in np.unique(group_sizes)]


def _rank_among_equals(values: np.ndarray) -> np.ndarray:
    """Return how many earlier elements equal each element."""
    order = np.argsort(values, kind="stable")
    ranks = np.empty(len(values), int)
    ranks[order] = np.arange(len(values)) - np.searchsorted(values[order], values[order])
    return ranks
