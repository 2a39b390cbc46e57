"""The sections of a classifier's report."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from striate.errors import format_argument
from striate.evaluation.ranking import count_at_thresholds
from striate.io.bit_depth import ValueRange
from striate.io.image import ImageSource
from striate.logging import format_count
from striate.reporting.page import ConfusionMatrix, Figure, Gallery, Link, MatrixCell, Part, Section, Table
from striate.reporting.plot import Line, build_plot
from striate.reporting.thumbnails import make_thumbnails
from striate.tasks.classification.advice import MIN_USEFUL_GAIN, compute_gain_per_doubling
from striate.tasks.classification.config import PostprocessingConfig
from striate.tasks.classification.metrics import MEAN_AVERAGE_PRECISION, ClassificationMetrics, LabelIssue
from striate.tasks.classification.scoring import HeldOutPredictions
from striate.training.data import TrainingData

MAX_GALLERY_IMAGES = 15
MAX_HEATMAPS = 10
MAX_LISTED_LABEL_ISSUES = 50
MAX_MATRIX_CLASSES = 20
MAX_LISTED_CONFUSIONS = 40
MATRIX_IMAGE_BUDGET = 120
MAX_IMAGES_PER_CELL = 8
MIN_PREDICTIONS_PER_BIN = 5
MAX_CURVE_POINTS = 300

# A true class index and a predicted one.
type ClassPair = tuple[int, int]


def build_training_sections(
    predictions: HeldOutPredictions,
    metrics: ClassificationMetrics,
    postprocessing: PostprocessingConfig,
    data: TrainingData,
    label_issues: Sequence[LabelIssue],
    learning_curve: Sequence[tuple[int, float]],
) -> list[Section]:
    """Return the sections of the report that training writes. `metrics` were computed from `predictions`."""
    label_issue_section = Section("Likely wrong labels", _describe_label_issues(label_issues, predictions, data))
    if not metrics.per_class:
        return [label_issue_section]
    return [
        *_build_error_sections(predictions, metrics, data.preprocessing.value_range, {}),
        label_issue_section,
        *_build_confidence_sections(predictions, postprocessing),
        Section("Learning curve", _describe_learning_curve(learning_curve, metrics.primary_value)),
    ]


def build_evaluation_sections(
    predictions: HeldOutPredictions,
    metrics: ClassificationMetrics,
    postprocessing: PostprocessingConfig,
    value_range: ValueRange | None,
    render_heatmap: Callable[[ImageSource], str],
) -> list[Section]:
    """Return the sections of an evaluation's report. `render_heatmap` returns a data URI that explains a prediction."""
    if not metrics.per_class:
        return []
    heatmaps = {
        index: render_heatmap(predictions.samples[index].source) for index in _rank_errors(predictions)[:MAX_HEATMAPS]
    }
    return [
        *_build_error_sections(predictions, metrics, value_range, heatmaps),
        *_build_confidence_sections(predictions, postprocessing),
    ]


def _rank_errors(predictions: HeldOutPredictions) -> list[int]:
    """Return the indices of the misclassified images, the most confident error first."""
    order = np.argsort(-predictions.compute_label_error_scores(), kind="stable")
    return order[~predictions.is_correct[order]].tolist()


def _format_caption(label: str, predicted_label: str, confidence: float) -> str:
    return f"Labeled {label}; predicted {predicted_label} ({confidence:.0%})"


def _make_figure(predictions: HeldOutPredictions, index: int, image: str) -> Figure:
    is_predicted = predictions.is_predicted[index]
    caption = _format_caption(
        predictions.format_classes(predictions.targets[index]),
        predictions.format_classes(is_predicted),
        predictions.probabilities[index][is_predicted].min(initial=1),
    )
    return Figure(image, caption, predictions.samples[index].name)


def _build_error_sections(
    predictions: HeldOutPredictions,
    metrics: ClassificationMetrics,
    value_range: ValueRange | None,
    heatmaps: Mapping[int, str],
) -> list[Section]:
    classes = predictions.classes
    worst_indices = _rank_errors(predictions)[:MAX_GALLERY_IMAGES]
    cells = {} if predictions.is_multilabel else _group_by_class_pair(predictions)
    if len(classes) > MAX_MATRIX_CLASSES:
        confused_pairs = [pair for pair in cells if pair[0] != pair[1]]
        cells = {pair: cells[pair] for pair in confused_pairs[:MAX_LISTED_CONFUSIONS]}
    images_per_cell = int(np.clip(MATRIX_IMAGE_BUDGET // max(len(cells), 1), 1, MAX_IMAGES_PER_CELL))
    shown_indices = set(worst_indices).union(*(indices[:images_per_cell] for indices in cells.values()))
    thumbnails = make_thumbnails({index: predictions.samples[index].source for index in shown_indices}, value_range)
    figures = {index: _make_figure(predictions, index, thumbnail) for index, thumbnail in thumbnails.items()}

    confusion_parts = _describe_confusions(classes, cells)
    for pair, indices in cells.items():
        cell_figures = [figures[index] for index in indices[:images_per_cell]]
        title = f"{classes[pair[0]]} predicted as {classes[pair[1]]}: {len(cell_figures)} of {len(indices):,}"
        confusion_parts.append(Gallery(cell_figures, title, _format_anchor(pair)))
    error_parts: list[Part] = [Gallery([figures[index] for index in worst_indices]) if worst_indices else "None."]
    if heatmaps:
        heatmap_figures = [_make_figure(predictions, index, heatmap) for index, heatmap in heatmaps.items()]
        error_parts.append(Gallery(heatmap_figures, "Bright regions led to the wrong prediction"))
    return [
        Section("Per-class metrics", [_build_class_table(metrics)]),
        Section("Confusion matrix", confusion_parts),
        Section("Most confident errors", error_parts),
    ]


def _group_by_class_pair(predictions: HeldOutPredictions) -> dict[ClassPair, list[int]]:
    """Return the image indices of each non-empty cell: the largest cell first, and the most doubtful label first."""
    pairs = list(zip(predictions.targets.argmax(axis=1).tolist(), predictions.is_predicted.argmax(axis=1).tolist()))
    cells = defaultdict(list)
    for index in np.argsort(-predictions.compute_label_error_scores(), kind="stable").tolist():
        cells[pairs[index]].append(index)
    return dict(sorted(cells.items(), key=lambda item: -len(item[1])))


def _format_anchor(pair: ClassPair) -> str:
    return f"cell-{pair[0]}-{pair[1]}"


def _describe_confusions(classes: Sequence[str], cells: Mapping[ClassPair, list[int]]) -> list[Part]:
    if not cells:
        return []
    if len(classes) > MAX_MATRIX_CLASSES:
        rows = [
            [classes[pair[0]], classes[pair[1]], Link(str(len(indices)), _format_anchor(pair))]
            for pair, indices in cells.items()
        ]
        table = Table(["Label", "Prediction", "Images"], rows)
        return ["The most frequent confusions. Select a count to see its images.", table]
    matrix_rows = []
    for true_index in range(len(classes)):
        counts = [len(cells.get((true_index, column), ())) for column in range(len(classes))]
        matrix_rows.append(
            [
                MatrixCell(count, count / max(sum(counts), 1), _format_anchor((true_index, column)) if count else "")
                for column, count in enumerate(counts)
            ]
        )
    matrix = ConfusionMatrix(classes, matrix_rows)
    return ["Rows are labels and columns are predictions. Select a count to see its images.", matrix]


def _build_class_table(metrics: ClassificationMetrics) -> Table:
    is_multilabel = metrics.leads == MEAN_AVERAGE_PRECISION
    header = ["Class, weakest first", "Images", "Precision", "Recall", "F1", "AUROC"]
    if is_multilabel:
        header.append("Average precision")
    rows = []
    for name, row in sorted(metrics.per_class.items(), key=lambda item: item[1].recall):
        values = [row.precision, row.recall, row.f1, row.auroc]
        if is_multilabel:
            values.append(row.average_precision)
        rows.append([name, f"{row.images:,}", *("none" if value is None else f"{value:.1%}" for value in values)])
    return Table(header, rows)


def _describe_label_issues(
    label_issues: Sequence[LabelIssue], predictions: HeldOutPredictions, data: TrainingData
) -> list[Part]:
    if not label_issues:
        return []
    shown_names = {predictions.samples[index].name for index in _rank_errors(predictions)[:MAX_GALLERY_IMAGES]}
    drawn_issues = [issue for issue in label_issues[:MAX_GALLERY_IMAGES] if issue.file not in shown_names]
    sources = {sample.name: sample.source for sample in data.samples}
    drawn_sources = {index: sources[issue.file or issue.path] for index, issue in enumerate(drawn_issues)}
    thumbnails = make_thumbnails(drawn_sources, data.preprocessing.value_range)
    figures = [
        Figure(thumbnails[index], _format_caption(issue.label, issue.looks_like, issue.confidence), issue.path)
        for index, issue in enumerate(drawn_issues)
    ]
    rows = [
        [issue.label, issue.looks_like, f"{issue.confidence:.0%}", issue.path]
        for issue in label_issues[:MAX_LISTED_LABEL_ISSUES]
    ]
    return [
        f"The list is cut at the estimated number of wrong labels, {len(label_issues):,}, and ranked by how "
        "confidently a model that had not seen the image rejects its label. model.json has all of it.",
        Gallery(figures),
        Table(["Label", "Prediction", "Confidence", "File"], rows),
    ]


def _build_confidence_sections(predictions: HeldOutPredictions, postprocessing: PostprocessingConfig) -> list[Section]:
    curve = predictions.compute_reliability()
    is_shown = curve.counts >= min(MIN_PREDICTIONS_PER_BIN, curve.counts.max())
    lines = [
        Line("this model", curve.confidences[is_shown].tolist(), curve.accuracies[is_shown].tolist()),
        Line("ideal", [0, 1], [0, 1], is_reference=True),
    ]
    sentence = (
        f"The calibration error is {100 * curve.calibration_error:.1f} points. That is the mean gap between the "
        "model's confidence and how often it is correct."
    )
    sections = [Section("Calibration", [sentence, build_plot(lines, "Confidence", "Accuracy", percent_axes="xy")])]
    class_sizes = predictions.targets.sum(axis=0)
    if len(class_sizes) == 2 and class_sizes.all() and not predictions.is_multilabel:
        threshold = postprocessing.binary_threshold
        positive_index = threshold.class_index if threshold else int(class_sizes.argmin())
        sections.append(_build_tradeoff_section(predictions, positive_index))
    return sections


def _build_tradeoff_section(predictions: HeldOutPredictions, class_index: int) -> Section:
    is_positive = predictions.targets[:, class_index]
    is_predicted = predictions.is_predicted[:, class_index]
    positive_count = int(is_positive.sum())
    negative_count = len(is_positive) - positive_count
    counts = count_at_thresholds(is_positive, predictions.probabilities[:, class_index])
    points = np.unique(np.linspace(0, len(counts.thresholds) - 1, MAX_CURVE_POINTS).astype(int))
    false_positive_rates = (counts.predicted_positives - counts.true_positives)[points] / negative_count
    false_negative_rates = 1 - counts.true_positives[points] / positive_count
    false_positive_count = int((is_predicted & ~is_positive).sum())
    false_negative_count = int((is_positive & ~is_predicted).sum())
    lines = [
        Line("any threshold", [0, *false_positive_rates], [1, *false_negative_rates]),
        Line("saved threshold", [false_positive_count / negative_count], [false_negative_count / positive_count]),
    ]
    name = predictions.classes[class_index]
    sentence = (
        f"At the saved threshold, the model misses {false_negative_count:,} of {positive_count:,} {name}, with "
        f"{format_count(false_positive_count, 'false positive')} among {format_count(negative_count, 'other image')}. "
        f"Training with {format_argument('recall', f'{name}=0.99')} moves the threshold."
    )
    plot = build_plot(lines, "False positive rate", "False negative rate", percent_axes="xy")
    return Section("False negatives against false positives", [sentence, plot])


def _describe_learning_curve(learning_curve: Sequence[tuple[int, float]], model_score: float | None) -> list[Part]:
    if len(learning_curve) < 2:
        return ["Not measured: that takes the default frozen backbone, a few dozen images and spare time."]
    gain = compute_gain_per_doubling(learning_curve)
    conclusion = "More images should help." if gain > MIN_USEFUL_GAIN else "More of the same images will add little."
    image_counts, scores = zip(*learning_curve)
    lines = [Line("frozen backbone", image_counts, scores)]
    if model_score is not None and model_score != scores[-1]:
        lines.append(Line("saved model", image_counts[-1:], [model_score]))
    return [
        f"The last doublings of the training set each changed the frozen backbone's score by {100 * gain:+.1f} points. "
        + conclusion,
        build_plot(lines, "Training images", "Held-out score", log_x=True),
    ]
