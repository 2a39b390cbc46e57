"""The search for links between related images: retrieve candidates, match their keypoints, and verify them."""

import numpy as np

from striate.concurrency import limit_blas_threads
from striate.data.audit.components import find_connected_components
from striate.data.audit.related.alignment import LINK_DTYPE, MIN_ALIGNED_CORRELATION, verify_candidates
from striate.data.audit.related.matching import match_keypoints
from striate.data.audit.related.retrieval import find_whole_image_candidates, vote_for_pairs, whiten_descriptors

MAX_MISMATCH = 1.0
MAX_ROUND_COUNT = 4
MIN_INLIER_COUNT = 4
MIN_WEAK_INLIER_COUNT = 2
MIN_WEAK_OVERLAP = 0.2


def find_links(fingerprints: np.ndarray, appearances: np.ndarray) -> np.ndarray:
    """Find pairs of images that overlap, enough to connect each set of related images.

    An image's closest copies take all of its keypoints' votes. Each further round therefore searches again, outside
    their components, for the images whose component has grown.

    Args:
        fingerprints: Of `FINGERPRINT_DTYPE`, one per image.
        appearances: Of `APPEARANCE_DTYPE`, parallel to `fingerprints`.

    Returns:
        Rows of `LINK_DTYPE`, with a mismatch of at most `MAX_MISMATCH`.
    """
    image_count = len(fingerprints)
    links = np.empty(0, LINK_DTYPE)
    if image_count < 2:
        return links
    keypoints = appearances["keypoints"]
    component_ids = np.arange(image_count)
    is_query = np.ones(image_count, bool)
    tried_keys = np.empty(0, np.intp)

    def add_links(candidates: np.ndarray) -> np.ndarray:
        verified = verify_candidates(appearances["thumbnail"], candidates)
        is_match = verified["mismatch"] <= MAX_MISMATCH
        new_links = verified[is_match]
        return np.concatenate([links, new_links])

    with limit_blas_threads():
        descriptors = whiten_descriptors(keypoints)
        for round_index in range(MAX_ROUND_COUNT):
            previous_sizes = np.bincount(component_ids)[component_ids]
            pairs = vote_for_pairs(descriptors, component_ids, is_query, seed=round_index)
            keys = pairs[:, 0] * image_count + pairs[:, 1]
            new_pairs = pairs[~np.isin(keys, tried_keys)]
            tried_keys = np.concatenate([tried_keys, keys])
            links = add_links(
                match_keypoints(keypoints, descriptors, fingerprints["size"], new_pairs, MIN_INLIER_COUNT)
            )
            component_ids = find_connected_components(image_count, links["pair"].tolist())
            if round_index == 0:
                links = add_links(find_whole_image_candidates(fingerprints["coefficients"], component_ids))
                component_ids = find_connected_components(image_count, links["pair"].tolist())
            is_query = np.bincount(component_ids)[component_ids] > previous_sizes
            if not is_query.any():
                break
    return links


def find_weak_links(fingerprints: np.ndarray, appearances: np.ndarray, component_ids: np.ndarray) -> np.ndarray:
    """Return links, between different `component_ids`, that align but may have any mismatch. See `find_links`."""
    keypoints = appearances["keypoints"]
    with limit_blas_threads():
        descriptors = whiten_descriptors(keypoints)
        pairs = vote_for_pairs(descriptors, component_ids, np.ones(len(keypoints), bool), seed=0)
        candidates = [
            match_keypoints(keypoints, descriptors, fingerprints["size"], pairs, MIN_WEAK_INLIER_COUNT),
            find_whole_image_candidates(fingerprints["coefficients"], component_ids),
        ]
        links = verify_candidates(appearances["thumbnail"], np.concatenate(candidates))
    return links[(links["correlation"] >= MIN_ALIGNED_CORRELATION) & (links["overlap"] >= MIN_WEAK_OVERLAP)]
