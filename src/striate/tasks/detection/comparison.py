"""Comparing two forms of one detector. NMS and thresholds make an elementwise comparison of their outputs fail."""

from dataclasses import dataclass

import numpy as np

from striate.inference.backend import Outputs
from striate.inference.comparison import Comparison
from striate.structures.boxes import match_boxes
from striate.tasks.detection.candidates import MATCH_IOU_THRESHOLD, Candidates
from striate.tasks.detection.config import MIN_CANDIDATE_SCORE, MIN_MASK_CANDIDATE_SCORE

# Where no candidate reaches the threshold, this many of the best are compared.
FALLBACK_CANDIDATE_COUNT = 3
# Low-scoring boxes cover much of an image, so a box alone would match by chance. Its score must be similar too.
MAX_SCORE_RATIO = 2
MAX_MEAN_MASK_DIFFERENCE = 0.2
# Quantization can move a score within this factor of the graph's minimum below it, which removes the candidate.
MIN_SCORE_MARGIN = 1.25

# For a traced head: how many of the best candidates are compared, and the fraction of those that must match.
TRACED_CANDIDATE_COUNT = 20
MIN_MATCHING_FRACTION = 1 / 3
MIN_UNTIED_COUNT = 5
TIED_SCORE_TOLERANCE = 1e-5


@dataclass(frozen=True)
class DetectionComparable:
    """All candidates of one image, for verifying an export.

    Each side's objects are searched for among all candidates of the other side, so a score that crosses the threshold
    counts toward `confidence_gap` but is no disagreement.
    """

    candidates: Candidates
    score_threshold: float

    def compare(self, reference: DetectionComparable) -> Comparison | None:
        gaps = np.concatenate([self._measure_gaps(reference.candidates), reference._measure_gaps(self.candidates)])
        if not len(gaps):
            return None
        matched_gaps = gaps[~np.isnan(gaps)]
        return Comparison(len(matched_gaps) / len(gaps), float(matched_gaps.mean()) if len(matched_gaps) else 0.0)

    def _measure_gaps(self, others: Candidates) -> np.ndarray:
        """Return the score difference between each of the best candidates and its match, or NaN if it has none."""
        object_count = np.count_nonzero(self.candidates.scores >= self.score_threshold)
        best = self.candidates.select(slice(object_count or FALLBACK_CANDIDATE_COUNT))
        has_similar_score = np.abs(np.log(_divide_scores(best, others))) <= np.log(MAX_SCORE_RATIO)
        matches = match_boxes(best.compute_same_class_iou(others) * has_similar_score, MATCH_IOU_THRESHOLD)
        min_score = MIN_CANDIDATE_SCORE if best.masks is None else MIN_MASK_CANDIDATE_SCORE
        gaps = []
        for index, match in enumerate(matches):
            if match >= 0 and _measure_mask_difference(best, index, others, match) <= MAX_MEAN_MASK_DIFFERENCE:
                gaps.append(abs(best.scores[index] - others.scores[match]))
            elif match >= 0 or best.scores[index] > MIN_SCORE_MARGIN * min_score:
                gaps.append(np.nan)
        return np.array(gaps, float)


def compare_traced_outputs(expected_outputs: Outputs, actual_outputs: Outputs) -> dict[str, float]:
    """Return the relative error of each output of a traced float32 head, as `verify_outputs` takes it.

    Scores tie on a uniform background, and where RoI pooling rounds two proposals to the same cells. torch and ONNX
    Runtime then keep different boxes in NMS, which also changes the boxes that those suppress. So each of the best
    candidates is compared with its closest counterpart, and only a part of them must match.
    """
    expected = Candidates.from_outputs(expected_outputs).select(slice(TRACED_CANDIDATE_COUNT))
    actual = Candidates.from_outputs(actual_outputs)
    errors = dict.fromkeys(expected_outputs, 0.0)
    if not len(expected) or not len(actual):
        best_score = max(expected.scores.max(initial=0), actual.scores.max(initial=0))
        return errors | {"scores": float(best_score > MIN_SCORE_MARGIN * MIN_MASK_CANDIDATE_SCORE)}

    score_errors = np.abs(_divide_scores(expected, actual) - 1)
    box_errors = 1 - expected.compute_same_class_iou(actual)
    has_equal_score = score_errors < TIED_SCORE_TOLERANCE
    pair_errors = np.where(has_equal_score, 0, np.maximum(score_errors, box_errors))
    errors["scores"] = float(np.quantile(pair_errors.min(axis=1), MIN_MATCHING_FRACTION, method="lower"))

    # A tie may be hidden, because NMS has removed the other box. That is unlikely to affect all of several boxes.
    untied_indices = np.flatnonzero(has_equal_score.sum(axis=1) <= 1)
    if len(untied_indices) >= MIN_UNTIED_COUNT:
        matches = zip(untied_indices.tolist(), box_errors[untied_indices].argmin(axis=1).tolist())
        errors["boxes"] = float(box_errors[untied_indices].min())
        if expected.masks is not None:
            differences = [_measure_mask_difference(expected, index, actual, match) for index, match in matches]
            errors["masks"] = float(np.quantile(differences, MIN_MATCHING_FRACTION, method="lower"))
    return errors


def _divide_scores(candidates: Candidates, others: Candidates) -> np.ndarray:
    """Return the ratio of the scores of every pair. An empty mask gives a score of 0, which the offset allows for."""
    return (candidates.scores[:, None] + 1e-6) / (others.scores + 1e-6)


def _measure_mask_difference(candidates: Candidates, index: int, others: Candidates, other_index: int) -> float:
    if candidates.masks is None or others.masks is None:
        return 0.0
    return float(np.abs(candidates.masks[index].astype(int) - others.masks[other_index]).mean() / 255)
