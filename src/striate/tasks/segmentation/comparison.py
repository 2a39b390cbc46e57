"""Comparing two forms of one segmenter."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np

from striate.inference.comparison import Comparison
from striate.tasks.segmentation.stitching import LogitBand

# Hundreds of images are compared at once, so each keeps the probabilities of only about this many positions per band.
SAMPLED_POSITION_COUNT = 4096


@dataclass(frozen=True)
class SegmentationComparable:
    """One image's result at the resolution of the logits, for verifying an export.

    Attributes:
        class_indices: The predicted class at every position, flattened.
        probabilities: Shape (classes, sampled positions).
    """

    class_indices: np.ndarray
    probabilities: np.ndarray

    @classmethod
    def from_bands(cls, bands: Iterable[LogitBand]) -> Self:
        """Reduce the logits of one image."""
        class_indices = []
        probabilities = []
        for _, logits in bands:
            class_indices.append(logits.argmax(axis=0).astype(np.uint8).ravel())
            step = max(1, math.ceil(math.sqrt(logits[0].size / SAMPLED_POSITION_COUNT)))
            sampled_logits = logits[:, ::step, ::step].reshape(len(logits), -1)
            exponentials = np.exp(sampled_logits - sampled_logits.max(axis=0))
            probabilities.append((exponentials / exponentials.sum(axis=0)).astype(np.float16))
        return cls(np.concatenate(class_indices), np.concatenate(probabilities, axis=1))

    def compare(self, reference: SegmentationComparable) -> Comparison:
        """Return the fraction of equal pixels, and the total variation distance between the probabilities.

        The most frequent class and all the others contribute equally to that distance. A graph that predicts only
        background therefore fails, even where the background is 99% of the image.
        """
        distances = np.abs(self.probabilities.astype(np.float32) - reference.probabilities).sum(axis=0) / 2
        reference_classes = reference.probabilities.argmax(axis=0)
        is_majority = reference_classes == np.bincount(reference_classes).argmax()
        group_distances = [distances[is_member].mean() for is_member in (is_majority, ~is_majority) if is_member.any()]
        return Comparison(
            float(np.mean(self.class_indices == reference.class_indices)), float(np.mean(group_distances))
        )
