"""Matching candidates with annotated objects, and the precision and recall that each score threshold gives."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from striate.structures.annotations import ObjectAnnotations
from striate.structures.boxes import compute_box_areas, compute_box_intersections, compute_box_iou, match_boxes
from striate.tasks.detection.candidates import MATCH_IOU_THRESHOLD, Candidates


@dataclass(frozen=True)
class MatchResult:
    """One image's candidates, matched with its annotations.

    Attributes:
        target_indices: For each candidate, an index into `annotations.instances`, or -1.
        is_ignored: For each candidate, whether it is unmatched and lies on a crowd or a difficult object. It is then
            neither a true nor a false positive.
    """

    annotations: ObjectAnnotations
    candidates: Candidates
    target_indices: np.ndarray
    is_ignored: np.ndarray

    def find_true_positives(self, score_threshold: float) -> list[int]:
        """Return the indices of the accepted candidates that match an object."""
        return np.flatnonzero((self.candidates.scores >= score_threshold) & (self.target_indices >= 0)).tolist()

    def find_false_positives(self, score_threshold: float) -> list[int]:
        """Return the indices of the accepted candidates that match no object."""
        is_unmatched = (self.target_indices < 0) & ~self.is_ignored
        return np.flatnonzero((self.candidates.scores >= score_threshold) & is_unmatched).tolist()

    def find_false_negatives(self, score_threshold: float, classes: Collection[str]) -> list[int]:
        """Return the indices of the scored objects of `classes` that no accepted candidate matches."""
        matched_indices = set(self.target_indices[self.candidates.scores >= score_threshold].tolist())
        return [
            index
            for index, instance in enumerate(self.annotations.instances)
            if instance.is_scored and instance.label in classes and index not in matched_indices
        ]


def match_candidates(annotations: ObjectAnnotations, candidates: Candidates, classes: Sequence[str]) -> MatchResult:
    """Match greedily by descending score, within each class, as COCO does."""
    instances = annotations.instances
    class_indices = {name: index for index, name in enumerate(classes)}
    boxes = np.array([instance.box for instance in instances]).reshape(-1, 4)
    target_classes = np.array([class_indices.get(instance.label, -1) for instance in instances], int)
    is_scored = np.array([instance.is_scored for instance in instances], bool)
    is_crowd = np.array([instance.is_crowd for instance in instances], bool)

    iou_matrix = compute_box_iou(candidates.boxes, boxes)
    # A crowd holds many objects, so its overlap is measured against the candidate's area only.
    crowd_intersections = compute_box_intersections(candidates.boxes, boxes[is_crowd])
    candidate_areas = compute_box_areas(candidates.boxes)[:, None]
    crowd_overlaps = crowd_intersections / candidate_areas
    iou_matrix[:, is_crowd] = crowd_overlaps
    iou_matrix *= candidates.class_indices[:, None] == target_classes

    target_indices = match_boxes(iou_matrix * is_scored, MATCH_IOU_THRESHOLD)
    is_ignored = (target_indices < 0) & (iou_matrix[:, ~is_scored] >= MATCH_IOU_THRESHOLD).any(axis=1)
    return MatchResult(annotations, candidates, target_indices, is_ignored)


@dataclass(frozen=True)
class PrecisionRecallCurve:
    """The candidates of all images, by descending score.

    Attributes:
        scores: Shape (candidates,).
        true_positive_counts: The true positives among the candidates up to and including each one.
        object_count: The number of scored objects.
    """

    scores: np.ndarray
    true_positive_counts: np.ndarray
    object_count: int

    @classmethod
    def from_matches(cls, results: Sequence[MatchResult], object_count: int) -> Self:
        """Rank the candidates that are not ignored."""
        scores = np.concatenate([[], *(result.candidates.scores[~result.is_ignored] for result in results)])
        is_matched = np.concatenate([[], *(result.target_indices[~result.is_ignored] >= 0 for result in results)])
        order = np.argsort(-scores, kind="stable")
        return cls(scores[order], is_matched[order].cumsum(), object_count)

    @property
    def predicted_positive_counts(self) -> np.ndarray:
        """The number of candidates up to and including each one."""
        return np.arange(1, len(self.scores) + 1)

    def count_positives(self, score_threshold: float) -> tuple[int, int]:
        """Return the number of true positives and of predicted positives at a threshold."""
        predicted_count = int((self.scores >= score_threshold).sum())
        true_count = int(self.true_positive_counts[predicted_count - 1]) if predicted_count else 0
        return true_count, predicted_count
