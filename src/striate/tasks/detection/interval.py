"""The confidence interval of a detector's mAP.

Shapes: D detections of one class, G annotations of that class, T IoU thresholds.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from striate.evaluation.bootstrap import GroupBootstrap, average_over_classes


@dataclass(frozen=True)
class ImageOverlaps:
    """The detections and annotations of one class in one image.

    Attributes:
        scores: Shape (D,), descending.
        iou_matrix: Shape (D, G).
        is_scored: Shape (G,). False for an annotation that is neither counted nor penalized, such as a crowd.
    """

    image_index: int
    scores: np.ndarray
    iou_matrix: np.ndarray
    is_scored: np.ndarray

    def match_detections(self, iou_thresholds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Match greedily at all thresholds at once, and return the (D, T) masks of true and of false positives."""
        scored_ious = self.iou_matrix[:, self.is_scored]
        is_true_positive = np.zeros((len(self.scores), len(iou_thresholds)), bool)
        is_unmatched = np.ones((len(iou_thresholds), scored_ious.shape[1]), bool)
        threshold_indices = np.arange(len(iou_thresholds))
        for index in np.flatnonzero((scored_ious >= iou_thresholds.min()).any(axis=1)):
            remaining_ious = is_unmatched * scored_ious[index]
            target_indices = remaining_ious.argmax(axis=1)
            is_true_positive[index] = remaining_ious[threshold_indices, target_indices] >= iou_thresholds
            is_unmatched[threshold_indices, target_indices] &= ~is_true_positive[index]
        is_ignored = self.iou_matrix[:, ~self.is_scored].max(axis=1, initial=0)[:, None] >= iou_thresholds
        return is_true_positive, ~is_true_positive & ~is_ignored


def compute_map_interval(
    mean_average_precision: float,
    class_overlaps: Iterable[Sequence[ImageOverlaps]],
    iou_thresholds: np.ndarray,
    group_ids: np.ndarray,
) -> list[float]:
    """Return the 95% interval of the mean AP over classes and `iou_thresholds`.

    Args:
        class_overlaps: For each class that has a scored object, the images with a detection or an annotation of it.
        group_ids: The group of each image.
    """
    overlap_lists = list(class_overlaps)
    object_counts = np.zeros((len(overlap_lists), len(group_ids)))
    for class_counts, images in zip(object_counts, overlap_lists):
        class_counts[[image.image_index for image in images]] = [image.is_scored.sum() for image in images]
    # An image without objects is no evidence of recall, so it does not count as a group.
    bootstrap = GroupBootstrap.from_group_ids(group_ids, object_counts.sum(axis=0))
    class_precisions = [
        _resample_class(bootstrap, images, class_counts, iou_thresholds)
        for images, class_counts in zip(overlap_lists, object_counts)
    ]
    return bootstrap.compute_interval(mean_average_precision, average_over_classes(np.transpose(class_precisions)))


def _resample_class(
    bootstrap: GroupBootstrap, images: Sequence[ImageOverlaps], object_counts: np.ndarray, iou_thresholds: np.ndarray
) -> np.ndarray:
    """Return one class's AP in each resample, averaged over the thresholds."""
    scores = np.concatenate([image.scores for image in images])
    image_indices = np.repeat([image.image_index for image in images], [len(image.scores) for image in images])
    matches = [image.match_detections(iou_thresholds) for image in images]
    is_true_positive, is_false_positive = map(np.concatenate, zip(*matches))
    precisions = [
        bootstrap.resample_average_precision(scores, true_positives, false_positives, image_indices, object_counts)
        for true_positives, false_positives in zip(is_true_positive.T, is_false_positive.T)
    ]
    return np.mean(precisions, axis=0)
