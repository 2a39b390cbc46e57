"""The interval and the baseline of a multi-label classifier's mAP.

Shapes: N images, K classes. `targets` is a boolean (N, K) matrix with at least one true entry.
"""

import numpy as np

from striate.evaluation.bootstrap import GroupBootstrap, average_over_classes


def compute_map_interval(
    mean_average_precision: float,
    targets: np.ndarray,
    probabilities: np.ndarray,
    weights: np.ndarray,
    group_ids: np.ndarray,
) -> list[float]:
    """Return the 95% interval of the mAP of (N, K) `probabilities`. `weights` and `group_ids` have shape (N,)."""
    bootstrap = GroupBootstrap.from_group_ids(group_ids, weights)
    image_indices = np.arange(len(targets))
    class_precisions = []
    for class_index in np.flatnonzero(targets.any(axis=0)):
        positives = weights * targets[:, class_index]
        class_precisions.append(
            bootstrap.resample_average_precision(
                probabilities[:, class_index], positives, weights - positives, image_indices, positives
            )
        )
    # The bootstrap is too narrow with few positives, and a binomial interval on their number is not (Boyd, 2013).
    positive_count = float(weights @ targets.sum(axis=1))
    resampled_values = average_over_classes(np.transpose(class_precisions))
    return bootstrap.compute_interval(mean_average_precision, resampled_values, positive_count)


def compute_random_map(targets: np.ndarray, weights: np.ndarray) -> float | None:
    """Return the expected mAP of random scores, or None if every ranking is perfect.

    With few images it is well above the fraction of positives (Bestgen, 2015).
    """
    has_positives = targets.any(axis=0)
    image_count = round(weights.sum())
    if image_count < 2 or targets[:, has_positives].all():
        return None
    positive_counts = np.einsum("n,nk->k", weights, targets)[has_positives]
    mean_reciprocal_rank = np.mean(1 / np.arange(1, image_count + 1))
    precisions = (positive_counts - 1 + mean_reciprocal_rank * (image_count - positive_counts)) / (image_count - 1)
    return float(precisions.mean())
