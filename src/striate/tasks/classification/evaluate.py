"""Scoring a saved classifier."""

from dataclasses import replace
from functools import partial

import numpy as np

from striate.data.classes import collect_classes
from striate.data.dataset import Dataset
from striate.data.scan import Encoder
from striate.errors import DatasetError
from striate.evaluation.evaluator import EvaluationResult, Evaluator
from striate.evaluation.leakage import EvaluationSubset, make_all_seen_error, require_known_classes
from striate.features.extractor import MIN_IMAGES_PER_CHUNK
from striate.inference.predictor import PredictOptions
from striate.inference.runtime import Runtime
from striate.io.image import ImageSource
from striate.reporting.thumbnails import encode_data_uri
from striate.tasks.classification.config import OOD_SCORE_OUTPUT, PROBABILITIES_OUTPUT
from striate.tasks.classification.metrics import ClassificationMetrics
from striate.tasks.classification.preview import HeatmapPredictor
from striate.tasks.classification.report import build_evaluation_sections
from striate.tasks.classification.scoring import (
    HeldOutPredictions,
    compute_metrics,
    compute_unfamiliar_fraction,
    encode_targets,
)

REPORT_HEATMAP_SIZE = 200


class ClassificationEvaluator(Evaluator[ClassificationMetrics]):
    """Runs the classifier during the audit's scan, so that each image is decoded once."""

    supported_options = HeatmapPredictor.supported_options

    def __init__(self, runtime: Runtime, options: PredictOptions | None = None) -> None:
        super().__init__(runtime, options)
        self._predictor = HeatmapPredictor(runtime, options)
        self._postprocessing = self._predictor.postprocessing
        self._classes = runtime.manifest.classes
        self._is_one_class = len(self._classes) == 1 and not self._postprocessing.is_multilabel

    @property
    def encoder(self) -> Encoder:
        """Computes each class's probability, followed by the out-of-distribution score."""

        def encode(pixels: np.ndarray) -> np.ndarray:
            outputs = self._predictor.compute_outputs(pixels)
            return np.column_stack([outputs[PROBABILITIES_OUTPUT], outputs[OOD_SCORE_OUTPUT]])

        batch_size = max(self.runtime.backend.batch_size, MIN_IMAGES_PER_CHUNK)
        return Encoder(encode, np.dtype((np.float32, len(self._classes) + 1)), batch_size)

    def prepare_dataset(self, dataset: Dataset) -> Dataset:
        if dataset.is_multilabel and not self._postprocessing.is_multilabel:
            raise DatasetError(f"{dataset.name} has several labels per image, but this model predicts one.")
        if self._postprocessing.class_ids:
            dataset = _rename_labels(dataset, dict(zip(self._postprocessing.class_ids, self._classes)))
        if not self._is_one_class:
            require_known_classes(self.runtime.artifact, dataset)
        return dataset

    def score(self, subset: EvaluationSubset) -> EvaluationResult[ClassificationMetrics]:
        probabilities = subset.encoder_outputs[:, :-1]
        all_predictions = HeldOutPredictions(
            classes=self._classes,
            is_multilabel=self._postprocessing.is_multilabel,
            samples=subset.audit.samples,
            targets=encode_targets(subset.audit.samples, self._classes),
            probabilities=probabilities,
            is_predicted=self._postprocessing.select_classes(probabilities),
            group_ids=subset.audit.group_ids,
            copy_ids=subset.audit.copy_ids,
        )
        is_scorable = all_predictions.targets.any(axis=1) | (self._postprocessing.is_multilabel or self._is_one_class)
        is_scored = is_scorable & subset.is_eligible
        if not is_scored.any():
            raise make_all_seen_error(subset.base_metrics.left_out)
        predictions = all_predictions.select(is_scored)
        ood_scores = subset.encoder_outputs[is_scored, -1]
        metrics = replace(
            compute_metrics(predictions),
            unfamiliar=compute_unfamiliar_fraction(
                ood_scores, self._postprocessing.ood_threshold, predictions.copy_ids
            ),
        )
        if subset.base_metrics.left_out:
            leaky_metrics = compute_metrics(all_predictions.select(is_scorable))
            metrics = replace(metrics, with_left_out=leaky_metrics[metrics.leads])
        if self._is_one_class:
            metrics = replace(metrics, unfamiliar_by_class=self._compute_unfamiliar_by_class(predictions, ood_scores))
        else:
            metrics = replace(metrics, unknown_classes=subset.base_metrics.unknown_classes)
        build_sections = partial(
            build_evaluation_sections,
            predictions,
            metrics,
            self._postprocessing,
            self.runtime.manifest.preprocessing.value_range,
            self._render_heatmap,
        )
        return EvaluationResult(metrics, build_sections)

    def _compute_unfamiliar_by_class(
        self, predictions: HeldOutPredictions, ood_scores: np.ndarray
    ) -> dict[str, float] | None:
        if not self._postprocessing.ood_threshold:
            return None
        is_unfamiliar = ood_scores > self._postprocessing.ood_threshold
        labels = collect_classes(predictions.samples)
        label_masks = encode_targets(predictions.samples, labels).T
        return {label: float(is_unfamiliar[mask].mean()) for label, mask in zip(labels, label_masks)}

    def _render_heatmap(self, source: ImageSource) -> str:
        # Without the options, since ten crops would multiply the cost of each occlusion.
        predictor = HeatmapPredictor(self.runtime)
        image = predictor.preprocessing.decode(source)
        return encode_data_uri(predictor.render_preview(image, REPORT_HEATMAP_SIZE))


def _rename_labels(dataset: Dataset, new_names: dict[str, str]) -> Dataset:
    samples = [
        replace(sample, labels=tuple(new_names.get(label, label) for label in sample.labels))
        for sample in dataset.samples
    ]
    return replace(dataset, samples=samples)
