import numpy as np
import pytest
from sacrebleu.metrics import BLEU

from striate.tasks.captioning.metrics import (
    CaptionMetrics,
    compute_caption_metrics,
    compute_recalls,
    compute_retrieval_ranks,
)


def test_bleu_matches_the_published_example():
    """Papineni et al.: seven times "the" has a modified unigram precision of 2/7."""
    references = [["The cat is on the mat.", "There is a cat on the mat."]]
    assert compute_caption_metrics(["the " * 7], references, np.arange(1)).bleu1 == pytest.approx(2 / 7)


def test_bleu_accepts_unequal_reference_counts():
    metrics = compute_caption_metrics(["a b c d", "e f g h"], [["x", "A b c d."], ["e f g h"]], np.arange(2))
    assert metrics.bleu4 == pytest.approx(1)


def test_bleu_equals_the_corpus_score_of_sacrebleu():
    rng = np.random.default_rng(0)
    captions, *streams = ([" ".join(rng.choice(list("abc"), rng.integers(2, 12))) for _ in range(30)] for _ in range(3))
    expected = BLEU(tokenize="none", smooth_method="none").corpus_score(captions, streams).score / 100
    assert compute_caption_metrics(captions, list(zip(*streams)), np.arange(30)).bleu4 == pytest.approx(expected)


def test_constant_caption_has_not_learned():
    references = [[f"a photo of a {name}"] for name in ("cat", "dog") * 20]
    metrics = compute_caption_metrics(["a photo of a cat"] * 40, references, np.arange(40))
    assert metrics.summarize().lines[0].startswith("The model has not learned")


def test_ties_count_against_the_correct_match():
    scores = np.array([[0.9, 0.1, 0.5], [0.9, 0.8, 0.7]])
    image_to_text, text_to_image = compute_retrieval_ranks(scores, np.array([0, 0, 1]))
    assert image_to_text.tolist() == [0, 2]
    assert text_to_image.tolist() == [1, 1, 0]


def test_recall_cutoffs_apply_to_zero_based_ranks():
    assert compute_recalls(np.array([0, 1, 5, 10])) == [0.25, 0.5, 0.75]


def test_summary_without_images_claims_no_metric():
    assert CaptionMetrics().summarize().headline == "No metric can be estimated"
