"""The base class of the detection heads that are trained by gradient descent."""

from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from striate.structures.annotations import InstanceAnnotation, ObjectAnnotations
from striate.tasks.dense.model import TrainableHead
from striate.tasks.dense.targets import ViewTarget
from striate.tasks.detection.candidates import Candidates
from striate.tasks.detection.coco import evaluate_detections
from striate.tasks.detection.model.postprocessing import Detections

BOX_OUTPUT_AXES = {name: {0: "objects"} for name in ("boxes", "scores", "labels")}
# Validation scores this many candidates per view beyond the number of its objects. The rest cost time and add no AP.
EXTRA_VALIDATION_CANDIDATES = 100


class DetectionHead[TargetBatch](TrainableHead[TargetBatch]):
    """A head that predicts boxes, and is validated by their mAP50."""

    validation_metric = "mAP50"

    def __init__(self, channels_by_stride: Mapping[int, int], class_count: int) -> None:
        super().__init__(channels_by_stride)
        self.output_axes = BOX_OUTPUT_AXES
        self.class_count = class_count

    @abstractmethod
    def detect_boxes(self, feature_maps: list[Tensor], proposals: Tensor | None = None) -> Detections:
        """Return the detections in the standardized maps of one image, without masks."""

    def predict(self, feature_maps: list[Tensor], proposals: Tensor | None = None) -> tuple[Tensor, ...]:
        return self.detect_boxes(feature_maps, proposals)

    def compute_validation_score(self, views: Iterable[tuple[list[Tensor], ViewTarget]]) -> float | None:
        classes = [str(index) for index in range(self.class_count)]
        annotations = []
        candidates = []
        for feature_maps, target in views:
            height, width = (side * self.strides[0] for side in feature_maps[0].shape[2:])
            proposals = None
            if self.takes_proposals:
                proposals = torch.from_numpy(add_window_box(target.proposals, width, height)).to(feature_maps[0].device)
            max_count = len(target.boxes) + EXTRA_VALIDATION_CANDIDATES
            detections = self.detect_boxes(feature_maps, proposals)
            view_candidates = Candidates(*(values[:max_count].numpy(force=True) for values in detections))
            candidates.append(view_candidates)
            annotations.append(ObjectAnnotations((width, height), _build_instances(target, view_candidates, classes)))
        precisions = evaluate_detections(annotations, candidates, classes).precisions
        return float(np.mean([precision.ap50 for precision in precisions.values()])) if precisions else None


def add_window_box(proposals: np.ndarray, width: int, height: int) -> np.ndarray:
    """Append the whole window to float32 proposals of shape (P, 4), so that no view has none."""
    return np.concatenate([proposals, np.array([[0, 0, width, height]], np.float32)])


def _build_instances(
    target: ViewTarget, candidates: Candidates, classes: Sequence[str]
) -> tuple[InstanceAnnotation, ...]:
    """Return a view's objects, and its ignored regions as crowds of every predicted class."""
    objects = [
        InstanceAnnotation(classes[class_index], tuple(box))
        for class_index, box in zip(target.class_indices, target.boxes.tolist())
    ]
    crowds = [
        InstanceAnnotation(classes[class_index], tuple(box), is_crowd=True)
        for class_index in np.unique(candidates.class_indices)
        for box in target.ignored_boxes.tolist()
    ]
    return (*objects, *crowds)
