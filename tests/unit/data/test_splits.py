from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from striate.data.splits import assign_folds, make_holdout_mask

STRATA_AND_GROUPS = st.lists(st.tuples(st.integers(0, 4), st.integers(0, 25)), min_size=1, max_size=120)
FOLD_COUNTS = st.integers(2, 8)
SEEDS = st.integers(0, 5)


@given(st.lists(st.integers(0, 4), min_size=1, max_size=200), FOLD_COUNTS)
def test_folds_are_stratified(strata, fold_count):
    counts = Counter(zip(strata, assign_folds(strata, np.arange(len(strata)), fold_count)))
    for stratum in set(strata):
        assert np.ptp([counts[stratum, fold] for fold in range(fold_count)]) <= 1


@given(STRATA_AND_GROUPS, FOLD_COUNTS, SEEDS)
def test_each_group_lies_in_one_fold(rows, fold_count, seed):
    strata, groups = zip(*rows)
    folds = assign_folds(strata, np.array(groups), fold_count, seed)
    assert len(set(zip(groups, folds.tolist()))) == len(set(groups))


@given(STRATA_AND_GROUPS, FOLD_COUNTS, SEEDS)
def test_holdout_keeps_groups_whole(rows, fold_count, seed):
    strata, groups = zip(*rows)
    is_held_out = make_holdout_mask(strata, np.array(groups), 1 / fold_count, seed)
    assert len(set(zip(groups, is_held_out.tolist()))) == len(set(groups))


@given(STRATA_AND_GROUPS, FOLD_COUNTS, SEEDS)
def test_holdout_leaves_every_stratum_a_training_sample(rows, fold_count, seed):
    strata, groups = zip(*rows)
    is_held_out = make_holdout_mask(strata, np.array(groups), 1 / fold_count, seed)
    assert set(np.array(strata)[~is_held_out].tolist()) == set(strata)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("stratum_count", [1, 4])
def test_holdout_size_is_not_set_by_one_large_group(stratum_count, seed):
    groups = np.repeat(np.arange(41), [600] + [10] * 40)
    is_held_out = make_holdout_mask((groups % stratum_count).tolist(), groups, 0.15, seed)
    assert is_held_out.mean() == pytest.approx(0.15, abs=0.015)
    assert len(set(groups[is_held_out] % stratum_count)) == stratum_count


def test_holdout_is_the_smallest_group_if_all_are_too_large():
    groups = np.repeat(np.arange(3), [600, 250, 400])
    assert set(groups[make_holdout_mask([""] * len(groups), groups, 0.15)]) == {1}


@given(st.lists(st.integers(0, 4), min_size=1, max_size=200), SEEDS)
def test_holdout_of_ungrouped_samples_is_the_first_fold(strata, seed):
    groups = np.arange(len(strata))
    is_only_sample = np.bincount(strata)[strata] == 1
    expected = (assign_folds(strata, groups, 7, seed) == 0) & ~is_only_sample
    np.testing.assert_array_equal(make_holdout_mask(strata, groups, 0.15, seed), expected)
