"""Calibration of class scores to probabilities, and its measurement.

Shapes: N images, K classes. `targets` is a boolean (N, K) matrix, which is one-hot unless `is_multilabel`.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from striate.estimators.sampling import sample_balanced_indices

MAX_CALIBRATION_VALUES = 2_000_000
BISECTION_STEP_COUNT = 14
ALTERNATION_COUNT = 3
# The logarithm of the ratio between two class sizes, below which classes count as balanced.
MIN_LOG_IMBALANCE = 0.1
MAX_NEWTON_STEPS = 40
MAX_LOGIT_CHANGE_PER_STEP = 4
MIN_PLATT_SCALE = 0.01
RELIABILITY_BIN_COUNT = 10


@dataclass(frozen=True)
class Calibration:
    """An affine map from scores to calibrated logits. Both arrays are float32 of shape (K,)."""

    logit_scale: np.ndarray
    logit_bias: np.ndarray

    def apply(self, scores: np.ndarray) -> np.ndarray:
        """Map (N, K) scores to logits."""
        return self.logit_scale * scores + self.logit_bias


@dataclass(frozen=True)
class ReliabilityCurve:
    """For each non-empty confidence bin: the weight of its predictions, their mean confidence and their accuracy."""

    counts: np.ndarray
    confidences: np.ndarray
    accuracies: np.ndarray

    @property
    def calibration_error(self) -> float:
        """The expected calibration error (ECE), from 0 to 1."""
        return float(self.counts @ np.abs(self.confidences - self.accuracies) / self.counts.sum())


def compute_probabilities(logits: np.ndarray, is_multilabel: bool) -> np.ndarray:
    """Apply the sigmoid if `is_multilabel`, and otherwise the softmax over each row."""
    if is_multilabel:
        return 1 / (1 + np.exp(-logits.clip(-60, 60)))
    exponentials = np.exp(logits - logits.max(axis=1, keepdims=True))
    return exponentials / exponentials.sum(axis=1, keepdims=True)


def compute_log_loss(logits: np.ndarray, targets: np.ndarray, weights: np.ndarray, is_multilabel: bool) -> float:
    """Return the mean cross-entropy, with one weight per image."""
    probabilities = compute_probabilities(logits, is_multilabel)
    if is_multilabel:
        likelihoods = np.where(targets, probabilities, 1 - probabilities)
    else:
        likelihoods = probabilities[targets][:, None]
    return float(weights @ -np.log(likelihoods.clip(1e-6)).mean(axis=1) / weights.sum())


def compute_balanced_weights(targets: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Rescale (N,) `weights`, keeping their sum, so that every class of one-hot `targets` has the same total."""
    class_indices = targets.argmax(axis=1)
    balanced_weights = weights / np.bincount(class_indices, weights)[class_indices]
    return balanced_weights * weights.sum() / balanced_weights.sum()


def compute_reliability_curve(
    confidences: np.ndarray, is_correct: np.ndarray, weights: np.ndarray | None = None
) -> ReliabilityCurve:
    """Group predictions into `RELIABILITY_BIN_COUNT` equal ranges of confidence. The arguments are parallel vectors."""
    bins = np.minimum((confidences * RELIABILITY_BIN_COUNT).astype(int), RELIABILITY_BIN_COUNT - 1)
    weights = np.ones(len(bins)) if weights is None else weights
    counts = np.bincount(bins, weights)
    is_used = counts > 0
    return ReliabilityCurve(
        counts=counts[is_used],
        confidences=np.bincount(bins, weights * confidences)[is_used] / counts[is_used],
        accuracies=np.bincount(bins, weights * is_correct)[is_used] / counts[is_used],
    )


def fit_calibration(
    scores: np.ndarray,
    targets: np.ndarray,
    class_sizes: np.ndarray,
    is_multilabel: bool,
    default_scale: float,
    weights: np.ndarray | None = None,
) -> Calibration:
    """Fit Platt scaling per class if `is_multilabel`, and otherwise a temperature and a bias toward small classes.

    Args:
        scores: Shape (N, K), for images that the model was not fitted on. N may be 0.
        class_sizes: Shape (K,), the number of training images of each class.
        default_scale: The typical scale for this kind of score. It bounds the search, and is used without evidence.
        weights: Shape (N,), the number of images that each row counts as. The default is 1.
    """
    weights = np.ones(len(scores)) if weights is None else weights
    class_count = targets.shape[1]
    if is_multilabel:
        fits = [_fit_platt(scores[:, index], targets[:, index], weights, default_scale) for index in range(class_count)]
        scales, biases = zip(*fits)
        return Calibration(np.array(scales, np.float32), np.array(biases, np.float32))
    if len(scores) < 2 or class_count == 1:
        return Calibration(np.full(class_count, default_scale, np.float32), np.zeros(class_count, np.float32))

    rarity = -np.log(class_sizes.clip(1) / class_sizes.max()).astype(np.float32)
    # One pseudo-error keeps the confidence below 1 when every held-out prediction is correct.
    smoothing = 1 / (weights.sum() + 2)
    soft_targets = (targets * (1 - smoothing) + smoothing / class_count).astype(np.float32)
    max_image_count = MAX_CALIBRATION_VALUES // class_count
    # A single factor raises the scores of small classes. It is fitted as if all classes had the same size.
    rarity_factor = 0.0
    if rarity.max() > MIN_LOG_IMBALANCE:
        indices = sample_balanced_indices(targets.argmax(axis=1), max_image_count)
        balanced_weights = compute_balanced_weights(targets[indices], weights[indices])
        objective = _SoftmaxObjective(scores[indices], soft_targets[indices], balanced_weights, rarity, default_scale)
        for _ in range(ALTERNATION_COUNT):
            rarity_factor = objective.fit_rarity_factor(objective.fit_scale(rarity_factor))
    indices = np.random.default_rng(0).permutation(len(scores))[:max_image_count]
    objective = _SoftmaxObjective(scores[indices], soft_targets[indices], weights[indices], rarity, default_scale)
    scale = objective.fit_scale(rarity_factor)
    return Calibration(np.full(class_count, scale, np.float32), scale * rarity_factor * rarity)


@dataclass(frozen=True)
class _SoftmaxObjective:
    """The log loss of `scale * (scores + rarity_factor * rarity)`, which is convex in each of the two parameters."""

    scores: np.ndarray
    soft_targets: np.ndarray
    weights: np.ndarray
    rarity: np.ndarray
    default_scale: float

    def fit_scale(self, rarity_factor: float) -> float:
        shifted_scores = self.scores + rarity_factor * self.rarity
        log_scale = _bisect(
            lambda value: self._compute_derivative(math.exp(value) * shifted_scores, shifted_scores),
            low=math.log(self.default_scale / 100),
            high=math.log(self.default_scale * 30),
        )
        return math.exp(log_scale)

    def fit_rarity_factor(self, scale: float) -> float:
        return _bisect(
            lambda value: self._compute_derivative(scale * (self.scores + value * self.rarity), self.rarity),
            low=0,
            high=2 / self.default_scale,
        )

    def _compute_derivative(self, logits: np.ndarray, direction: np.ndarray) -> float:
        errors = compute_probabilities(logits, is_multilabel=False) - self.soft_targets
        return self.weights @ (errors * direction).sum(axis=1)


def _bisect(compute_derivative: Callable[[float], float], low: float, high: float) -> float:
    """Return the minimizer of a convex function within [low, high]."""
    for _ in range(BISECTION_STEP_COUNT):
        middle = (low + high) / 2
        if compute_derivative(middle) > 0:
            high = middle
        else:
            low = middle
    return (low + high) / 2


def _fit_platt(
    scores: np.ndarray, is_positive: np.ndarray, weights: np.ndarray, default_scale: float
) -> tuple[float, float]:
    """Return the scale and bias of a logistic regression on one score, by Newton's method with Platt's soft targets."""
    positive_count = weights[is_positive].sum()
    negative_count = weights[~is_positive].sum()
    if round(min(positive_count, negative_count)) < 2:
        # Scores that need scaling were regressed onto 0 and 1, so their midpoint is 0.5. Others are already logits.
        return default_scale, -default_scale / 2 if default_scale > 1 else 0
    soft_targets = np.where(is_positive, (positive_count + 1) / (positive_count + 2), 1 / (negative_count + 2))
    prior_log_odds = math.log(positive_count / negative_count)
    inputs = np.column_stack([scores, np.ones(len(scores))])
    coefficients = np.array([0, prior_log_odds])
    for _ in range(MAX_NEWTON_STEPS):
        probabilities = compute_probabilities(inputs @ coefficients, is_multilabel=True)
        hessian = inputs.T @ (inputs * (weights * probabilities * (1 - probabilities))[:, None]) + 1e-6 * np.eye(2)
        step = np.linalg.solve(hessian, inputs.T @ (weights * (probabilities - soft_targets)))
        coefficients -= step / max(1, np.abs(inputs @ step).max() / MAX_LOGIT_CHANGE_PER_STEP)
        if np.abs(step).max() < 1e-4:
            break
    scale, bias = coefficients
    # Out-of-fold scores without signal correlate negatively with the target, which a negative scale would exploit.
    return (scale, bias) if scale > MIN_PLATT_SCALE else (MIN_PLATT_SCALE, prior_log_odds)
