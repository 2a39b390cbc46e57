"""A fitted classifier with its held-out predictions, and the rule that selects among several."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from striate.artifacts.manifest import BackboneConfig, TrainingRecord
from striate.distributed import broadcast_from_rank_zero
from striate.features.compiled_backbone import CompiledBackbone
from striate.tasks.classification.head import FittedHead
from striate.tasks.classification.labeled_data import LabeledData
from striate.transforms.preprocessing import Preprocessing

SAMPLE_FEATURE_COUNT = 8


@dataclass(frozen=True)
class TrainedNetwork:
    """A network that was trained by gradient descent, with its verified graph and its weights by state-dict key."""

    config: BackboneConfig
    graph: bytes = field(repr=False)
    weights: Mapping[str, np.ndarray] = field(repr=False)
    license: str | None


@dataclass(frozen=True, kw_only=True, eq=False)
class FittedClassifier:
    """A classifier that could be saved.

    Attributes:
        method: A description for people.
        logits: Shape (samples, classes). Valid only in `selection_mask` and for the user's validation images.
        ood_scores: Shape (samples,). Infinite for an image without a held-out score.
        selection_mask: Shape (samples,). The held-out images that calibrate, set thresholds and select.
        sample_features: The head's input for up to `SAMPLE_FEATURE_COUNT` training images.
        training_record: The fields that describe how it was fitted.
    """

    method: str
    preprocessing: Preprocessing
    head: FittedHead
    logits: np.ndarray
    ood_scores: np.ndarray
    selection_mask: np.ndarray
    sample_features: np.ndarray
    training_record: TrainingRecord
    frozen_backbones: Sequence[CompiledBackbone] = ()
    networks: Sequence[TrainedNetwork] = ()

    def compute_score(self, labeled: LabeledData, mask: np.ndarray | None = None) -> float:
        """Return `LabeledData.compute_score` on the images in `mask`, which defaults to `selection_mask`."""
        mask = self.selection_mask if mask is None else mask
        return labeled.compute_score(self.logits[mask], mask)


def select_classifier(
    classifiers: Sequence[FittedClassifier], baseline: FittedClassifier, labeled: LabeledData, mask: np.ndarray
) -> FittedClassifier:
    """Return the classifier with the least loss on the images in `mask`. This is a collective operation.

    The loss is less noisy than the score. A classifier that scores below `baseline` is chosen only if all do.
    """
    if len(classifiers) == 1:
        return classifiers[0]
    min_score = baseline.compute_score(labeled, mask)
    ranks = [
        (classifier.compute_score(labeled, mask) < min_score, labeled.compute_loss(classifier.logits[mask], mask))
        for classifier in classifiers
    ]
    return classifiers[broadcast_from_rank_zero(ranks.index(min(ranks)))]
