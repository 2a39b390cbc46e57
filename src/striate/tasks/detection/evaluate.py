"""Scoring a detector on annotated images."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from striate.data.audit.audit import Audit
from striate.data.dataset import Sample
from striate.evaluation.bootstrap import find_group_ids
from striate.evaluation.evaluator import EvaluationResult, score_samples
from striate.evaluation.leakage import count_unknown_classes
from striate.structures.annotations import ObjectAnnotations
from striate.tasks.dense.evaluate import DenseEvaluator
from striate.tasks.detection.matching import MatchResult, match_candidates
from striate.tasks.detection.metrics import DetectionMetrics, compute_detection_metrics
from striate.tasks.detection.predict import DetectionPredictor
from striate.tasks.detection.report import build_detection_sections


class DetectionEvaluator(DenseEvaluator[DetectionMetrics]):
    """Scores every candidate, whatever the threshold. For a model without a threshold, it also chooses one."""

    def evaluate_samples(
        self, samples: Sequence[Sample], annotation_examples: Sequence[Sample], audit: Audit
    ) -> EvaluationResult[DetectionMetrics]:
        predictor = DetectionPredictor(self.runtime)
        manifest = self.runtime.manifest

        def match_sample(sample: Sample) -> MatchResult:
            assert isinstance(sample.annotation, ObjectAnnotations)
            candidates = predictor.find_candidates(predictor.load_input(sample.source))
            return match_candidates(sample.annotation, candidates, manifest.classes)

        unreadable_names: list[str] = []
        scored_samples = list(score_samples(match_sample, samples, unreadable_names))
        results = [result for _, result in scored_samples]
        group_ids = find_group_ids(audit, [sample for sample, _ in scored_samples])
        metrics = compute_detection_metrics(
            results, group_ids, manifest.classes, predictor.has_masks, predictor.postprocessing.score_threshold
        )
        metrics = replace(
            metrics, unknown_classes=count_unknown_classes(samples, manifest.classes), unreadable=unreadable_names
        )
        build_sections = partial(
            build_detection_sections, manifest, metrics, scored_samples, annotation_examples, predictor.has_masks
        )
        return EvaluationResult(metrics, build_sections)
