"""Precision-recall counts and average precision. In NumPy, since importing scikit-learn takes a second."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class ThresholdCounts:
    """Parallel arrays with one entry per distinct score, from the highest down.

    Attributes:
        thresholds: The scores.
        true_positives: The number of positives that score at least the threshold.
        predicted_positives: The number of all items that do.
    """

    thresholds: np.ndarray
    true_positives: np.ndarray
    predicted_positives: np.ndarray


def count_at_thresholds(
    is_positive: np.ndarray, scores: np.ndarray, weights: np.ndarray | None = None
) -> ThresholdCounts:
    """Return the counts behind a precision-recall curve. All arguments have shape (N,), with N at least 1."""
    weights = np.ones(len(scores), int) if weights is None else weights
    order = np.argsort(-scores, kind="stable")
    sorted_scores = scores[order]
    last_of_ties = np.flatnonzero(np.concatenate([np.diff(sorted_scores) != 0, [True]]))
    true_positives = (weights * is_positive)[order].cumsum()
    return ThresholdCounts(
        sorted_scores[last_of_ties], true_positives[last_of_ties], weights[order].cumsum()[last_of_ties]
    )


def compute_average_precision(is_positive: np.ndarray, scores: np.ndarray, weights: np.ndarray | None = None) -> float:
    """Return the uninterpolated average precision, as scikit-learn defines it. There must be a positive."""
    counts = count_at_thresholds(is_positive, scores, weights)
    precisions = counts.true_positives / counts.predicted_positives
    return float(np.diff(counts.true_positives, prepend=0) @ precisions / counts.true_positives[-1])
