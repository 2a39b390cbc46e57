"""Fitting a classifier in closed form on the features of frozen backbones."""

from collections.abc import Sequence

import numpy as np

from striate.artifacts.manifest import TrainingRecord
from striate.estimators.kernel_ridge import KernelRidge, fit_kernel_ridge
from striate.estimators.ood import fit_ood_scorer, get_reference_count, make_feature_weights
from striate.features.compiled_backbone import CompiledBackbone
from striate.tasks.classification.fitted import SAMPLE_FEATURE_COUNT, FittedClassifier
from striate.tasks.classification.head import FittedHead
from striate.tasks.classification.labeled_data import LabeledData
from striate.transforms.preprocessing import Preprocessing

# The typical factor from scores that were regressed onto 0 and 1 to logits.
REGRESSION_LOGIT_SCALE = 8.0
# No image has more than this many times the usual number of copies among the references.
MAX_REFERENCE_COPY_RATIO = 2
MIN_CURVE_IMAGES = 32
MIN_CURVE_TRAIN_IMAGES = 8
MAX_CURVE_TRAIN_IMAGES = 2000
MAX_CURVE_SCORED_IMAGES = 1000
MAX_CURVE_FITS = 4


def fit_ridge(labeled: LabeledData, features: np.ndarray, indices: np.ndarray) -> KernelRidge:
    """Regress the targets of the samples at `indices` on `features`, which has one row for each of those."""
    targets = labeled.targets[indices].astype(np.float32)
    return fit_kernel_ridge(
        features,
        targets,
        labeled.compute_weights(indices),
        labeled.data.group_ids[indices],
        labeled.data.copy_ids[indices],
    )


def select_ood_references(labeled: LabeledData) -> np.ndarray:
    """Return the indices of the training images that out-of-distribution scores are measured against."""
    indices = labeled.data.limit_copies(labeled.data.train_indices, MAX_REFERENCE_COPY_RATIO)
    return labeled.sample_per_class(indices, get_reference_count(len(labeled.classes)))


def fit_frozen_classifier(
    labeled: LabeledData, features: np.ndarray, backbones: Sequence[CompiledBackbone], preprocessing: Preprocessing
) -> FittedClassifier:
    """Fit the head on the user's whole training split, and calibrate it on out-of-fold predictions.

    Args:
        labeled: Without a holdout, so that its training images are its first samples.
        features: Shape (samples, features), the concatenated outputs of `backbones` under `preprocessing`.
    """
    train_count = len(labeled.data.train_indices)
    # A slice, because indexing would copy the largest array of the run.
    ridge = fit_ridge(labeled, features[:train_count], labeled.data.train_indices)
    reference_indices = select_ood_references(labeled)
    ood_scorer, reference_scores = fit_ood_scorer(
        features[reference_indices],
        labeled.data.group_ids[reference_indices],
        len(labeled.classes),
        make_feature_weights([backbone.feature_count for backbone in backbones]),
    )
    ridge_scores = ridge.out_of_fold_predictions
    ood_scores = np.full(len(features), np.inf)
    ood_scores[reference_indices] = reference_scores
    if train_count < len(features):
        ridge_scores = np.concatenate([ridge_scores, ridge.predict(features[train_count:])])
        ood_scores[train_count:] = ood_scorer.score_samples(features[train_count:])
    mask = labeled.is_cross_validated
    calibration = labeled.calibrate(ridge_scores[mask], mask, REGRESSION_LOGIT_SCALE)
    names = " + ".join(backbone.config.name for backbone in backbones)
    pooling = ", max-pooled" if backbones[0].config.pooling == "max" else ""
    return FittedClassifier(
        method=f"frozen {names} at {preprocessing.size} px{pooling}, kernel ridge head",
        preprocessing=preprocessing,
        head=FittedHead(
            ood_scorer=ood_scorer,
            logit_bias=calibration.logit_bias,
            ridge=ridge,
            ridge_logit_scale=calibration.logit_scale,
        ),
        logits=calibration.apply(ridge_scores),
        ood_scores=ood_scores,
        selection_mask=mask,
        sample_features=features[:SAMPLE_FEATURE_COUNT].copy(),
        training_record=TrainingRecord(image_count=train_count),
        frozen_backbones=backbones,
    )


def align_learning_curve(learning_curve: Sequence[tuple[int, float]], final_score: float) -> list[tuple[int, float]]:
    """Shift a curve to end at `final_score`, the same model's primary metric.

    The curve is scored on a subset of the images. Its differences are precise, since every point shares that subset,
    but its level is less so than the metric's.
    """
    return [
        (image_count, float(np.clip(score - learning_curve[-1][1] + final_score, 0, 1)))
        for image_count, score in learning_curve
    ]


def compute_learning_curve(
    labeled: LabeledData, features: np.ndarray, classifier: FittedClassifier
) -> list[tuple[int, float]]:
    """Return pairs of a training-set size and its held-out score, in ascending order. Empty with too few images."""
    indices = np.flatnonzero(classifier.selection_mask)
    class_count = len(labeled.classes)
    if len(indices) < MIN_CURVE_IMAGES or class_count == 1:
        return []
    group_ids = labeled.data.group_ids
    group_order = np.random.default_rng(0).permutation(len(labeled.data.audit.samples))
    group_ranks = group_order[group_ids[indices]]
    order = np.argsort(group_ranks, kind="stable")
    indices = indices[order]
    # Whole groups from the end of the shuffle are scored, by every subset's fit and by the full one.
    scored_indices = indices[-min(len(indices) // 2, MAX_CURVE_SCORED_IMAGES) :]
    available_indices = indices[~np.isin(group_ids[indices], group_ids[scored_indices])]
    points = [
        (len(labeled.data.train_indices), labeled.compute_score(classifier.logits[scored_indices], scored_indices))
    ]
    subset_size = min(len(available_indices), MAX_CURVE_TRAIN_IMAGES)
    while subset_size >= max(MIN_CURVE_TRAIN_IMAGES, 2 * class_count) and len(points) <= MAX_CURVE_FITS:
        # One image of each class is added, so that none is absent by chance.
        subset = np.union1d(available_indices[:subset_size], labeled.sample_per_class(available_indices, class_count))
        ridge_scores = fit_ridge(labeled, features[subset], subset).predict(features[scored_indices])
        logits = classifier.head.scale_ridge_scores(ridge_scores)
        points.append((len(subset), labeled.compute_score(logits, scored_indices)))
        subset_size //= 2
    return points[::-1]
