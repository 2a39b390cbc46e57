"""A captioner's metrics: BLEU for its captions, and recall for retrieval between images and sentences."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from striate.evaluation.bootstrap import GroupBootstrap
from striate.evaluation.metrics import NO_METRIC_HEADLINE, Metrics, MetricsSummary
from striate.logging import format_count
from striate.serialization import json_field
from striate.tasks.captioning.vocabulary import tokenize_sentence

MAX_NGRAM_ORDER = 4
RECALL_CUTOFFS = (1, 5, 10)
MAX_BASELINE_IMAGES = 1000


@dataclass(frozen=True, kw_only=True)
class CaptionMetrics(Metrics):
    """The metrics of a captioner, each from 0 to 1, or None if it could not be estimated.

    Attributes:
        bleu4: Corpus BLEU with n-grams of up to 4 words; likewise `bleu1` to `bleu3`.
        distinct: The number of different captions, as a fraction of the images.
        image_to_text_r1: The fraction of images whose best sentence ranks first; likewise within the first 5 and 10.
        text_to_image_r1: The fraction of sentences whose image ranks first; likewise within the first 5 and 10.
        ranked_among: The number of images in one ranking. Recall falls as it grows.
    """

    leads: str = json_field("leads", default="bleu4")
    bleu1: float | None = json_field("bleu1", default=None)
    bleu2: float | None = json_field("bleu2", default=None)
    bleu3: float | None = json_field("bleu3", default=None)
    bleu4: float | None = json_field("bleu4", default=None)
    distinct: float | None = json_field("distinct", default=None, omit_none=True)
    image_to_text_r1: float | None = json_field("image_to_text_r1", default=None, omit_none=True)
    image_to_text_r5: float | None = json_field("image_to_text_r5", default=None, omit_none=True)
    image_to_text_r10: float | None = json_field("image_to_text_r10", default=None, omit_none=True)
    text_to_image_r1: float | None = json_field("text_to_image_r1", default=None, omit_none=True)
    text_to_image_r5: float | None = json_field("text_to_image_r5", default=None, omit_none=True)
    text_to_image_r10: float | None = json_field("text_to_image_r10", default=None, omit_none=True)
    ranked_among: int | None = json_field("ranked_among", default=None, omit_none=True)

    def format_recalls(self) -> dict[str, list[str]]:
        """Return the recall at each of `RECALL_CUTOFFS` as a percentage, by direction. It requires `ranked_among`."""
        recalls = {
            "image to text": (self.image_to_text_r1, self.image_to_text_r5, self.image_to_text_r10),
            "text to image": (self.text_to_image_r1, self.text_to_image_r5, self.text_to_image_r10),
        }
        return {direction: [f"{value:.1%}" for value in values] for direction, values in recalls.items()}

    @property
    def baseline_description(self) -> str:
        return "giving its captions to other images"

    def format_value(self, value: float) -> str:
        return f"{value:.3f}"

    def describe_scores(self) -> MetricsSummary:
        if self.bleu4 is None:
            reason = f"{NO_METRIC_HEADLINE}: BLEU requires unseen images with captions."
            return MetricsSummary(NO_METRIC_HEADLINE, [reason])
        headline = f"{self.bleu4:.3f} BLEU-4"
        lines = [
            f"{headline}{self.describe_interval()}, on {self.describe_scored_images()}.",
            f"BLEU-1 to 3 are {self.bleu1:.3f}, {self.bleu2:.3f} and {self.bleu3:.3f}, and {self.distinct:.0%} of the "
            "captions are distinct.",
        ]
        if self.ranked_among:
            cutoffs = " / ".join(map(str, RECALL_CUTOFFS))
            recalls = [f"{' / '.join(values)} from {direction}" for direction, values in self.format_recalls().items()]
            lines.append(f"Recall at {cutoffs} among {format_count(self.ranked_among, 'image')}: {'; '.join(recalls)}.")
        return MetricsSummary(headline, lines)


def compute_caption_metrics(
    captions: Sequence[str], references: Sequence[Sequence[str]], group_ids: np.ndarray
) -> CaptionMetrics:
    """Return unsmoothed corpus BLEU on the words of `tokenize_sentence`, with its interval and its baseline.

    Args:
        captions: One prediction for each of at least one image.
        references: One or more sentences per image.
        group_ids: The group of each image.
    """
    statistics = count_ngrams(captions, references)
    bleu1, bleu2, bleu3, bleu4 = (
        compute_bleu(statistics.sum(axis=0), order) for order in range(1, MAX_NGRAM_ORDER + 1)
    )
    bootstrap = GroupBootstrap.from_group_ids(group_ids)
    resampled_scores = np.array([compute_bleu(sums) for sums in bootstrap.resample_sums(statistics)])
    return CaptionMetrics(
        images=len(captions),
        bleu1=bleu1,
        bleu2=bleu2,
        bleu3=bleu3,
        bleu4=bleu4,
        interval=bootstrap.compute_interval(bleu4, resampled_scores),
        baseline=_compute_mismatched_bleu(captions, references),
        distinct=len(set(captions)) / len(captions),
    )


def count_ngrams(captions: Sequence[str], references: Sequence[Sequence[str]]) -> np.ndarray:
    """Return BLEU's statistics, which add up over images, in shape (images, 2, MAX_NGRAM_ORDER + 1).

    The first row has the reference length, then the matching n-grams of each order. The second has the caption's
    length, then all of its n-grams.
    """
    from sacrebleu.metrics import BLEU

    def normalize_sentence(sentence: str) -> str:
        return " ".join(tokenize_sentence(sentence))

    scorer = BLEU(tokenize="none", max_ngram_order=MAX_NGRAM_ORDER, effective_order=True, force=True)
    scores = (
        scorer.sentence_score(normalize_sentence(caption), list(map(normalize_sentence, sentences)))
        for caption, sentences in zip(captions, references, strict=True)
    )
    return np.array([[[score.ref_len, *score.counts], [score.sys_len, *score.totals]] for score in scores])


def compute_bleu(statistics: np.ndarray, max_order: int = MAX_NGRAM_ORDER) -> float:
    """Return unsmoothed BLEU, from 0 to 1, from the sum of `count_ngrams` over images."""
    from sacrebleu.metrics import BLEU

    (reference_length, *match_counts), (length, *ngram_counts) = statistics.astype(int).tolist()
    score = BLEU.compute_bleu(match_counts, ngram_counts, length, reference_length, "none", max_ngram_order=max_order)
    return min(1.0, score.score / 100)


def _compute_mismatched_bleu(captions: Sequence[str], references: Sequence[Sequence[str]]) -> float | None:
    """Return the BLEU-4 of each caption against another image's references, or None if no two references differ."""
    indices = np.random.default_rng(0).permutation(len(captions))[:MAX_BASELINE_IMAGES].tolist()
    other_references = [references[index] for index in indices[-1:] + indices[:-1]]
    if len(set(map(frozenset, other_references))) == 1:
        return None
    return compute_bleu(count_ngrams([captions[index] for index in indices], other_references).sum(axis=0))


def compute_retrieval_ranks(scores: np.ndarray, image_indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return zero-based ranks for retrieval in both directions. A tie counts against the correct match.

    Args:
        scores: Shape (images, sentences).
        image_indices: The image that each sentence describes.

    Returns:
        For each image, the number of other images' sentences that score at least as high as its best one; and for each
        sentence, the number of other images that score at least as high as its own.
    """
    is_match = image_indices == np.arange(len(scores))[:, None]
    best_match_scores = np.where(is_match, scores, -np.inf).max(axis=1, keepdims=True)
    sentence_match_scores = scores[image_indices, np.arange(len(image_indices))]
    image_to_text_ranks = ((scores >= best_match_scores) & ~is_match).sum(axis=1)
    text_to_image_ranks = ((scores >= sentence_match_scores) & ~is_match).sum(axis=0)
    return image_to_text_ranks, text_to_image_ranks


def compute_recalls(ranks: np.ndarray) -> list[float]:
    """Return the fraction of zero-based `ranks` that is within each of `RECALL_CUTOFFS`."""
    return [float((ranks < cutoff).mean()) for cutoff in RECALL_CUTOFFS]
