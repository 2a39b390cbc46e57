"""A detector's metrics, and the choice of its score threshold."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from striate.evaluation.metrics import NO_METRIC_HEADLINE, MetricsSummary
from striate.logging import format_count
from striate.serialization import JsonRecord, json_field
from striate.tasks.dense.metrics import WEAKEST_CLASS_COUNT, DenseMetrics
from striate.tasks.detection.coco import IOU_THRESHOLDS, evaluate_detections
from striate.tasks.detection.interval import compute_map_interval
from striate.tasks.detection.matching import MatchResult, PrecisionRecallCurve

DEFAULT_SCORE_THRESHOLD = 0.3
F1_TOLERANCE = 0.01


@dataclass(frozen=True, kw_only=True)
class DetectionClassMetrics(JsonRecord):
    """The number of scored objects of one class, and its average precision for boxes and for masks.

    `precision` and `recall` are for boxes, at the score threshold. `precision` is None if nothing was detected.
    """

    objects: int = json_field("objects", default=0)
    ap50: float = json_field("ap50", default=0.0)
    ap: float = json_field("ap", default=0.0)
    precision: float | None = json_field("precision", default=None)
    recall: float | None = json_field("recall", default=None)
    mask_ap50: float | None = json_field("mask_ap50", default=None, omit_none=True)
    mask_ap: float | None = json_field("mask_ap", default=None, omit_none=True)


@dataclass(frozen=True, kw_only=True)
class DetectionMetrics(DenseMetrics):
    """COCO's mean average precision, and the precision and recall at the score threshold. None if not estimable.

    Attributes:
        objects: The number of scored objects.
        threshold: The minimum confidence for `precision`, `recall` and `false_alarms`.
        map50: The mean over classes of the box AP at an IoU of 0.5.
        map: The same, averaged over IoUs from 0.5 to 0.95.
        mask_map50: `map50` for masks. None for a model without masks.
        mask_map: `map` for masks.
        false_alarms: The number of false positives.
        threshold_chosen_here: These images selected `threshold`, which biases `precision` and `recall` upward.
        per_class: For each class that has a scored object.
    """

    objects: int = json_field("objects", default=0)
    threshold: float = json_field("threshold", default=DEFAULT_SCORE_THRESHOLD)
    map50: float | None = json_field("map50", default=None)
    map: float | None = json_field("map", default=None)
    mask_map50: float | None = json_field("mask_map50", default=None)
    mask_map: float | None = json_field("mask_map", default=None)
    precision: float | None = json_field("precision", default=None)
    recall: float | None = json_field("recall", default=None)
    false_alarms: int = json_field("false_alarms", default=0)
    threshold_chosen_here: bool = json_field("threshold_chosen_here", default=False)
    per_class: dict[str, DetectionClassMetrics] = json_field("per_class", default_factory=dict)

    @property
    def baseline_description(self) -> str:
        return "detecting nothing"

    def describe_scores(self) -> MetricsSummary:
        if self.map is None:
            line = f"{NO_METRIC_HEADLINE}: that requires unseen images with annotated objects."
            if self.images:
                line += f" On {self.describe_scored_images()}: {format_count(self.false_alarms, 'false positive')}."
            return MetricsSummary(NO_METRIC_HEADLINE, [line])

        box_metrics = f"{self.map50:.1%} mAP50 and {self.map:.1%} mAP"
        source = f"on {self.describe_scored_images()} with {format_count(self.objects, 'object')}"
        if self.mask_map is None:
            headline = box_metrics
            lines = [f"{headline}{self.describe_interval()}, {source}."]
        else:
            mask_map50 = f"{self.mask_map50:.1%} mask mAP50"
            mask_map = f"{self.mask_map:.1%} mask mAP"
            headline = f"{mask_map50} and {mask_map}"
            lines = [f"{mask_map50}{self.describe_interval()} and {mask_map}, {source}.", f"Boxes: {box_metrics}."]
        lines.append(self._describe_threshold())
        if len(self.per_class) > 1:
            weakest = sorted(self.per_class.items(), key=lambda item: item[1].ap50)[:WEAKEST_CLASS_COUNT]
            rows = (f"{name} ({row.ap50:.0%} on {format_count(row.objects, 'object')})" for name, row in weakest)
            lines.append(f"Weakest classes by AP50: {', '.join(rows)}.")
        return MetricsSummary(headline, lines)

    def _describe_threshold(self) -> str:
        confidence = f"confidence {self.threshold:.2f}"
        if self.threshold_chosen_here:
            confidence += ", which these images chose"
        if self.precision is None:
            return f"No object is detected at {confidence}."
        false_positives = format_count(self.false_alarms, "false positive")
        return f"Precision {self.precision:.2f}, recall {self.recall:.2f} ({false_positives}) at {confidence}."


def compute_detection_metrics(
    results: Sequence[MatchResult],
    group_ids: np.ndarray,
    classes: Sequence[str],
    has_masks: bool,
    score_threshold: float | None,
) -> DetectionMetrics:
    """Compute the metrics of one `MatchResult` and group per image. If `score_threshold` is None, they choose it."""
    annotations = [result.annotations for result in results]
    candidates = [result.candidates for result in results]
    primary_evaluation = evaluate_detections(annotations, candidates, classes)
    box_precisions = primary_evaluation.precisions
    mask_precisions = {}
    if has_masks:
        primary_evaluation = evaluate_detections(annotations, candidates, classes, use_masks=True)
        mask_precisions = primary_evaluation.precisions
    object_counts = Counter(
        instance.label for image in annotations for instance in image.instances if instance.is_scored
    )
    object_count = sum(object_counts[name] for name in classes)
    curve = PrecisionRecallCurve.from_matches(results, object_count)
    threshold = score_threshold or select_score_threshold(curve)
    true_counts, predicted_counts = _count_positives_by_class(results, classes, threshold)
    per_class = {
        name: DetectionClassMetrics(
            objects=object_counts[name],
            ap50=precision.ap50,
            ap=precision.ap,
            precision=true_counts[name] / predicted_counts[name] if predicted_counts[name] else None,
            recall=true_counts[name] / object_counts[name],
            mask_ap50=mask_precisions[name].ap50 if name in mask_precisions else None,
            mask_ap=mask_precisions[name].ap if name in mask_precisions else None,
        )
        for name, precision in box_precisions.items()
    }

    true_positive_count, predicted_positive_count = curve.count_positives(threshold)
    metrics = DetectionMetrics(
        images=len(results),
        leads="mask_map50" if has_masks else "map",
        objects=object_count,
        threshold=threshold,
        map50=_compute_mean(precision.ap50 for precision in box_precisions.values()),
        map=_compute_mean(precision.ap for precision in box_precisions.values()),
        mask_map50=_compute_mean(precision.ap50 for precision in mask_precisions.values()),
        mask_map=_compute_mean(precision.ap for precision in mask_precisions.values()),
        precision=true_positive_count / predicted_positive_count if predicted_positive_count else None,
        recall=true_positive_count / object_count if object_count else None,
        false_alarms=predicted_positive_count - true_positive_count,
        threshold_chosen_here=score_threshold is None,
        per_class=per_class,
        absent_classes=[name for name in classes if name not in per_class] if per_class else [],
    )
    if metrics.primary_value is None:
        return metrics
    iou_thresholds = IOU_THRESHOLDS[:1] if has_masks else IOU_THRESHOLDS
    class_overlaps = primary_evaluation.overlaps.values()
    interval = compute_map_interval(metrics.primary_value, class_overlaps, iou_thresholds, group_ids)
    return replace(metrics, interval=interval, baseline=0.0)


def select_score_threshold(curve: PrecisionRecallCurve) -> float:
    """Return the middle of the thresholds whose F1 is near the best, since the exact maximum is mostly noise."""
    if not curve.object_count or not curve.true_positive_counts.any():
        return DEFAULT_SCORE_THRESHOLD
    f1_scores = 2 * curve.true_positive_counts / (curve.predicted_positive_counts + curve.object_count)
    near_best_indices = np.flatnonzero(f1_scores >= f1_scores.max() - F1_TOLERANCE)
    highest_threshold = curve.scores[near_best_indices[0]]
    lowest_threshold = np.concatenate([curve.scores, [0]])[near_best_indices[-1] + 1]
    return round(float(highest_threshold + lowest_threshold) / 2, 4)


def _count_positives_by_class(
    results: Sequence[MatchResult], classes: Sequence[str], score_threshold: float
) -> tuple[Counter[str], Counter[str]]:
    """Return each class's number of true positives, and of predicted positives."""
    true_counts: Counter[str] = Counter()
    false_counts: Counter[str] = Counter()
    for result in results:
        class_indices = result.candidates.class_indices
        true_counts.update(classes[index] for index in class_indices[result.find_true_positives(score_threshold)])
        false_counts.update(classes[index] for index in class_indices[result.find_false_positives(score_threshold)])
    return true_counts, true_counts + false_counts


def _compute_mean(values: Iterable[float]) -> float | None:
    value_list = list(values)
    return sum(value_list) / len(value_list) if value_list else None
