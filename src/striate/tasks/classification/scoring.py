"""Metrics from held-out predictions.

Shapes: N images, K classes. `targets` and `is_predicted` are boolean (N, K) matrices.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from striate.data.dataset import Sample
from striate.estimators.sampling import compute_copy_weights
from striate.evaluation.auroc import compute_auroc
from striate.evaluation.calibration import ReliabilityCurve, compute_balanced_weights, compute_reliability_curve
from striate.evaluation.intervals import compute_wilson_interval
from striate.evaluation.ranking import compute_average_precision
from striate.tasks.classification.metrics import (
    ACCURACY,
    BALANCED_ACCURACY,
    MEAN_AVERAGE_PRECISION,
    ClassificationMetrics,
    ClassMetrics,
)
from striate.tasks.classification.multilabel import compute_map_interval, compute_random_map

# The ratio of the largest class to the smallest from which balanced accuracy is the primary metric.
MIN_IMBALANCE_RATIO = 2.0


@dataclass(frozen=True, kw_only=True)
class HeldOutPredictions:
    """Predictions, with their targets, for images that the predicting model was not fitted on."""

    classes: Sequence[str]
    is_multilabel: bool
    samples: Sequence[Sample]
    targets: np.ndarray
    probabilities: np.ndarray
    is_predicted: np.ndarray
    group_ids: np.ndarray
    copy_ids: np.ndarray

    @cached_property
    def weights(self) -> np.ndarray:
        """Each image's weight in the metrics. An image and its copies sum to 1."""
        return compute_copy_weights(self.copy_ids)

    @property
    def is_one_class(self) -> bool:
        return len(self.classes) == 1 and not self.is_multilabel

    @property
    def is_correct(self) -> np.ndarray:
        """For each image, whether the predicted classes are exactly its labels."""
        return (self.targets == self.is_predicted).all(axis=1)

    def count_per_class(self, mask: np.ndarray) -> np.ndarray:
        """Return the (K,) weighted numbers of true entries in an (N, K) `mask`."""
        return np.einsum("n,nk->k", self.weights, mask)

    def select(self, mask: np.ndarray) -> HeldOutPredictions:
        """Return the images for which the (N,) `mask` is true."""
        return replace(
            self,
            samples=[self.samples[index] for index in np.flatnonzero(mask).tolist()],
            targets=self.targets[mask],
            probabilities=self.probabilities[mask],
            is_predicted=self.is_predicted[mask],
            group_ids=self.group_ids[mask],
            copy_ids=self.copy_ids[mask],
        )

    def compute_reliability(self) -> ReliabilityCurve:
        """Return the reliability of the predicted class's probability, or if multi-label of every probability."""
        if self.is_multilabel:
            weights = self.weights.repeat(len(self.classes))
            return compute_reliability_curve(self.probabilities.ravel(), self.targets.ravel(), weights)
        return compute_reliability_curve(self.probabilities[self.is_predicted], self.is_correct, self.weights)

    def compute_label_error_scores(self) -> np.ndarray:
        """Return how strongly the model rejects each image's label, from -1 to 1."""
        if self.is_multilabel:
            return 2 * np.abs(self.probabilities - self.targets).max(axis=1) - 1
        return np.where(self.targets, 0, self.probabilities).max(axis=1) - self.probabilities[self.targets]

    def format_classes(self, class_mask: np.ndarray) -> str:
        """Return the names of the classes in a (K,) mask, as one label."""
        return join_labels(self.classes[index] for index in np.flatnonzero(class_mask).tolist())


def encode_targets(samples: Sequence[Sample], classes: Sequence[str]) -> np.ndarray:
    """Return the (N, K) mask of the samples' labels. A label that is not in `classes` is ignored."""
    class_indices = {name: index for index, name in enumerate(classes)}
    pairs = [
        (sample_index, class_indices[label])
        for sample_index, sample in enumerate(samples)
        for label in sample.labels
        if label in class_indices
    ]
    rows, columns = np.array(pairs, int).reshape(-1, 2).T
    targets = np.zeros((len(samples), len(classes)), bool)
    targets[rows, columns] = True
    return targets


def compute_metrics(predictions: HeldOutPredictions) -> ClassificationMetrics:
    """Return the metrics that depend on `predictions` alone. Unless multi-label, each image must have one target."""
    metrics = ClassificationMetrics(
        images=len(predictions.samples),
        leads=MEAN_AVERAGE_PRECISION if predictions.is_multilabel else ACCURACY,
        one_class=predictions.is_one_class,
    )
    if predictions.is_one_class or not predictions.targets.any():
        return metrics
    per_class = _compute_class_metrics(predictions)
    aurocs = [row.auroc for row in per_class.values() if row.auroc is not None]
    metrics = replace(
        metrics,
        per_class=per_class,
        f1=float(np.mean([row.f1 or 0.0 for row in per_class.values()])),
        auroc=float(np.mean(aurocs)) if aurocs else None,
    )
    if predictions.is_multilabel:
        return _add_multilabel_metrics(metrics, predictions)
    return _add_single_label_metrics(metrics, predictions)


def compute_unfamiliar_fraction(
    ood_scores: np.ndarray, ood_threshold: float | None, copy_ids: np.ndarray
) -> float | None:
    """Return the fraction of the measured (finite) scores above the threshold, or None without either."""
    is_measured = np.isfinite(ood_scores)
    if not ood_threshold or not is_measured.any():
        return None
    weights = compute_copy_weights(copy_ids[is_measured])
    return float(np.average(ood_scores[is_measured] > ood_threshold, weights=weights))


def join_labels(labels: Iterable[str]) -> str:
    """Return an image's labels as one text."""
    return " + ".join(labels) or "nothing"


def _compute_class_metrics(predictions: HeldOutPredictions) -> dict[str, ClassMetrics]:
    targets = predictions.targets
    image_counts = targets.sum(axis=0).tolist()
    positives = predictions.count_per_class(targets).tolist()
    true_positives = predictions.count_per_class(targets & predictions.is_predicted).tolist()
    predicted_positives = predictions.count_per_class(predictions.is_predicted).tolist()
    per_class = {}
    for index in np.flatnonzero(image_counts).tolist():
        row = ClassMetrics(
            images=image_counts[index],
            recall=true_positives[index] / positives[index],
            precision=true_positives[index] / predicted_positives[index] if predicted_positives[index] else None,
            f1=2 * true_positives[index] / (positives[index] + predicted_positives[index]),
            auroc=compute_auroc(targets[:, index], predictions.probabilities[:, index], predictions.weights),
        )
        if predictions.is_multilabel:
            row = replace(
                row,
                average_precision=compute_average_precision(
                    targets[:, index], predictions.probabilities[:, index], predictions.weights
                ),
            )
        per_class[predictions.classes[index]] = row
    return per_class


def _add_single_label_metrics(metrics: ClassificationMetrics, predictions: HeldOutPredictions) -> ClassificationMetrics:
    is_correct = predictions.is_correct
    weights = predictions.weights
    balanced_weights = compute_balanced_weights(predictions.targets, weights)
    # Rounding keeps a sum of fractional weights from deciding a tie with the imbalance ratio.
    class_sizes = [round(size, 6) for size in predictions.count_per_class(predictions.targets).tolist() if size]
    is_imbalanced = max(class_sizes) >= MIN_IMBALANCE_RATIO * min(class_sizes)
    interval_weights = balanced_weights if is_imbalanced else weights
    majority_baseline = max(class_sizes) / sum(class_sizes)
    baseline = 1 / len(class_sizes) if is_imbalanced else majority_baseline
    target_probabilities = predictions.probabilities[predictions.targets]
    target_ranks = (predictions.probabilities > target_probabilities[:, None]).sum(axis=1)
    return replace(
        metrics,
        leads=BALANCED_ACCURACY if is_imbalanced else ACCURACY,
        accuracy=float(np.average(is_correct, weights=weights)),
        balanced_accuracy=float(np.average(is_correct, weights=balanced_weights)),
        top5=float(np.average(target_ranks < 5, weights=weights)),
        interval=list(compute_wilson_interval(is_correct, interval_weights, predictions.group_ids)),
        # On the images of one class, nothing can beat a constant prediction.
        baseline=baseline if len(class_sizes) > 1 else None,
        majority_baseline=majority_baseline,
        calibration_error=predictions.compute_reliability().calibration_error,
    )


def _add_multilabel_metrics(metrics: ClassificationMetrics, predictions: HeldOutPredictions) -> ClassificationMetrics:
    targets = predictions.targets
    is_predicted = predictions.is_predicted
    weights = predictions.weights
    mean_precision = float(np.mean([row.average_precision or 0.0 for row in metrics.per_class.values()]))
    positives = predictions.count_per_class(targets)
    true_positive_count = predictions.count_per_class(targets & is_predicted).sum()
    return replace(
        metrics,
        map=mean_precision,
        interval=compute_map_interval(
            mean_precision, targets, predictions.probabilities, weights, predictions.group_ids
        ),
        baseline=compute_random_map(targets, weights),
        micro_f1=float(2 * true_positive_count / (positives.sum() + predictions.count_per_class(is_predicted).sum())),
        chance_map=float(positives[positives > 0].mean() / weights.sum()),
    )
