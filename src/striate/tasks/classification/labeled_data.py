"""The pipeline's training data with its classes and targets.

Shapes: N samples (all of `TrainingData.samples`), K classes. A `selection` is an (N,) mask or an array of indices.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from striate.data.classes import collect_classes
from striate.errors import DatasetError
from striate.estimators.sampling import sample_balanced_indices
from striate.evaluation.calibration import Calibration, compute_balanced_weights, compute_log_loss, fit_calibration
from striate.evaluation.ranking import compute_average_precision
from striate.io.image import ImageSource
from striate.tasks.classification.scoring import encode_targets
from striate.training.data import TrainingData

MAX_HOLDOUT_IMAGES = 2000
MIN_HOLDOUT_IMAGES_PER_CLASS = 5


@dataclass(frozen=True)
class LabeledData:
    """Training data whose validation images all have a class that is trained on.

    Attributes:
        classes: The labels of the readable training images.
        targets: Boolean (N, K).
    """

    data: TrainingData
    classes: list[str]
    targets: np.ndarray

    @classmethod
    def from_training_data(cls, data: TrainingData) -> LabeledData:
        """Encode the labels. Raises `DatasetError` if unreadable files leave too few classes."""
        dataset = data.audit.dataset
        classes = collect_classes(data.train_samples)
        if not classes:
            raise DatasetError(f"No readable training image in {dataset.name} has a label.")
        if len(classes) == 1 < len(collect_classes(sample for sample in dataset.samples if sample.split == "train")):
            raise DatasetError(f"Only class {classes[0]} has readable training images. Run `check` to see why.")
        targets = encode_targets(data.samples, classes)
        if not dataset.is_multilabel:
            data = replace(data, val_indices=data.val_indices[targets[data.val_indices].any(axis=1)])
        return cls(data, classes, targets)

    @property
    def is_multilabel(self) -> bool:
        return self.data.audit.dataset.is_multilabel

    @property
    def is_one_class(self) -> bool:
        return len(self.classes) == 1 and not self.is_multilabel

    @property
    def has_validation(self) -> bool:
        return len(self.data.val_indices) > 0

    @property
    def sources(self) -> list[ImageSource]:
        return [sample.source for sample in self.data.samples]

    @property
    def selection_metric_name(self) -> str:
        """The metric that `compute_score` returns."""
        return "mAP" if self.is_multilabel else "balanced accuracy"

    @cached_property
    def is_train(self) -> np.ndarray:
        return np.isin(np.arange(len(self.targets)), self.data.train_indices)

    @cached_property
    def is_val(self) -> np.ndarray:
        return np.isin(np.arange(len(self.targets)), self.data.val_indices)

    @cached_property
    def class_sizes(self) -> np.ndarray:
        """The (K,) numbers of training images, in which an image and its copies count once."""
        return np.einsum("n,nk->k", self.data.compute_copy_weights(self.is_train), self.targets[self.is_train])

    @cached_property
    def is_cross_validated(self) -> np.ndarray:
        """The (N,) mask of the training images whose out-of-fold prediction is a fair test."""
        class_count = len(self.classes)
        image_indices, class_indices = np.nonzero(self.targets & self.is_train[:, None])
        group_class_pairs = np.unique(self.data.group_ids[image_indices] * class_count + class_indices)
        # No fold can both learn and test a class whose training images are all one group.
        has_several_groups = np.bincount(group_class_pairs % class_count, minlength=class_count) >= 2
        is_eligible = self.is_train & ~self.data.is_inherited
        if self.is_multilabel or class_count == 1:
            return is_eligible & has_several_groups.any()
        return is_eligible & ~self.targets[:, ~has_several_groups].any(axis=1) & (has_several_groups.sum() > 1)

    def with_holdout(self, seed: int) -> LabeledData:
        """Return a copy with validation images, unless those would all have one class and so measure nothing."""
        if self.has_validation:
            return self
        max_count = max(MAX_HOLDOUT_IMAGES, MIN_HOLDOUT_IMAGES_PER_CLASS * len(self.classes))
        data = self.data.with_holdout(max_count, seed)
        if not self.is_multilabel and self.targets[data.val_indices].any(axis=0).sum() < 2:
            return self
        return replace(self, data=data)

    def sample_per_class(self, indices: np.ndarray, count: int) -> np.ndarray:
        """Return up to `count` of `indices`, drawn evenly from the classes, and distinct images before copies."""
        strata = self.targets[indices].argmax(axis=1)
        return indices[sample_balanced_indices(strata, count, self.data.copy_ids[indices])]

    def compute_weights(self, selection: np.ndarray) -> np.ndarray:
        """Return a weight per selected sample. Copies share one, and classes are balanced unless multi-label."""
        weights = self.data.compute_copy_weights(selection)
        return weights if self.is_multilabel else compute_balanced_weights(self.targets[selection], weights)

    def calibrate(self, scores: np.ndarray, selection: np.ndarray, default_scale: float) -> Calibration:
        """Call `fit_calibration` on held-out `scores`, which has a row per selected sample."""
        weights = self.data.compute_copy_weights(selection)
        targets = self.targets[selection]
        return fit_calibration(scores, targets, self.class_sizes, self.is_multilabel, default_scale, weights)

    def compute_loss(self, logits: np.ndarray, selection: np.ndarray) -> float:
        """Return the class-balanced log loss of `logits`, which has a row per selected sample."""
        return compute_log_loss(logits, self.targets[selection], self.compute_weights(selection), self.is_multilabel)

    def compute_score(self, logits: np.ndarray, selection: np.ndarray) -> float:
        """Return the balanced accuracy, or the mAP if multi-label, of `logits` with a row per selected sample."""
        targets = self.targets[selection]
        weights = self.compute_weights(selection)
        if self.is_multilabel:
            class_indices = np.flatnonzero(targets.any(axis=0))
            precisions = [
                compute_average_precision(targets[:, index], logits[:, index], weights) for index in class_indices
            ]
            return sum(precisions) / max(len(precisions), 1)
        is_correct = logits.argmax(axis=1) == targets.argmax(axis=1)
        return float(weights @ is_correct / weights.sum())
