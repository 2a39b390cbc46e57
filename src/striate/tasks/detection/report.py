"""A detector's sections of the report."""

from collections.abc import Sequence

import numpy as np

from striate.artifacts.manifest import Manifest
from striate.data.dataset import AnnotationKind, Sample
from striate.logging import format_count
from striate.reporting.annotations import build_annotation_section, draw_box_figure, select_examples
from striate.reporting.page import Figure, Gallery, Section, Table
from striate.reporting.plot import Line, build_plot
from striate.tasks.detection.matching import MatchResult, PrecisionRecallCurve
from striate.tasks.detection.metrics import DetectionMetrics
from striate.visualization.boxes import BoxOverlay

FIGURE_COUNT = 6
CURVE_POINT_COUNT = 300
TRUE_POSITIVE_COLOR = (60, 220, 90)
FALSE_NEGATIVE_COLOR = (255, 210, 0)
FALSE_POSITIVE_COLOR = (255, 70, 70)


def build_detection_sections(
    manifest: Manifest,
    metrics: DetectionMetrics,
    scored_samples: Sequence[tuple[Sample, MatchResult]],
    annotation_examples: Sequence[Sample],
    has_masks: bool,
) -> list[Section]:
    """Return the per-class table, the images with the most errors, the annotations and the precision-recall curve."""
    examples = select_examples(annotation_examples, FIGURE_COUNT)
    kind = AnnotationKind.INSTANCE_MASKS if has_masks else AnnotationKind.BOXES
    return [
        _build_class_section(metrics),
        _build_error_section(manifest, scored_samples, metrics.threshold),
        build_annotation_section(examples, manifest.classes, kind, manifest.preprocessing.value_range),
        _build_curve_section([result for _, result in scored_samples], metrics),
    ]


def _build_class_section(metrics: DetectionMetrics) -> Section:
    header = ["Class, weakest first", "Objects", "Precision", "Recall", "AP50", "AP"]
    if metrics.mask_map is not None:
        header += ["Mask AP50", "Mask AP"]
    rows = []
    for name, row in sorted(metrics.per_class.items(), key=lambda item: item[1].ap):
        values = (row.precision, row.recall, row.ap50, row.ap, row.mask_ap50, row.mask_ap)
        cells = [name, f"{row.objects:,}", *("" if value is None else f"{value:.1%}" for value in values)]
        rows.append(cells[: len(header)])
    return Section("Per-class metrics", [Table(header, rows)] if rows else [])


def _build_error_section(
    manifest: Manifest, scored_samples: Sequence[tuple[Sample, MatchResult]], threshold: float
) -> Section:
    def count_errors(scored_sample: tuple[Sample, MatchResult]) -> int:
        _, result = scored_sample
        false_negatives = result.find_false_negatives(threshold, manifest.classes)
        return len(false_negatives) + len(result.find_false_positives(threshold))

    worst_samples = sorted(scored_samples, key=count_errors, reverse=True)[:FIGURE_COUNT]
    figures = [_draw_errors(manifest, sample, result, threshold) for sample, result in worst_samples]
    legend = (
        "The images with the most errors come first. Green is a true positive, yellow a false negative (a missed "
        "object), and red a false positive, which may be an object that was not annotated."
    )
    return Section("False negatives and false positives", [legend, Gallery(figures, is_wide=True)] if figures else [])


def _draw_errors(manifest: Manifest, sample: Sample, result: MatchResult, threshold: float) -> Figure:
    candidates = result.candidates
    true_positives = result.find_true_positives(threshold)
    false_negatives = result.find_false_negatives(threshold, manifest.classes)
    false_positives = result.find_false_positives(threshold)
    overlays = []
    for index in true_positives:
        mask = None if candidates.masks is None else candidates.rasterize_mask(index)
        overlays.append(BoxOverlay(candidates.boxes[index], TRUE_POSITIVE_COLOR, mask=mask))
    for index in false_negatives:
        instance = result.annotations.instances[index]
        overlays.append(BoxOverlay(instance.box, FALSE_NEGATIVE_COLOR, instance.label))
    for index in false_positives:
        label = f"{manifest.classes[candidates.class_indices[index]]} {candidates.scores[index]:.0%}"
        overlays.append(BoxOverlay(candidates.boxes[index], FALSE_POSITIVE_COLOR, label))
    counts = [
        format_count(len(true_positives), "true positive"),
        format_count(len(false_negatives), "false negative"),
        format_count(len(false_positives), "false positive"),
    ]
    return draw_box_figure(sample, overlays, ", ".join(counts), manifest.preprocessing.value_range)


def _build_curve_section(results: Sequence[MatchResult], metrics: DetectionMetrics) -> Section:
    title = "Precision-recall curve"
    curve = PrecisionRecallCurve.from_matches(results, metrics.objects)
    if not curve.object_count or not len(curve.scores):
        return Section(title, [])
    indices = np.unique(np.linspace(0, len(curve.scores) - 1, CURVE_POINT_COUNT).astype(int))
    recalls = curve.true_positive_counts[indices] / curve.object_count
    precisions = curve.true_positive_counts[indices] / curve.predicted_positive_counts[indices]
    lines = [Line("any threshold", recalls.tolist(), precisions.tolist())]
    if metrics.precision is not None and metrics.recall is not None:
        lines.append(Line("saved threshold", [metrics.recall], [metrics.precision]))
    return Section(title, [build_plot(lines, "Recall", "Precision", percent_axes="xy")])
