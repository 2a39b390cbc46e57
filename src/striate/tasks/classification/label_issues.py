"""Finding the training images whose labels are probably wrong."""

import re

import numpy as np

from striate.data.dataset import Sample
from striate.tasks.classification.metrics import LabelIssue
from striate.tasks.classification.scoring import HeldOutPredictions, join_labels

MAX_LABEL_ISSUES = 1000
# On easy classes the mean probability is near 1, and would pass over half of the wrong labels.
MAX_CONFIDENCE_THRESHOLD = 0.9
# A root, a home directory, a Windows drive or a URL's scheme.
_ABSOLUTE_PREFIX = re.compile(r"[/\\~]|[A-Za-z]+:[/\\]")


def find_label_issues(predictions: HeldOutPredictions) -> list[LabelIssue]:
    """Return as many images as `estimate_wrong_label_count` gives, the most confident rejection first."""
    if not predictions.samples or len(predictions.classes) == 1:
        return []
    error_scores = predictions.compute_label_error_scores()
    issue_count = min(MAX_LABEL_ISSUES, estimate_wrong_label_count(predictions))
    issues = []
    for index in np.argsort(-error_scores, kind="stable")[:issue_count]:
        probabilities = predictions.probabilities[index]
        if predictions.is_multilabel:
            predicted_label = predictions.format_classes(probabilities > 0.5)
            confidence = (error_scores[index] + 1) / 2
        else:
            predicted_label = predictions.classes[probabilities.argmax()]
            confidence = probabilities.max()
        sample = predictions.samples[index]
        issues.append(
            LabelIssue(
                path=_get_storable_reference(sample),
                file=sample.name,
                label=join_labels(sample.labels),
                looks_like=predicted_label,
                confidence=round(float(confidence), 4),
            )
        )
    return issues


def estimate_wrong_label_count(predictions: HeldOutPredictions) -> int:
    """Estimate how many labels are wrong, by confident learning (Northcutt, Jiang and Chuang, 2021).

    A prediction is confident if its probability is typical of the images with that label. Where the model is confident
    and disagrees, the label is taken to be wrong, and each label's rate of that is extended to all of its images.
    """
    targets = predictions.targets
    probabilities = predictions.probabilities
    is_confident = probabilities >= _compute_confidence_thresholds(targets, probabilities)
    if predictions.is_multilabel:
        is_confidently_absent = 1 - probabilities >= _compute_confidence_thresholds(~targets, 1 - probabilities)
        is_rejected = np.where(targets, is_confidently_absent, is_confident) & (np.abs(probabilities - targets) > 0.5)
        return int(is_rejected.any(axis=1).sum())
    is_error = predictions.compute_label_error_scores() > 0
    has_confident_class = is_confident.any(axis=1)
    is_rejected = has_confident_class & is_error & ~is_confident[targets]
    error_rates = targets[is_rejected].sum(axis=0) / np.maximum(targets[has_confident_class].sum(axis=0), 1)
    return min(round(error_rates @ targets.sum(axis=0)), int(is_error.sum()))


def _compute_confidence_thresholds(targets: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """Return each class's mean probability on its images, up to `MAX_CONFIDENCE_THRESHOLD`."""
    image_counts = targets.sum(axis=0)
    means = np.where(image_counts, probabilities.sum(axis=0, where=targets) / np.maximum(image_counts, 1), 1)
    return np.minimum(means, MAX_CONFIDENCE_THRESHOLD)


def _get_storable_reference(sample: Sample) -> str:
    """A model holds no absolute path, which would reveal this machine's directories."""
    if sample.reference is None or _ABSOLUTE_PREFIX.match(sample.reference):
        return sample.name
    return sample.reference
