"""Decision thresholds from held-out predictions. `probabilities` and boolean `targets` are (images, classes)."""

import math

import numpy as np

from striate.data.splits import assign_folds
from striate.estimators.sampling import compute_copy_weights
from striate.evaluation.ranking import count_at_thresholds

DEFAULT_THRESHOLD = 0.5
THRESHOLD_FOLD_COUNT = 5
OOD_FALSE_POSITIVE_RATE = 0.04
MIN_OOD_SCORES = 3
MIN_OOD_THRESHOLD = 1e-6


def select_f1_thresholds(
    probabilities: np.ndarray, targets: np.ndarray, weights: np.ndarray | None = None
) -> np.ndarray:
    """Return the threshold of each class that maximizes its F1, midway between two observed probabilities."""
    thresholds = np.full(targets.shape[1], DEFAULT_THRESHOLD)
    for class_index in np.flatnonzero(targets.sum(axis=0) >= 2):
        counts = count_at_thresholds(targets[:, class_index], probabilities[:, class_index], weights)
        f1_scores = 2 * counts.true_positives / (counts.predicted_positives + counts.true_positives[-1])
        best_index = f1_scores.argmax()
        levels = np.concatenate([counts.thresholds, [0]])
        thresholds[class_index] = (levels[best_index] + levels[best_index + 1]) / 2
    return thresholds


def predict_with_cross_validated_thresholds(
    probabilities: np.ndarray, targets: np.ndarray, group_ids: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Return each image's predicted classes under thresholds from the other folds, so that F1 is not inflated."""
    folds = assign_folds([0] * len(group_ids), group_ids, THRESHOLD_FOLD_COUNT)
    thresholds = [
        select_f1_thresholds(probabilities[folds != fold], targets[folds != fold], weights[folds != fold])
        for fold in range(THRESHOLD_FOLD_COUNT)
    ]
    return probabilities >= np.stack(thresholds)[folds]


def select_recall_threshold(positive_probabilities: np.ndarray, target_recall: float) -> float:
    """Return the conformal threshold that a new image of a class reaches with probability `target_recall`.

    Args:
        positive_probabilities: Shape (images,). That class's probability for its own held-out images.
    """
    allowed_misses = (1 - target_recall) * (len(positive_probabilities) + 1)
    rank = max(math.floor(allowed_misses + 1e-9) - 1, 0)
    # With too few images for even the lowest probability to give the guarantee, the threshold goes lower still.
    return float(np.sort(positive_probabilities)[rank] * min(1, allowed_misses))


def select_ood_threshold(ood_scores: np.ndarray, copy_ids: np.ndarray | None = None) -> float | None:
    """Return the score that `OOD_FALSE_POSITIVE_RATE` of ordinary images exceed, or None with too few finite scores.

    Images with equal `copy_ids` count as one.
    """
    indices = np.flatnonzero(np.isfinite(ood_scores))
    if len(indices) < MIN_OOD_SCORES:
        return None
    indices = indices[np.argsort(ood_scores[indices])]
    ranks = compute_copy_weights(indices if copy_ids is None else copy_ids[indices]).cumsum()
    position = np.searchsorted(ranks[:-1], (ranks[-1] + 1) * (1 - OOD_FALSE_POSITIVE_RATE))
    return max(float(ood_scores[indices[position]]), MIN_OOD_THRESHOLD)
