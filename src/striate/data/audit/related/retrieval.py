"""Pairs of images that may overlap, found without comparing all pairs.

Shapes: N images, K keypoints per image, D descriptor dimensions, P pairs.
"""

import numpy as np

from striate.concurrency import map_in_threads
from striate.data.audit.neighbors import iterate_leaves
from striate.data.audit.related.matching import CANDIDATE_DTYPE
from striate.data.fingerprint import LUMA_COEFFICIENT_COUNT, LUMA_FREQUENCIES
from striate.data.keypoints import DESCRIPTOR_SIZE, KEYPOINT_COUNT

TREE_COUNT = 2
CANDIDATES_PER_IMAGE = 5
# The length of the int8 vectors that are searched.
POINT_NORM = 127
MAX_WHITENING_ROWS = 20_000
# Added to each variance, as a fraction of their mean, so that whitening does not amplify noise.
WHITENING_REGULARIZATION = 0.3
IMAGES_PER_CHUNK = 256
# A keypoint's vote is 1 / (1 - cosine similarity + this) ** 2, so a few near-exact matches outweigh many loose ones.
VOTE_SOFTENING = 0.02
MIN_WHOLE_IMAGE_CORRELATION = 0.75


def whiten_descriptors(keypoints: np.ndarray) -> np.ndarray:
    """Return int8 (N, K, D) vectors of length `POINT_NORM`, decorrelated over the data set. Unused slots are zero."""
    is_used = keypoints["axis"] != 0
    descriptors = np.zeros((*keypoints.shape, DESCRIPTOR_SIZE), np.int8)
    step = is_used.sum() // MAX_WHITENING_ROWS + 1
    sample = normalize_rows(keypoints["descriptor"][::step][is_used[::step]].astype(np.float32))
    if len(sample) < 2:
        return descriptors
    mean = sample.mean(axis=0)
    variances, axes = np.linalg.eigh(np.cov(sample.T))
    projection = (axes / np.sqrt(variances + WHITENING_REGULARIZATION * variances.mean() + 1e-9)).astype(np.float32)
    for start in range(0, len(keypoints), IMAGES_PER_CHUNK):
        chunk = slice(start, start + IMAGES_PER_CHUNK)
        centered = normalize_rows(keypoints["descriptor"][chunk].astype(np.float32)) - mean
        descriptors[chunk] = _quantize_rows(centered @ projection) * is_used[chunk, :, None]
    return descriptors


def normalize_rows(vectors: np.ndarray) -> np.ndarray:
    """Scale `vectors` to unit length along the last axis. Zero vectors stay zero."""
    return vectors / np.sqrt(np.einsum("...i,...i->...", vectors, vectors) + 1e-12)[..., None]


def vote_for_pairs(descriptors: np.ndarray, component_ids: np.ndarray, is_query: np.ndarray, seed: int) -> np.ndarray:
    """Pair images with those that hold the nearest neighbors of their keypoints, outside their own component.

    Args:
        descriptors: From `whiten_descriptors`.
        component_ids: (N,), equal for images that are already known to be related.
        is_query: (N,), the images to find partners for.
        seed: Selects the search trees.

    Returns:
        (P, 2) distinct pairs, with the lower index first.
    """
    neighbors, similarities = _find_nearest_points(
        descriptors.reshape(-1, DESCRIPTOR_SIZE),
        np.repeat(component_ids, KEYPOINT_COUNT),
        np.repeat(is_query, KEYPOINT_COUNT),
        seed,
    )
    image_count = len(descriptors)
    voters = np.flatnonzero(similarities > 0)
    voter_keys = voters // KEYPOINT_COUNT * image_count + neighbors[voters] // KEYPOINT_COUNT
    keys, inverse = np.unique(voter_keys, return_inverse=True)
    votes = np.bincount(inverse, 1 / (1 - similarities[voters].clip(0, 1) + VOTE_SOFTENING) ** 2, len(keys))
    first, second = np.divmod(keys, image_count)
    order = np.lexsort((-votes, first))
    ranks = np.arange(len(order)) - np.searchsorted(first, first)
    pairs = np.column_stack([first, second])[order[ranks < CANDIDATES_PER_IMAGE]]
    return np.unique(np.sort(pairs, axis=1), axis=0)


def find_whole_image_candidates(coefficients: np.ndarray, component_ids: np.ndarray) -> np.ndarray:
    """Pair each image with the one, outside its component, that is most like it under a flip or a quarter turn.

    This finds the copies that keypoints miss: those with little texture, and those stretched to another aspect ratio.

    Args:
        coefficients: The DCT coefficients of the fingerprints.
        component_ids: (N,), equal for images that are already known to be related.

    Returns:
        Rows of `CANDIDATE_DTYPE`.
    """
    frequencies = np.arange(LUMA_FREQUENCIES, dtype=np.float32)
    # Amplitudes in photos fall with frequency, so this weight gives all frequencies a similar part.
    spectra = coefficients[:, :LUMA_COEFFICIENT_COUNT] * np.hypot.outer(frequencies, frequencies).ravel()
    spectra = normalize_rows(spectra).reshape(-1, LUMA_FREQUENCIES, LUMA_FREQUENCIES)
    # A flip negates the odd frequencies along its axis, and a quarter turn transposes them as well.
    invariants = (np.abs(spectra) + np.abs(spectra).transpose(0, 2, 1)).reshape(len(spectra), -1)
    points = _quantize_rows(invariants - invariants.mean(axis=0))
    neighbors, similarities = _find_nearest_points(points, component_ids, np.ones(len(points), bool), seed=0)
    pairs = np.column_stack([np.arange(len(points)), neighbors])[similarities > 0]
    pairs = np.unique(np.sort(pairs, axis=1), axis=0)

    first, second = spectra[pairs.T]
    correlations = []
    transforms = []
    for products, axis_order in ((first * second, [0, 1]), (first * second.transpose(0, 2, 1), [1, 0])):
        for x_sign, y_sign in ((1, 1), (-1, 1), (1, -1), (-1, -1)):
            correlations.append(products @ x_sign**frequencies @ y_sign**frequencies)
            transforms.append(np.array([[x_sign, 0, 0], [0, y_sign, 0]])[axis_order])
    candidates = np.empty(len(pairs), CANDIDATE_DTYPE)
    candidates["pair"] = pairs
    candidates["transform"] = np.array(transforms)[np.argmax(correlations, axis=0)]
    return candidates[np.max(correlations, axis=0) >= MIN_WHOLE_IMAGE_CORRELATION]


def _quantize_rows(vectors: np.ndarray) -> np.ndarray:
    return np.rint(POINT_NORM * normalize_rows(vectors)).astype(np.int8)


def _find_nearest_points(
    points: np.ndarray, owner_ids: np.ndarray, is_query: np.ndarray, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Find the approximate nearest neighbor of each query point among the nonzero points of other owners.

    Returns:
        Each point's neighbor and their cosine similarity, which is 0 where there is no neighbor.
    """

    def search_leaf(leaf: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        order = np.argsort(owner_ids[leaf], kind="stable")
        leaf = leaf[order]
        queries = leaf[is_query[leaf]]
        # The products are integers that float32 holds exactly, so every machine finds the same neighbors.
        products = points[queries].astype(np.float32) @ points[leaf].T.astype(np.float32)
        # After the sort, the points of a query's owner are one run of its row.
        starts = np.searchsorted(owner_ids[leaf], owner_ids[queries])
        lengths = np.searchsorted(owner_ids[leaf], owner_ids[queries], side="right") - starts
        run_offsets = np.arange(len(queries)) * len(leaf) + starts - (lengths.cumsum() - lengths)
        products.ravel()[np.repeat(run_offsets, lengths) + np.arange(lengths.sum())] = 0
        columns = products.argmax(axis=1)
        return queries, leaf[columns], products[np.arange(len(queries)), columns] / POINT_NORM**2

    neighbors = np.zeros(len(points), np.intp)
    best_similarities = np.zeros(len(points), np.float32)
    members = np.flatnonzero(points.any(axis=1))
    rng = np.random.default_rng(seed)
    leaves = (leaf for _ in range(TREE_COUNT) for leaf in iterate_leaves(points, members, rng) if is_query[leaf].any())
    for queries, leaf_neighbors, similarities in map_in_threads(search_leaf, leaves):
        is_better = similarities > best_similarities[queries]
        neighbors[queries[is_better]] = leaf_neighbors[is_better]
        best_similarities[queries[is_better]] = similarities[is_better]
    return neighbors, best_similarities
