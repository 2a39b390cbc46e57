"""Stratified splits that keep each group on one side."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence

import numpy as np

# A fold whose size is further than this fraction from the expected one is not used as a holdout.
HOLDOUT_SIZE_TOLERANCE = 0.1
MAX_HELD_OUT_STRATUM_FRACTION = 0.5


def assign_folds(strata: Sequence[Hashable], groups: np.ndarray, fold_count: int, seed: int = 0) -> np.ndarray:
    """Assign whole groups to folds, largest group first, balancing the rarest stratum of each.

    A stratum that spans several groups is never confined to one fold.

    Args:
        strata: The stratum, such as the class, of each of N samples.
        groups: Shape (N,). The group id of each sample.
        fold_count: The number of folds.
        seed: Orders the groups of equal size.

    Returns:
        Shape (N,). The fold index of each sample, in [0, fold_count).
    """
    shuffled_groups = _shuffle_groups(groups, seed)
    stratum_sizes = Counter(strata)
    stratum_counts: dict[Hashable, list[int]] = defaultdict(lambda: [0] * fold_count)
    fold_sizes = [0] * fold_count
    folds = np.zeros(len(groups), int)
    for indices in sorted(shuffled_groups, key=len, reverse=True):
        rarest_stratum = min((strata[index] for index in indices), key=stratum_sizes.__getitem__)
        _, _, fold = min(zip(stratum_counts[rarest_stratum], fold_sizes, range(fold_count), strict=True))
        folds[indices] = fold
        fold_sizes[fold] += len(indices)
        for index in indices:
            stratum_counts[strata[index]][fold] += 1
    return folds


def make_holdout_mask(strata: Sequence[Hashable], groups: np.ndarray, fraction: float, seed: int = 0) -> np.ndarray:
    """Select about `fraction` of the samples, in whole groups, leaving every stratum a sample to train on.

    Args:
        strata: The stratum of each of N samples.
        groups: Shape (N,). The group id of each sample.
        fraction: Rounded to 1/k for an integer k of at least 2.
        seed: Orders the groups.

    Returns:
        Shape (N,), boolean. True for the held-out samples.
    """
    fold_count = max(2, round(1 / fraction))
    is_held_out = assign_folds(strata, groups, fold_count, seed) == 0
    training_strata = {strata[index] for index in np.flatnonzero(~is_held_out).tolist()}
    lacks_training_sample = np.array([stratum not in training_strata for stratum in strata], bool)
    is_held_out &= ~np.isin(groups, groups[lacks_training_sample])
    expected_count = len(groups) / fold_count
    is_grouped = len(np.unique(groups)) < len(groups)
    if not is_grouped or abs(is_held_out.sum() - expected_count) <= HOLDOUT_SIZE_TOLERANCE * expected_count:
        return is_held_out
    # A fold is at least as large as its largest group, and the first fold has the largest of all.
    return _select_groups_by_size(strata, _shuffle_groups(groups, seed), 1 / fold_count)


def _shuffle_groups(groups: np.ndarray, seed: int) -> list[list[int]]:
    """Return the sample indices of each group, with the groups in random order."""
    indices_by_group = defaultdict(list)
    for index, group in enumerate(groups.tolist()):
        indices_by_group[group].append(index)
    shuffled_groups = list(indices_by_group.values())
    np.random.default_rng(seed).shuffle(shuffled_groups)
    return shuffled_groups


def _select_groups_by_size(strata: Sequence[Hashable], groups: Sequence[list[int]], fraction: float) -> np.ndarray:
    """Return the mask of whole groups that total about `fraction` of the samples, from every stratum that has some."""
    stratum_sizes = Counter(strata)
    expected_count = fraction * len(strata)
    group_strata = [Counter(strata[index] for index in indices) for indices in groups]
    held_out_counts: Counter[Hashable] = Counter()
    is_held_out = np.zeros(len(strata), bool)

    def is_selectable(group_index: int) -> bool:
        counts = group_strata[group_index]
        leaves_samples = all(held_out_counts[stratum] + counts[stratum] < stratum_sizes[stratum] for stratum in counts)
        return leaves_samples and not is_held_out[groups[group_index][0]]

    def select_group(group_index: int) -> None:
        is_held_out[groups[group_index]] = True
        held_out_counts.update(group_strata[group_index])

    # The first pass gives each stratum its share, and the second makes up for strata whose groups are too large.
    for stratum_fraction in (fraction, MAX_HELD_OUT_STRATUM_FRACTION):
        for group_index, counts in enumerate(group_strata):
            total_count = held_out_counts.total()
            if total_count >= expected_count:
                break
            rarest_stratum = min(counts, key=stratum_sizes.__getitem__)
            stratum_count = held_out_counts[rarest_stratum] + counts[rarest_stratum] / 2
            is_within_share = stratum_count <= stratum_fraction * stratum_sizes[rarest_stratum]
            is_within_size = total_count + counts.total() <= (1 + HOLDOUT_SIZE_TOLERANCE) * expected_count
            if is_within_share and is_within_size and is_selectable(group_index):
                select_group(group_index)

    # Where every group left is too large, the smallest is added if that comes closer, or if there is none yet.
    total_count = held_out_counts.total()
    smallest_index = min(filter(is_selectable, range(len(groups))), key=lambda index: len(groups[index]), default=None)
    if smallest_index is not None and (
        not total_count or total_count + len(groups[smallest_index]) / 2 < expected_count
    ):
        select_group(smallest_index)
    return is_held_out
