import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from striate.tasks.captioning import alignment
from striate.tasks.captioning.alignment import assign_words_to_regions, compute_pair_scores


@given(st.integers(0, 1000))
def test_viterbi_matches_exhaustive_search(seed):
    similarities = np.random.default_rng(seed).random((4, 3))

    def compute_total(region_indices):
        return similarities[range(4), region_indices].sum() + 0.3 * (np.diff(region_indices) == 0).sum()

    expected = max(compute_total(list(region_indices)) for region_indices in np.ndindex(3, 3, 3, 3))
    assert compute_total(assign_words_to_regions(similarities[None], 0.3)[0]) == pytest.approx(expected)


@pytest.mark.parametrize("max_pairs", [1, 2**20])
def test_pair_score_is_the_mean_of_each_words_best_region(max_pairs, monkeypatch):
    monkeypatch.setattr(alignment, "MAX_IMAGE_WORD_PAIRS_PER_BLOCK", max_pairs)
    rng = np.random.default_rng(0)
    regions = rng.normal(size=(3, 5, 8))
    words = rng.normal(size=(3, 4, 8))
    words[0, 2:] = 0
    words[1] = 0
    expected = [
        [(image @ words[0, :2].T).max(axis=0).mean(), 0, (image @ words[2].T).max(axis=0).mean()] for image in regions
    ]
    np.testing.assert_allclose(compute_pair_scores(regions, words), expected, rtol=1e-5)


def test_sentences_without_words_score_zero():
    assert compute_pair_scores(np.ones((2, 5, 8)), np.zeros((1, 1, 8))).tolist() == [[0], [0]]
