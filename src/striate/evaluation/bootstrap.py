"""The bootstrap over groups of images, for metrics whose variance has no closed form.

A metric is written as a function of statistics that add up over images, such as pixel counts. A resample is then a
weighted sum of those, so nothing is predicted or matched again. Groups are merged at random into a bounded number of
blocks, which are resampled in their place, so the cost does not grow with the data set.

Shapes: N images, B blocks, R resamples.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from striate.data.audit.audit import Audit
from striate.data.dataset import Sample
from striate.evaluation.intervals import compute_effective_count, compute_fraction_interval

RESAMPLE_COUNT = 200
MAX_BLOCK_COUNT = 200
MAX_RECALL_LEVELS = 100
SEED = 0


@dataclass(frozen=True)
class GroupBootstrap:
    """Seeded resamples of a set of images, each of which draws whole groups with replacement.

    Attributes:
        block_indices: Shape (N,). The block of each image.
        draw_counts: Shape (R, B). How often each resample drew each block.
        group_count: The effective number of groups, which is lower than their number if their sizes differ.
    """

    block_indices: np.ndarray
    draw_counts: np.ndarray
    group_count: float

    @classmethod
    def from_group_ids(cls, group_ids: np.ndarray, weights: np.ndarray | None = None) -> Self:
        """Draw the resamples for at least one image. `weights` give each image's part in the metric, if unequal."""
        group_indices = np.unique(group_ids, return_inverse=True)[1]
        group_weights = np.bincount(group_indices, weights)
        block_count = min(len(group_weights), MAX_BLOCK_COUNT)
        rng = np.random.default_rng(SEED)
        group_blocks = rng.permutation(len(group_weights)) % block_count
        draw_counts = rng.multinomial(block_count, np.full(block_count, 1 / block_count), RESAMPLE_COUNT)
        return cls(group_blocks[group_indices], draw_counts.astype(float), compute_effective_count(group_weights))

    @property
    def block_count(self) -> int:
        return self.draw_counts.shape[1]

    @property
    def variance_correction(self) -> float:
        """Bessel's correction, since resamples vary less than new data do. It is 0 for one group."""
        return self.group_count / (self.group_count - 1) if self.group_count > 1 else 0.0

    def resample_sums(self, statistics: np.ndarray) -> np.ndarray:
        """Return each resample's sum of per-image `statistics`: from shape (N, ...) to (R, ...)."""
        block_sums = np.zeros((self.block_count, *statistics.shape[1:]))
        np.add.at(block_sums, self.block_indices, statistics)
        return self.resample_block_sums(block_sums)

    def resample_block_sums(self, block_sums: np.ndarray) -> np.ndarray:
        """Return each resample's sum of statistics that are summed by block already: from (B, ...) to (R, ...)."""
        return np.tensordot(self.draw_counts, block_sums, 1)

    def resample_average_precision(
        self,
        scores: np.ndarray,
        true_positives: np.ndarray,
        false_positives: np.ndarray,
        image_indices: np.ndarray,
        positive_counts: np.ndarray,
    ) -> np.ndarray:
        """Return one class's average precision in each resample, or NaN where it has no positive.

        Precision is measured at up to `MAX_RECALL_LEVELS` thresholds, which is enough for a variance.

        Args:
            scores: Shape (predictions,).
            true_positives: The weight, usually 0 or 1, with which each prediction is a true positive.
            false_positives: Likewise. A prediction that is ignored is 0 in both.
            image_indices: The image of each prediction.
            positive_counts: Shape (N,). The positives in each image, whether or not they were predicted.
        """
        positive_scores = np.sort(scores[true_positives > 0])
        thresholds = positive_scores[:: len(positive_scores) // MAX_RECALL_LEVELS + 1]
        # Level 0 has the highest scores, and the last level those below every threshold.
        levels = len(thresholds) - np.searchsorted(thresholds, scores, side="right")
        level_count = len(thresholds) + 1
        cells = self.block_indices[image_indices] * level_count + levels

        def resample_levels(weights: np.ndarray) -> np.ndarray:
            counts = np.bincount(cells, weights, self.block_count * level_count)
            return self.resample_block_sums(counts.reshape(-1, level_count))

        true_counts = resample_levels(true_positives)
        predicted_counts = true_counts + resample_levels(false_positives)
        precisions = np.nan_to_num(divide_or_nan(true_counts.cumsum(axis=1), predicted_counts.cumsum(axis=1)))
        return divide_or_nan((true_counts * precisions).sum(axis=1), self.resample_sums(positive_counts))

    def compute_variance(self, resampled_values: np.ndarray) -> float:
        """Return a metric's variance from its (R,) values, in which NaN means undefined. It is 0 for one group."""
        defined_values = resampled_values[~np.isnan(resampled_values)]
        return float(defined_values.var() * self.variance_correction) if len(defined_values) else 0.0

    def compute_interval(
        self, value: float, resampled_values: np.ndarray, max_effective_size: float = math.inf
    ) -> list[float]:
        """Call `compute_fraction_interval` for a metric, given its `value` on the images and in each resample."""
        variance = self.compute_variance(resampled_values)
        return list(compute_fraction_interval(value, variance, self.group_count, max_effective_size))


def find_group_ids(audit: Audit, samples: Sequence[Sample]) -> np.ndarray:
    """Return the id of the group in which `audit` put each of `samples`."""
    group_ids_by_name = dict(zip((sample.name for sample in audit.samples), audit.group_ids.tolist(), strict=True))
    return np.array([group_ids_by_name[sample.name] for sample in samples], int)


def divide_or_nan(numerators: np.ndarray, denominators: np.ndarray) -> np.ndarray:
    """Divide arrays of one shape, with NaN where the denominator is 0."""
    return np.divide(numerators, denominators, out=np.full(numerators.shape, np.nan), where=denominators != 0)


def average_over_classes(class_values: np.ndarray) -> np.ndarray:
    """Return the mean over the last axis of the values that are not NaN, or NaN if all are."""
    return divide_or_nan(np.nansum(class_values, axis=-1), (~np.isnan(class_values)).sum(axis=-1))
