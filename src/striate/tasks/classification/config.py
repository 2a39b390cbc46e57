"""A classifier's graph outputs, and the stored settings that turn its probabilities into labels."""

from dataclasses import dataclass

import numpy as np

from striate.artifacts.artifact import Artifact
from striate.serialization import json_field

PROBABILITIES_OUTPUT = "probabilities"  # (images, classes)
OOD_SCORE_OUTPUT = "unfamiliarity"  # (images,), before division by `ood_threshold`
LOGITS_OUTPUT = "logits"  # (images, classes)
OUTPUT_NAMES = (PROBABILITIES_OUTPUT, OOD_SCORE_OUTPUT, LOGITS_OUTPUT)
# A trained network's own graph outputs these uncalibrated (images, classes) scores, after its features.
NETWORK_SCORES_OUTPUT = "scores"


@dataclass(frozen=True)
class BinaryThreshold:
    """The decision rule of a two-class model: predict `class_index` from a probability of `threshold` upward."""

    class_index: int = json_field("class")
    threshold: float = json_field("threshold")


@dataclass(frozen=True, kw_only=True)
class PostprocessingConfig:
    """The manifest's `decision` section.

    Attributes:
        is_multilabel: Whether an image may have any number of labels.
        ood_threshold: An image with a higher out-of-distribution score is unfamiliar. None flags no image.
        class_thresholds: For a multi-label model, the minimum probability of each class.
        binary_threshold: Set by the `recall` option.
        class_ids: For a published ImageNet network, the WordNet id of each class.
    """

    is_multilabel: bool = json_field("multilabel", default=False)
    ood_threshold: float | None = json_field("unfamiliar_above", default=None)
    class_thresholds: list[float] | None = json_field("thresholds", default=None, omit_none=True)
    binary_threshold: BinaryThreshold | None = json_field("recall", default=None, omit_none=True)
    class_ids: list[str] | None = json_field("class_ids", default=None, omit_none=True)

    @classmethod
    def from_artifact(cls, artifact: Artifact) -> PostprocessingConfig:
        """Parse the section of a saved classifier."""
        return artifact.parse_section(cls, artifact.manifest.postprocessing)

    def select_classes(self, probabilities: np.ndarray) -> np.ndarray:
        """Map (images, classes) probabilities to a boolean mask of the predicted classes, of the same shape."""
        if self.is_multilabel:
            return probabilities >= np.array(self.class_thresholds)
        class_indices = probabilities.argmax(axis=1)
        if self.binary_threshold:
            positive_index = self.binary_threshold.class_index
            is_positive = probabilities[:, positive_index] >= self.binary_threshold.threshold
            class_indices = np.where(is_positive, positive_index, 1 - positive_index)
        return class_indices[:, None] == np.arange(probabilities.shape[1])
