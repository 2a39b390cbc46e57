"""Out-of-distribution (OOD) scores: how far an image's features are from those of the training images.

Features are clipped tightly, so that a few extreme channels do not make an ordinary image an outlier, and compared by
cosine similarity. The score is the product of three terms:

- one minus the mean similarity to the nearest references;
- the variance that no combination of references explains, as in a Gaussian process;
- the features' mean square, once it is well past that of any ordinary image.

Shapes: N images, D features, R references.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from striate.estimators.sampling import batch_groups_by_size
from striate.estimators.standardization import MAX_STANDARD_SCORE, fit_standardization

EMBEDDING_CLIP = 0.5  # in standard deviations
MAX_TYPICAL_ENERGY = 3.0
NOISE_VARIANCE = 1.0
# Early layers respond to lighting and background more than to content.
EARLY_FEATURE_FRACTION = 0.45
EARLY_FEATURE_WEIGHT = 0.4
REFERENCES_PER_CLASS = 3
MIN_REFERENCE_COUNT = 1000
MAX_REFERENCE_COUNT = 3000
GROUPS_PER_NEIGHBOR = 5  # in an average class
MAX_NEIGHBOR_COUNT = 40


@dataclass(frozen=True)
class OODScorer:
    """A fitted scorer."""

    mean: np.ndarray  # (D,)
    scale: np.ndarray  # (D,)
    feature_weights: np.ndarray  # (D,)
    references: np.ndarray  # (R, D), unit vectors
    inverse_kernel: np.ndarray  # (R, R), of the references' similarities plus NOISE_VARIANCE on the diagonal
    neighbor_count: int

    def score_samples(self, features: np.ndarray) -> np.ndarray:
        """Map (N, D) features to (N,) scores, which are higher for outliers."""
        standardized = (features - self.mean) * self.scale
        similarities = _compute_embeddings(standardized, self.feature_weights) @ self.references.T
        variances = 1 - ((similarities @ self.inverse_kernel) * similarities).sum(axis=1)
        distances = _compute_neighbor_distances(similarities, self.neighbor_count)
        return distances * variances * _compute_energy_factors(standardized)


def get_reference_count(class_count: int) -> int:
    """Return how many training images to keep as references, at most."""
    return int(np.clip(REFERENCES_PER_CLASS * class_count, MIN_REFERENCE_COUNT, MAX_REFERENCE_COUNT))


def make_feature_weights(feature_counts: Sequence[int]) -> np.ndarray:
    """Return (D,) weights for the concatenated features of backbones, each ordered from early layers to late."""
    is_early = np.concatenate([np.arange(count) < EARLY_FEATURE_FRACTION * count for count in feature_counts])
    return np.where(is_early, EARLY_FEATURE_WEIGHT, 1)


def fit_ood_scorer(
    features: np.ndarray, groups: np.ndarray, class_count: int, feature_weights: np.ndarray
) -> tuple[OODScorer, np.ndarray]:
    """Fit a scorer with every row of `features` as a reference.

    Args:
        features: float32 (R, D).
        groups: (R,) integers. Images of one group are held out together.
        class_count: With the number of groups, it sets how many neighbors are averaged.
        feature_weights: (D,).

    Returns:
        The scorer, and each reference's (R,) score with its own group held out. That score is infinite if too few
        references remain.
    """
    mean, scale = fit_standardization(features)
    feature_weights = feature_weights.astype(np.float32)
    standardized = (features - mean) * scale
    references = _compute_embeddings(standardized, feature_weights)
    similarities = references @ references.T
    inverse_kernel = np.linalg.inv(similarities + NOISE_VARIANCE * np.eye(len(references), dtype=np.float32))
    groups_per_class = len(np.unique(groups)) // class_count
    neighbor_count = int(np.clip(groups_per_class // GROUPS_PER_NEIGHBOR, 1, MAX_NEIGHBOR_COUNT))

    variances = np.empty(len(references))
    for indices in batch_groups_by_size(groups):
        covariances = np.linalg.inv(inverse_kernel[indices[:, :, None], indices[:, None]])
        variances[indices] = covariances.diagonal(axis1=1, axis2=2) - NOISE_VARIANCE
    is_same_group = groups[:, None] == groups
    distances = _compute_neighbor_distances(np.where(is_same_group, -np.inf, similarities), neighbor_count)
    held_out_scores = distances * variances.clip(1e-6) * _compute_energy_factors(standardized)
    return OODScorer(mean, scale, feature_weights, references, inverse_kernel, neighbor_count), held_out_scores


def _compute_embeddings(standardized: np.ndarray, feature_weights: np.ndarray) -> np.ndarray:
    embeddings = standardized.clip(-EMBEDDING_CLIP, EMBEDDING_CLIP) * feature_weights
    return embeddings / (np.linalg.norm(embeddings, axis=1, keepdims=True) + 1e-6)


def _compute_energy_factors(standardized: np.ndarray) -> np.ndarray:
    energies = (standardized.clip(-MAX_STANDARD_SCORE, MAX_STANDARD_SCORE) ** 2).mean(axis=1)
    return (energies / MAX_TYPICAL_ENERGY).clip(1)


def _compute_neighbor_distances(similarities: np.ndarray, neighbor_count: int) -> np.ndarray:
    nearest_similarities = np.partition(similarities, -neighbor_count, axis=1)[:, -neighbor_count:]
    return 1 - nearest_similarities.mean(axis=1)
