"""A first estimate of the transform between two images, from the keypoint matches that agree on it.

Shapes: P pairs, M matches per pair.
"""

import numpy as np

from striate.concurrency import map_in_threads
from striate.data.keypoints import compute_stretches

MATCHES_PER_PAIR = 14
# A match agrees with a transform within this many pixels, plus a fraction of its distance from the match that gave it.
POSITION_TOLERANCE = 1.5
POSITION_TOLERANCE_PER_PIXEL = 0.3
# The relative error in a keypoint's axis, which combines its scale and its orientation.
AXIS_TOLERANCE = 0.5
REWEIGHTING_COUNT = 3
MAX_SCALE_RATIO = 2.5
PAIRS_PER_CHUNK = 256

CANDIDATE_DTYPE = np.dtype(
    [
        ("pair", np.intp, 2),  # Image indices.
        ("transform", np.float32, (2, 3)),  # Affine, from the first thumbnail to the second, in pixels from the center.
    ]
)


def match_keypoints(
    keypoints: np.ndarray, descriptors: np.ndarray, sizes: np.ndarray, pairs: np.ndarray, min_inlier_count: int
) -> np.ndarray:
    """Keep those of `pairs` in which enough keypoint matches agree on a similarity transform.

    Args:
        keypoints: From `detect_keypoints`.
        descriptors: From `whiten_descriptors`.
        sizes: The width and height of each image.
        pairs: (P, 2) image indices.
        min_inlier_count: The number of matches that must agree.

    Returns:
        Rows of `CANDIDATE_DTYPE`. The first image of each is the one that shows the scene at the lower magnification.
    """

    def match_chunk(chunk: np.ndarray) -> np.ndarray:
        matches = _find_best_matches(keypoints, descriptors, chunk)
        factors, offsets, is_mirrored, inlier_counts = _fit_similarity_transforms(*matches)
        scales = np.abs(factors)
        mask = (inlier_counts >= min_inlier_count) & (scales < MAX_SCALE_RATIO) & (scales > 1 / MAX_SCALE_RATIO)
        return _create_candidates(chunk[mask], factors[mask], offsets[mask], is_mirrored[mask], sizes)

    return np.concatenate(list(map_in_threads(match_chunk, np.array_split(pairs, len(pairs) // PAIRS_PER_CHUNK + 1))))


def _find_best_matches(
    keypoints: np.ndarray, descriptors: np.ndarray, pairs: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the (P, M) keypoints on each side of the best matches, and which are mutual nearest neighbors."""
    first_descriptors, second_descriptors = descriptors[pairs.T].astype(np.float32)
    similarities = first_descriptors @ second_descriptors.transpose(0, 2, 1)
    nearest = similarities.argmax(axis=2)
    scores = np.take_along_axis(similarities, nearest[:, :, None], axis=2)[:, :, 0]
    scores[scores < np.take_along_axis(similarities.max(axis=1), nearest, axis=1)] = 0
    first_slots = np.argsort(-scores, axis=1)[:, :MATCHES_PER_PAIR]
    second_slots = np.take_along_axis(nearest, first_slots, axis=1)
    is_mutual = np.take_along_axis(scores, first_slots, axis=1) > 0
    first_indices, second_indices = np.hsplit(pairs, 2)
    return keypoints[first_indices, first_slots], keypoints[second_indices, second_slots], is_mutual


def _fit_similarity_transforms(
    first: np.ndarray, second: np.ndarray, is_mutual: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Fit `second = factor * first + offset` to each pair's matches, with `first` conjugated if it is mirrored.

    One match determines a transform, so each is tried, and the one that most others agree with is refined.

    Returns:
        The (P,) complex factors, complex offsets, mirror flags and inlier counts.
    """
    is_mirrored = first["is_mirrored"] != second["is_mirrored"]
    sources = first["position"].copy()
    source_axes = first["axis"].copy()
    for values in (sources, source_axes):
        np.conjugate(values, out=values, where=is_mirrored)
    targets = second["position"]
    factors = second["axis"] / np.where(is_mutual, source_axes, 1)

    predicted_steps = factors[:, :, None] * (sources[:, None] - sources[:, :, None])
    steps = targets[:, None] - targets[:, :, None]
    errors = abs(steps - predicted_steps)
    agrees = errors < POSITION_TOLERANCE + POSITION_TOLERANCE_PER_PIXEL * np.abs(predicted_steps)
    agrees &= np.abs(factors[:, None] - factors[:, :, None]) < AXIS_TOLERANCE * np.abs(factors[:, :, None])
    agrees &= (is_mirrored[:, None] == is_mirrored[:, :, None]) & is_mutual[:, None] & is_mutual[:, :, None]
    pair_indices = np.arange(len(first))
    best_matches = agrees.sum(axis=2).argmax(axis=1)
    is_inlier = agrees[pair_indices, best_matches]

    weights = is_inlier.astype(np.float32)
    for _ in range(REWEIGHTING_COUNT):
        weights /= weights.sum(axis=1, keepdims=True) + 1e-9
        source_mean = (weights * sources).sum(axis=1, keepdims=True)
        target_mean = (weights * targets).sum(axis=1, keepdims=True)
        # The axes keep the fit determined when the inliers lie close together.
        covariance = (targets - target_mean) * (sources - source_mean).conj() + second["axis"] * source_axes.conj()
        variance = np.abs(sources - source_mean) ** 2 + np.abs(source_axes) ** 2
        factor = (weights * covariance).sum(axis=1, keepdims=True)
        factor /= (weights * variance).sum(axis=1, keepdims=True) + 1e-9
        offset = target_mean - factor * source_mean
        residuals = np.abs(factor * sources + offset - targets)
        weights = is_inlier / (1 + residuals**2)
    inlier_counts = (is_inlier & (residuals < POSITION_TOLERANCE)).sum(axis=1)
    return factor[:, 0], offset[:, 0], is_mirrored[pair_indices, best_matches], inlier_counts


def _create_candidates(
    pairs: np.ndarray, factors: np.ndarray, offsets: np.ndarray, is_mirrored: np.ndarray, sizes: np.ndarray
) -> np.ndarray:
    """Convert similarity transforms between square pixels to affine transforms between thumbnails."""
    y_axes = np.where(is_mirrored, -1j, 1j) * factors
    first_indices, second_indices = pairs.T
    first_stretches = compute_stretches(sizes[first_indices])
    second_stretches = compute_stretches(sizes[second_indices]).reshape(-1, 1)
    columns = np.column_stack([factors * first_stretches, y_axes / first_stretches, offsets])
    matrices = np.zeros((len(pairs), 3, 3), np.float32)
    matrices[:, 0] = columns.real / second_stretches
    matrices[:, 1] = columns.imag * second_stretches
    matrices[:, 2, 2] = 1
    is_reversed = np.abs(factors) < 1
    matrices[is_reversed] = np.linalg.inv(matrices[is_reversed])
    candidates = np.empty(len(pairs), CANDIDATE_DTYPE)
    candidates["pair"] = pairs
    candidates["pair"][is_reversed] = np.fliplr(pairs)[is_reversed]
    candidates["transform"] = matrices[:, :2]
    return candidates
