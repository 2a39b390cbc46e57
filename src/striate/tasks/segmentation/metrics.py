"""A segmenter's metrics: IoU and Dice from pixel counts over a whole data set.

Pixel counts have shape (3, classes). The rows are the true positives, the target pixels and the predicted pixels.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from striate.evaluation.bootstrap import GroupBootstrap, average_over_classes, divide_or_nan
from striate.evaluation.metrics import NO_METRIC_HEADLINE, MetricsSummary
from striate.serialization import JsonRecord, json_field
from striate.structures.masks import IGNORE_INDEX
from striate.tasks.dense.metrics import WEAKEST_CLASS_COUNT, DenseMetrics

# Bounds the temporary arrays of `count_pixels`.
PIXELS_PER_CHUNK = 2**22


@dataclass(frozen=True, kw_only=True)
class SegmentationClassMetrics(JsonRecord):
    """One class's IoU and Dice coefficient, and its `share` of the labeled pixels."""

    iou: float = json_field("iou", default=0.0)
    dice: float = json_field("dice", default=0.0)
    share: float = json_field("share", default=0.0)


@dataclass(frozen=True, kw_only=True)
class SegmentationMetrics(DenseMetrics):
    """Metrics at the masks' own resolution. They are None if no pixel is labeled.

    Attributes:
        miou: The mean IoU over the classes that occur in the targets or in the predictions.
        dice: The mean Dice coefficient over the same classes.
        pixel_accuracy: The fraction of the labeled pixels that are predicted correctly.
        per_class: For each of those classes.
    """

    miou: float | None = json_field("miou", default=None)
    dice: float | None = json_field("dice", default=None)
    pixel_accuracy: float | None = json_field("pixel_accuracy", default=None)
    per_class: dict[str, SegmentationClassMetrics] = json_field("per_class", default_factory=dict)

    @property
    def baseline_description(self) -> str:
        largest_class = max(self.per_class, key=lambda name: self.per_class[name].share)
        return f"predicting {largest_class} for every pixel"

    def describe_scores(self) -> MetricsSummary:
        if self.miou is None:
            line = f"{NO_METRIC_HEADLINE}: that requires unseen images with labeled pixels."
            return MetricsSummary(NO_METRIC_HEADLINE, [line])
        headline = f"{self.miou:.1%} mIoU"
        weakest = sorted(self.per_class.items(), key=lambda item: item[1].iou)[:WEAKEST_CLASS_COUNT]
        rows = (f"{name} has IoU {row.iou:.1%} and Dice {row.dice:.1%}" for name, row in weakest)
        largest_share = max(row.share for row in self.per_class.values())
        lines = [
            f"{headline}{self.describe_interval()}, on {self.describe_scored_images()}.",
            f"Weakest classes: {'; '.join(rows)}.",
            f"Pixel accuracy is {self.pixel_accuracy:.1%}; {self.baseline_description} gives {largest_share:.1%}.",
        ]
        return MetricsSummary(headline, lines)


def count_pixels(target: np.ndarray, prediction: np.ndarray, class_count: int) -> np.ndarray:
    """Return the pixel counts of two uint8 class maps of one shape, leaving out targets of `IGNORE_INDEX`."""
    pair_counts = np.zeros((IGNORE_INDEX + 1) * class_count, np.int64)
    rows_per_chunk = PIXELS_PER_CHUNK // target.shape[1] + 1
    for top in range(0, len(target), rows_per_chunk):
        rows = slice(top, top + rows_per_chunk)
        pairs = target[rows].astype(np.uint16) * class_count + prediction[rows]
        pair_counts += np.bincount(pairs.ravel(), minlength=len(pair_counts))
    confusion_matrix = pair_counts.reshape(-1, class_count)[:class_count]
    return np.stack([confusion_matrix.diagonal(), confusion_matrix.sum(axis=1), confusion_matrix.sum(axis=0)])


def compute_mean_iou(pixel_counts: np.ndarray) -> float | None:
    """Return the mean IoU over the classes that have any pixel, or None if none has."""
    return float(_compute_mean_ious(pixel_counts[None])[0]) if pixel_counts.any() else None


def compute_segmentation_metrics(
    block_counts: np.ndarray, classes: Sequence[str], bootstrap: GroupBootstrap
) -> SegmentationMetrics:
    """Compute the metrics from the pixel counts of each block of `bootstrap`, of shape (blocks, 3, classes)."""
    pixel_counts = block_counts.sum(axis=0)
    labeled_pixel_count = int(pixel_counts[1].sum())
    if not labeled_pixel_count:
        return SegmentationMetrics(leads="miou")
    per_class = {
        name: SegmentationClassMetrics(
            iou=true_positives / (target_count + predicted_count - true_positives),
            dice=2 * true_positives / (target_count + predicted_count),
            share=target_count / labeled_pixel_count,
        )
        for name, (true_positives, target_count, predicted_count) in zip(classes, pixel_counts.T.tolist())
        if target_count + predicted_count
    }
    mean_iou = float(np.mean([row.iou for row in per_class.values()]))
    shares = [row.share for row in per_class.values() if row.share]
    return SegmentationMetrics(
        leads="miou",
        miou=mean_iou,
        interval=bootstrap.compute_interval(mean_iou, _compute_mean_ious(bootstrap.resample_block_sums(block_counts))),
        # Predicting the largest class everywhere gives it its share as IoU, and every other class 0.
        baseline=max(shares) / len(shares) if len(shares) > 1 else None,
        dice=float(np.mean([row.dice for row in per_class.values()])),
        pixel_accuracy=float(pixel_counts[0].sum() / labeled_pixel_count),
        per_class=per_class,
        absent_classes=[name for name in classes if name not in per_class],
    )


def _compute_mean_ious(pixel_counts: np.ndarray) -> np.ndarray:
    """Return the mean IoU of each set of pixel counts in an array of shape (sets, 3, classes)."""
    true_positives, target_counts, predicted_counts = pixel_counts.swapaxes(0, 1)
    return average_over_classes(divide_or_nan(true_positives, target_counts + predicted_counts - true_positives))
