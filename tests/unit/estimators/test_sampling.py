import numpy as np

from striate.estimators.sampling import (
    batch_groups_by_size,
    compute_copy_weights,
    limit_copies,
    sample_balanced_indices,
)


def test_small_strata_are_sampled_whole():
    strata = np.repeat([0, 1, 2], [100, 3, 100])
    assert np.bincount(strata[sample_balanced_indices(strata, 23)]).tolist() == [10, 3, 10]


def test_groups_are_batched_by_size():
    batches = batch_groups_by_size(np.array([7, 3, 7, 9, 3]))
    assert [batch.tolist() for batch in batches] == [[[3]], [[1, 4], [0, 2]]]


def test_distinct_images_are_sampled_before_copies():
    copy_ids = np.array([0] * 50 + [50, 51, 52])
    assert copy_ids[sample_balanced_indices(np.zeros(53, int), 4, copy_ids)].tolist() == [0, 50, 51, 52]


def test_copy_weights_sum_to_one_per_image():
    assert compute_copy_weights(np.array([7, 2, 7, 7, 7])).tolist() == [0.25, 1, 0.25, 0.25, 0.25]


def test_limit_copies_keeps_small_sets_whole():
    copy_ids = np.array([7, 2, 7, 7, 7, 3, 3])
    assert sorted(copy_ids[limit_copies(copy_ids, 2)]) == [2, 3, 3, 7, 7]
