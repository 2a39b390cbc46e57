"""From fitted classifiers to the pipeline's candidates: thresholds, metrics, manifest, graph and weights."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from striate.artifacts.manifest import MAIN_GRAPH, Manifest
from striate.artifacts.weights import add_prefix, get_backbone_prefix
from striate.errors import DatasetError, format_parameter
from striate.estimators.sampling import limit_copies
from striate.evaluation.calibration import compute_probabilities
from striate.evaluation.evaluator import EvaluationResult
from striate.evaluation.leakage import count_unknown_classes
from striate.serialization import to_json
from striate.tasks.classification import thresholds
from striate.tasks.classification.advice import recommend_next_step
from striate.tasks.classification.config import BinaryThreshold, PostprocessingConfig
from striate.tasks.classification.fitted import FittedClassifier
from striate.tasks.classification.head_graph import build_classifier_graph
from striate.tasks.classification.label_issues import find_label_issues
from striate.tasks.classification.labeled_data import LabeledData
from striate.tasks.classification.metrics import ClassificationMetrics, RecallTarget
from striate.tasks.classification.options import RecallOption, parse_recall_option
from striate.tasks.classification.report import build_training_sections
from striate.tasks.classification.ridge_head import align_learning_curve
from striate.tasks.classification.scoring import (
    HeldOutPredictions,
    compute_metrics,
    compute_unfamiliar_fraction,
)
from striate.training.config import TrainConfig
from striate.training.recipe import Candidate, TrainedModel


def make_candidates(
    classifiers: Sequence[FittedClassifier],
    selected: FittedClassifier,
    labeled: LabeledData,
    config: TrainConfig,
    learning_curve: Sequence[tuple[int, float]] = (),
) -> list[Candidate]:
    """Return one candidate per classifier, of which the pipeline will save `selected`.

    Args:
        classifiers: In the order in which they were fitted.
        labeled: With the user's own splits.
        learning_curve: From `compute_learning_curve`.
    """
    return [
        Candidate(
            method=classifier.method,
            validation_score=classifier.compute_score(labeled) if classifier.selection_mask.any() else None,
            selection_score=float(classifier is selected),
            build=partial(_build_model, classifier, classifiers, labeled, config, learning_curve),
        )
        for classifier in classifiers
    ]


def _build_model(
    classifier: FittedClassifier,
    classifiers: Sequence[FittedClassifier],
    labeled: LabeledData,
    config: TrainConfig,
    learning_curve: Sequence[tuple[int, float]],
) -> TrainedModel:
    recall_option = parse_recall_option(config.recall, labeled.classes, labeled.is_multilabel)
    postprocessing = _fit_postprocessing(classifier, labeled, recall_option)
    predictions, metrics = _evaluate(classifier, classifiers, labeled, postprocessing)
    if recall_option:
        selection_predictions = _predict(classifier, labeled, classifier.selection_mask, postprocessing)
        metrics = replace(metrics, recall_target=_measure_recall(selection_predictions, recall_option))
    # A frozen classifier has a held-out prediction for every training image, and a trained network for few.
    label_checker = classifiers[0] if classifier.networks else classifier
    label_issues = []
    if not metrics.has_not_learned:
        label_issues = find_label_issues(_predict(label_checker, labeled, label_checker.selection_mask, postprocessing))

    if classifier is classifiers[0] and metrics.primary_value is not None:
        learning_curve = align_learning_curve(learning_curve, metrics.primary_value)

    size = classifier.preprocessing.size
    frozen_backbones = classifier.frozen_backbones
    licenses = [backbone.license for backbone in frozen_backbones] + [
        network.license for network in classifier.networks
    ]
    manifest = Manifest(
        task=labeled.data.audit.dataset.task,
        classes=labeled.classes,
        preprocessing=classifier.preprocessing,
        backbones=[
            *(replace(backbone.config, input_size=size) for backbone in frozen_backbones),
            *(network.config for network in classifier.networks),
        ],
        precision="int8" if any(backbone.precision == "int8" for backbone in frozen_backbones) else "float32",
        postprocessing=to_json(postprocessing),
        training=replace(
            classifier.training_record, learning_curve=list(learning_curve), label_issues=to_json(label_issues)
        ),
        weights_license=", ".join(sorted(set(filter(None, licenses)))) or None,
    )
    graph = build_classifier_graph(
        [backbone.graph for backbone in frozen_backbones],
        [network.graph for network in classifier.networks],
        classifier.head,
        input_size=size,
        is_multilabel=labeled.is_multilabel,
        sample_features=classifier.sample_features,
    )
    build_sections = partial(
        build_training_sections, predictions, metrics, postprocessing, labeled.data, label_issues, learning_curve
    )
    advice = recommend_next_step(metrics, label_issues, learning_curve, has_time_budget=config.time is not None)
    return TrainedModel(
        manifest=manifest,
        graphs={MAIN_GRAPH: graph},
        weights=_collect_weights(classifier),
        evaluation=EvaluationResult(metrics, build_sections, [advice]),
        seen_indices=labeled.data.train_indices,
    )


def _collect_weights(classifier: FittedClassifier) -> dict[str, np.ndarray]:
    weights = classifier.head.get_stored_weights()
    for index, backbone in enumerate(classifier.frozen_backbones):
        weights |= backbone.get_stored_weights(index)
    for index, network in enumerate(classifier.networks, len(classifier.frozen_backbones)):
        weights |= add_prefix(network.weights, get_backbone_prefix(index))
    return weights


def _fit_postprocessing(
    classifier: FittedClassifier, labeled: LabeledData, recall_option: RecallOption | None
) -> PostprocessingConfig:
    mask = classifier.selection_mask
    probabilities = compute_probabilities(classifier.logits[mask], labeled.is_multilabel)
    targets = labeled.targets[mask]
    postprocessing = PostprocessingConfig(
        is_multilabel=labeled.is_multilabel,
        ood_threshold=thresholds.select_ood_threshold(classifier.ood_scores[mask], labeled.data.copy_ids[mask]),
    )
    if labeled.is_multilabel:
        class_thresholds = thresholds.select_f1_thresholds(
            probabilities, targets, labeled.data.compute_copy_weights(mask)
        )
        return replace(postprocessing, class_thresholds=class_thresholds.tolist())
    if recall_option is None:
        return postprocessing
    class_index = recall_option.class_index
    # The conformal guarantee needs independent images, so each counts with one of its copies.
    positive_rows = np.flatnonzero(targets[:, class_index])
    positive_rows = positive_rows[limit_copies(labeled.data.copy_ids[mask][positive_rows], 1)]
    positive_probabilities = probabilities[positive_rows, class_index]
    if not len(positive_probabilities):
        raise DatasetError(
            f"{format_parameter('recall')} requires held-out images of {labeled.classes[class_index]}, "
            "but there are too few distinct images to hold any out."
        )
    threshold = thresholds.select_recall_threshold(positive_probabilities, recall_option.target_recall)
    return replace(postprocessing, binary_threshold=BinaryThreshold(class_index, threshold))


def _predict(
    classifier: FittedClassifier, labeled: LabeledData, mask: np.ndarray, postprocessing: PostprocessingConfig
) -> HeldOutPredictions:
    probabilities = compute_probabilities(classifier.logits[mask], labeled.is_multilabel)
    return HeldOutPredictions(
        classes=labeled.classes,
        is_multilabel=labeled.is_multilabel,
        samples=[labeled.data.samples[index] for index in np.flatnonzero(mask)],
        targets=labeled.targets[mask],
        probabilities=probabilities,
        is_predicted=postprocessing.select_classes(probabilities),
        group_ids=labeled.data.group_ids[mask],
        copy_ids=labeled.data.copy_ids[mask],
    )


def _evaluate(
    classifier: FittedClassifier,
    classifiers: Sequence[FittedClassifier],
    labeled: LabeledData,
    postprocessing: PostprocessingConfig,
) -> tuple[HeldOutPredictions, ClassificationMetrics]:
    """Score the user's validation images, or else the images that the classifier held out."""
    mask = labeled.is_val if labeled.has_validation else classifier.selection_mask
    predictions = _predict(classifier, labeled, mask, postprocessing)
    has_selected = classifier.selection_mask[mask].any() or any(other.networks for other in classifiers)
    if labeled.is_multilabel and has_selected:
        is_predicted = thresholds.predict_with_cross_validated_thresholds(
            predictions.probabilities, predictions.targets, predictions.group_ids, predictions.weights
        )
        predictions = replace(predictions, is_predicted=is_predicted)
    selections = []
    if classifier.networks:
        selections.append("the best epoch")
    if len(classifiers) > 1:
        selections.append(f"among {len(classifiers)} models")
    is_class_scored = predictions.targets.any(axis=0)
    unscored_classes = []
    if is_class_scored.any() and not labeled.has_validation:
        unscored_classes = [labeled.classes[index] for index in np.flatnonzero(~is_class_scored)]
    val_samples = [sample for sample in labeled.data.samples if sample.split == "val"]
    metrics = replace(
        compute_metrics(predictions),
        scored_on="val" if classifier.networks or labeled.has_validation else "out-of-fold",
        chose=" and ".join(selections) if has_selected and mask.any() else "",
        unfamiliar=compute_unfamiliar_fraction(
            classifier.ood_scores[mask], postprocessing.ood_threshold, predictions.copy_ids
        ),
        unscored_classes=unscored_classes,
        unknown_classes=count_unknown_classes(val_samples, labeled.classes),
    )
    return predictions, metrics


def _measure_recall(predictions: HeldOutPredictions, option: RecallOption) -> RecallTarget:
    is_positive = predictions.targets[:, option.class_index]
    is_predicted = predictions.is_predicted[:, option.class_index]
    # The margin keeps a quotient such as 1 / (1 - 0.99) from rounding up.
    required_count = math.ceil(1 / (1 - option.target_recall) - 1 - 1e-6)
    weights = predictions.weights
    return RecallTarget(
        class_name=predictions.classes[option.class_index],
        target_recall=option.target_recall,
        recall=float(np.average(is_predicted[is_positive], weights=weights[is_positive])),
        false_positive_rate=float(np.average(is_predicted[~is_positive], weights=weights[~is_positive])),
        required_image_count=required_count if round(weights[is_positive].sum()) < required_count else None,
    )
