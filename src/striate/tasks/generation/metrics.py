"""A GAN's metrics: the Frechet distance on the default backbone's features, and a check for memorized images."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from PIL import Image

from striate.concurrency import map_in_threads
from striate.evaluation.bootstrap import GroupBootstrap
from striate.evaluation.intervals import compute_t_quantile
from striate.evaluation.metrics import NO_METRIC_HEADLINE, Metrics, MetricsSummary
from striate.features.compiled_backbone import FEATURES_OUTPUT
from striate.features.image_cache import DecodedImageCache
from striate.inference.backend import Backend
from striate.serialization import json_field

FRECHET_INPUT_SIZE = 64
# The default backbone's features end with this many from its last block.
FRECHET_FEATURE_COUNT = 768
MIN_FRECHET_IMAGES = 2
MIN_TOTAL_VARIANCE = 1e-12
# Eigenvalues below this fraction of the largest are rounding errors.
MIN_RELATIVE_EIGENVALUE = 1e-14
MAX_FRECHET_IMAGES = 1000
# A sample is a copy if it is this many times nearer to a training image than the median unseen image is.
COPY_DISTANCE_RATIO = 3
NEAREST_NEIGHBOR_CHUNK_SIZE = 2048


@dataclass(frozen=True, kw_only=True)
class GenerationMetrics(Metrics):
    """The metrics of a GAN. Only training computes the last two, since they need the training images.

    `interval` is for the distance on this number of images, and is None if they are all one group.

    Attributes:
        frechet: `compute_frechet_distance` between unseen images and as many samples. Lower is better.
        frechet_of_real: The same with training images in place of the samples, as a lower bound.
        copies: The fraction of samples that are near copies of a training image.
    """

    leads: str = json_field("leads", default="frechet")
    frechet: float | None = json_field("frechet", default=None)
    frechet_of_real: float | None = json_field("frechet_of_real", default=None, omit_none=True)
    copies: float | None = json_field("copies", default=None, omit_none=True)

    def format_value(self, value: float) -> str:
        return f"{value:.3f}"

    def describe_scores(self) -> MetricsSummary:
        if self.frechet is None:
            reason = f"{NO_METRIC_HEADLINE}: the Frechet distance requires at least {MIN_FRECHET_IMAGES} unseen images."
            return MetricsSummary(NO_METRIC_HEADLINE, [reason])
        headline = f"{self.frechet:.3f} Frechet distance"
        lines = [
            f"{headline}{self.describe_interval()}, on ConvNeXt features of {self.describe_scored_images()} and as "
            "many samples. Lower is better. It is not Inception FID, and it falls as more images are compared."
        ]
        if self.frechet_of_real is not None:
            lines.append(f"Real training images in place of the samples score {self.frechet_of_real:.3f}.")
        if self.copies is not None:
            lines.append(
                f"{self.copies:.0%} of the samples are {COPY_DISTANCE_RATIO} times nearer to a training image than the "
                "median unseen image is."
            )
        return MetricsSummary(headline, lines)


def compute_frechet_features(backbone: Backend, images: Iterable[np.ndarray]) -> np.ndarray:
    """Map uint8 RGB images to float64 features of shape (images, FRECHET_FEATURE_COUNT), on all cores."""

    def compute_features(image: np.ndarray) -> np.ndarray:
        resized = Image.fromarray(image).resize((FRECHET_INPUT_SIZE, FRECHET_INPUT_SIZE), Image.Resampling.BICUBIC)
        return backbone(np.asarray(resized)[None])[FEATURES_OUTPUT][0, -FRECHET_FEATURE_COUNT:]

    return np.stack(list(map_in_threads(compute_features, images))).astype(np.float64)


def compute_frechet_distance(real_features: np.ndarray, other_features: np.ndarray) -> float:
    """Return the squared Frechet distance between Gaussians fitted to two sets, over the real set's total variance.

    Each set has shape (images, features), with at least `MIN_FRECHET_IMAGES` rows.
    """
    distance, _ = _compute_distance_and_influences(real_features, other_features)
    return distance


def compute_generation_metrics(
    real_features: np.ndarray, generated_features: np.ndarray, group_ids: np.ndarray
) -> GenerationMetrics:
    """Return the Frechet distance and its interval. Row i of each array is a real image, or the sample for it."""
    distance, influences = _compute_distance_and_influences(real_features, generated_features)
    bootstrap = GroupBootstrap.from_group_ids(group_ids)
    interval = None
    if bootstrap.block_count > 1:
        variance = _estimate_frechet_variance(real_features, generated_features, influences, bootstrap)
        # The variance of a squared distance is itself uncertain, as if from half as many groups.
        degrees_of_freedom = min(bootstrap.group_count - 1, (bootstrap.group_count + 1) / 2)
        half_width = compute_t_quantile(degrees_of_freedom) * math.sqrt(variance)
        # The distance is skewed upward, so the upper end is that of its square root.
        skew_term = half_width**2 / (4 * distance) if distance else 0.0
        interval = [max(0.0, distance - half_width), distance + half_width + skew_term]
    return GenerationMetrics(images=len(group_ids), frechet=distance, interval=interval)


def find_nearest_images(
    queries: np.ndarray, images: DecodedImageCache | np.ndarray, image_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return each query's Euclidean distance in pixels to the nearest of the first `image_count`, and its index."""
    query_rows = _flatten_and_center(queries)
    query_norms = (query_rows**2).sum(axis=1, keepdims=True)
    min_squared_distances = np.full(len(queries), np.inf)
    nearest_indices = np.zeros(len(queries), int)
    for indices in np.array_split(np.arange(image_count), image_count // NEAREST_NEIGHBOR_CHUNK_SIZE + 1):
        image_rows = _flatten_and_center(images[indices])
        squared_distances = query_norms + (image_rows**2).sum(axis=1) - 2 * query_rows @ image_rows.T
        chunk_minimums = squared_distances.min(axis=1)
        is_nearer = chunk_minimums < min_squared_distances
        nearest_indices[is_nearer] = indices[squared_distances.argmin(axis=1)][is_nearer]
        min_squared_distances[is_nearer] = chunk_minimums[is_nearer]
    return np.sqrt(min_squared_distances.clip(0)), nearest_indices


def compute_copy_fraction(sample_distances: np.ndarray, unseen_distances: np.ndarray) -> float:
    """Return the fraction of samples that are copies, given both sets' distances to their nearest training images."""
    return float((sample_distances < np.median(unseen_distances) / COPY_DISTANCE_RATIO).mean())


def _compute_distance_and_influences(real_features: np.ndarray, other_features: np.ndarray) -> tuple[float, np.ndarray]:
    """Return the Frechet distance, and its derivative by the weight of each real row and then of each other row."""
    real_factor = _compute_covariance_factor(real_features)
    other_factor = _compute_covariance_factor(other_features)
    # The trace of the square root of the covariances' product is the sum of the singular values of `product`.
    product = real_factor @ other_factor.T
    eigenvalues, left_vectors = np.linalg.eigh(product @ product.T)
    is_nonzero = eigenvalues > MIN_RELATIVE_EIGENVALUE * abs(eigenvalues[-1])
    singular_values = np.sqrt(eigenvalues[is_nonzero])
    left_vectors = left_vectors[:, is_nonzero]
    real_variances = (real_factor**2).sum(axis=1)
    real_terms = real_variances - left_vectors**2 @ singular_values
    other_terms = (other_factor**2).sum(axis=1) - (product.T @ left_vectors) ** 2 @ (1 / singular_values)
    mean_difference = real_features.mean(axis=0) - other_features.mean(axis=0)
    total_variance = max(real_variances.sum(), MIN_TOTAL_VARIANCE)
    distance = float(max((mean_difference**2).sum() + real_terms.sum() + other_terms.sum(), 0) / total_variance)

    real_terms += 2 * real_factor @ mean_difference / np.sqrt(len(real_factor)) - distance * real_variances
    other_terms -= 2 * other_factor @ mean_difference / np.sqrt(len(other_factor))
    return distance, np.concatenate([real_terms, other_terms]) / total_variance


def _estimate_frechet_variance(
    real_features: np.ndarray, other_features: np.ndarray, influences: np.ndarray, bootstrap: GroupBootstrap
) -> float:
    """Resample the influences of the pairs of rows, since the distance itself would take a decomposition each time."""
    pair_influences = influences.reshape(2, -1).sum(axis=0)
    linear_variance = bootstrap.compute_variance(bootstrap.resample_sums(pair_influences - pair_influences.mean()))
    # With few groups, the means move too far for a derivative alone.
    differences = real_features - other_features
    mean_shifts = bootstrap.resample_sums(differences - differences.mean(axis=0)) / len(differences)
    quadratic_terms = (mean_shifts**2).sum(axis=1) / max(real_features.var(axis=0, ddof=1).sum(), MIN_TOTAL_VARIANCE)
    return linear_variance + float((quadratic_terms * bootstrap.variance_correction).var())


def _compute_covariance_factor(features: np.ndarray) -> np.ndarray:
    """Return the matrix `A` for which `A.T @ A` is the covariance of `features`."""
    return (features - features.mean(axis=0)) / np.sqrt(len(features) - 1)


def _flatten_and_center(images: np.ndarray) -> np.ndarray:
    """Centering keeps the norms small, so that their float32 difference loses less precision."""
    return images.reshape(len(images), -1).astype(np.float32) - 128
