from dataclasses import replace

import numpy as np
import pytest

import striate
from tests.support.scenes import make_scene


@pytest.fixture(scope="module")
def captions(format2_directory):
    """Two results with different words."""
    predictor = striate.load(format2_directory / "models/caption-grid").create_predictor()
    results = [predictor.predict_comparable(predictor.load_input(make_scene(seed)[0])) for seed in range(8)]
    return results[0], next(result for result in results if (result.word_indices != results[0].word_indices).any())


def test_other_words_agree_if_the_features_explain_them(captions):
    reference, other = captions
    comparison = replace(other, region_embeddings=reference.region_embeddings).compare(reference)
    assert comparison.agreement == pytest.approx(1, abs=1e-5)


def test_other_words_for_equal_features_disagree(captions):
    reference, other = captions
    assert replace(reference, word_indices=other.word_indices).compare(reference).agreement == 0


def test_equal_words_for_unrelated_features_disagree(captions):
    reference, _ = captions
    unrelated_embeddings = np.roll(reference.region_embeddings, 1, axis=1)
    assert replace(reference, region_embeddings=unrelated_embeddings).compare(reference).agreement < 0.3
