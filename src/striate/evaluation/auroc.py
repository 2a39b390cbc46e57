"""The area under the ROC curve. In NumPy, since importing scikit-learn takes a second."""

import numpy as np


def compute_auroc(is_positive: np.ndarray, scores: np.ndarray, weights: np.ndarray | None = None) -> float | None:
    """Return the probability that a positive scores above a negative, with ties as half, or None without both.

    All arguments have shape (N,).
    """
    if is_positive.all() or not is_positive.any():
        return None
    weights = np.ones(len(scores)) if weights is None else weights
    # Only the positives are sorted, since with many classes they are few.
    order = np.argsort(scores[is_positive])
    positive_scores = scores[is_positive][order]
    cumulative_weights = np.concatenate([[0], weights[is_positive][order].cumsum()])
    negative_scores = scores[~is_positive]
    lower_weights = cumulative_weights[np.searchsorted(positive_scores, negative_scores, side="left")]
    lower_or_tied_weights = cumulative_weights[np.searchsorted(positive_scores, negative_scores, side="right")]
    error_rates = (lower_weights + lower_or_tied_weights) / (2 * cumulative_weights[-1])
    return float(1 - np.average(error_rates, weights=weights[~is_positive]))
