"""Scoring a segmenter at the masks' own resolution."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from striate.data.audit.audit import Audit
from striate.data.dataset import Sample
from striate.evaluation.bootstrap import GroupBootstrap, find_group_ids
from striate.evaluation.evaluator import EvaluationResult, score_samples
from striate.evaluation.leakage import count_unknown_classes
from striate.structures.annotations import ObjectAnnotations, SemanticMask
from striate.tasks.dense.evaluate import DenseEvaluator
from striate.tasks.segmentation.metrics import (
    SegmentationMetrics,
    compute_mean_iou,
    compute_segmentation_metrics,
    count_pixels,
)
from striate.tasks.segmentation.predict import SegmentationPredictor
from striate.tasks.segmentation.report import FIGURE_COUNT, ScoredImage, build_segmentation_sections


class SegmentationEvaluator(DenseEvaluator[SegmentationMetrics]):
    """Sums pixel counts in constant memory, and keeps thumbnails of the worst images for the report."""

    def evaluate_samples(
        self, samples: Sequence[Sample], annotation_examples: Sequence[Sample], audit: Audit
    ) -> EvaluationResult[SegmentationMetrics]:
        if not samples:
            return EvaluationResult(SegmentationMetrics(leads="miou"), list)
        predictor = SegmentationPredictor(self.runtime)
        manifest = self.runtime.manifest
        classes = manifest.classes

        def score_sample(sample: Sample) -> tuple[np.ndarray, ScoredImage | None]:
            assert isinstance(sample.annotation, SemanticMask | ObjectAnnotations)
            target = sample.annotation.to_class_map(classes)
            prediction = predictor.predict_class_map(predictor.load_input(sample.source))
            pixel_counts = count_pixels(target, prediction, len(classes))
            mean_iou = compute_mean_iou(pixel_counts)
            if mean_iou is None:
                return pixel_counts, None
            return pixel_counts, ScoredImage.from_class_maps(sample, mean_iou, target, prediction)

        unreadable_names: list[str] = []
        bootstrap = GroupBootstrap.from_group_ids(find_group_ids(audit, samples))
        block_indices = dict(zip((sample.name for sample in samples), bootstrap.block_indices))
        block_counts = np.zeros((bootstrap.block_count, 3, len(classes)), np.int64)
        worst_images: list[ScoredImage] = []
        for sample, (pixel_counts, scored_image) in score_samples(score_sample, samples, unreadable_names):
            block_counts[block_indices[sample.name]] += pixel_counts
            if scored_image is not None:
                worst_images = sorted([*worst_images, scored_image], key=lambda image: image.mean_iou)[:FIGURE_COUNT]
        metrics = replace(
            compute_segmentation_metrics(block_counts, classes, bootstrap),
            images=len(samples) - len(unreadable_names),
            unknown_classes=count_unknown_classes(samples, classes),
            unreadable=unreadable_names,
        )
        return EvaluationResult(metrics, partial(build_segmentation_sections, manifest, metrics, worst_images))
