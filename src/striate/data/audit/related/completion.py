"""Completing the sets of copies in a split where nearly every image has copies.

Copies of a plain or noisy image cannot be verified. Each would keep a whole image's weight while the verified ones
share theirs, so the few that were missed would dominate the metric. Where the usual image has several copies, an image
with fewer has probably lost some, and weaker evidence is accepted for it. No set grows beyond the usual size.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence

import numpy as np

from striate.data.audit.components import Edge
from striate.data.audit.related.alignment import DETAIL_SIGMAS, filter_band
from striate.data.audit.related.grouping import MIN_COPY_OVERLAP
from striate.data.audit.related.search import find_weak_links
from striate.data.fingerprint import LUMA_COEFFICIENT_COUNT
from striate.data.thumbnail import find_content_masks

# The fraction of the sets of duplicates, among images with texture, that must have more than one image.
MIN_AUGMENTED_FRACTION = 0.5
# An image is plain if the RMS of its detail is below this many gray levels.
MAX_PLAIN_DETAIL = 1.5
# A plain image tries to join this many of the sets that precede it in color.
MAX_PARTNER_COUNT = 8
IMAGES_PER_CHUNK = 64


def complete_sets(
    labels: Sequence[Hashable],
    fingerprints: np.ndarray,
    appearances: np.ndarray,
    copy_ids: np.ndarray,
    duplicate_ids: np.ndarray,
) -> tuple[list[Edge], list[Edge]]:
    """Return edges between probable copies, and between probable overlapping tiles.

    All arguments are parallel, and describe the distinct images of one split. The ids are those of `Audit`.
    """
    if len(np.unique(duplicate_ids)) > (1 - MIN_AUGMENTED_FRACTION / 2) * len(labels):
        return [], []
    is_plain = _find_plain_images(appearances["thumbnail"])
    set_sizes = np.unique(duplicate_ids[~is_plain], return_counts=True)[1]
    if (set_sizes > 1).sum() <= MIN_AUGMENTED_FRACTION * len(set_sizes):
        return [], []

    sets = _BoundedSets(labels, duplicate_ids, max_size=_get_usual_size(duplicate_ids[~is_plain]))
    indices = np.array([index for index in range(len(labels)) if not sets.is_full(index)], int)
    if len(indices) < 2:
        return [], []
    links = find_weak_links(fingerprints[indices], appearances[indices], duplicate_ids[indices])
    pairs = indices[links["pair"]]
    links["pair"] = pairs
    order = np.argsort(-links["correlation"], kind="stable")
    links = links[order]
    is_copy = links["overlap"] >= MIN_COPY_OVERLAP
    copy_edges = sets.join(links["pair"][is_copy].tolist())
    overlap_edges = sets.join(links["pair"][~is_copy].tolist())

    # Plain images of one class are all alike, so it matters little which of them form a set. Color is the only clue.
    plain_indices = np.flatnonzero(is_plain)
    chroma = fingerprints["coefficients"][plain_indices, LUMA_COEFFICIENT_COUNT]
    open_indices: dict[Hashable, list[int]] = defaultdict(list)
    plain_edges = copy_edges if _get_usual_size(copy_ids[~is_plain]) > 1 else overlap_edges
    for index in plain_indices[np.argsort(chroma, kind="stable")].tolist():
        partners = open_indices[labels[index]]
        plain_edges += sets.join((partner, index) for partner in reversed(partners[-MAX_PARTNER_COUNT:]))
        if not sets.is_full(index):
            partners.append(index)
    return copy_edges, overlap_edges


class _BoundedSets:
    """Disjoint sets of images, which join only if they have the same labels and stay within `max_size`."""

    def __init__(self, labels: Sequence[Hashable], set_ids: np.ndarray, max_size: int) -> None:
        self._labels = labels
        self._max_size = max_size
        members_by_id = defaultdict(list)
        for index, set_id in enumerate(set_ids.tolist()):
            members_by_id[set_id].append(index)
        self._members = [members_by_id[set_id] for set_id in set_ids.tolist()]

    def is_full(self, index: int) -> bool:
        return len(self._members[index]) >= self._max_size

    def join(self, edges: Iterable[Sequence[int]]) -> list[Edge]:
        """Join the ends of each edge in turn where that is allowed, and return those edges."""
        accepted_edges = []
        for first, second in edges:
            smaller, larger = sorted((self._members[first], self._members[second]), key=len)
            has_same_labels = self._labels[first] == self._labels[second]
            if smaller is not larger and has_same_labels and len(smaller) + len(larger) <= self._max_size:
                larger += smaller
                for index in smaller:
                    self._members[index] = larger
                accepted_edges.append((first, second))
        return accepted_edges


def _get_usual_size(set_ids: np.ndarray) -> int:
    """Return the upper quartile of the sizes of the sets, which broken sets do not lower."""
    return int(np.quantile(np.unique(set_ids, return_counts=True)[1], 0.75, method="higher"))


def _find_plain_images(thumbnails: np.ndarray) -> np.ndarray:
    masks = []
    for chunk in np.array_split(thumbnails, len(thumbnails) // IMAGES_PER_CHUNK + 1):
        content_masks = find_content_masks(chunk)
        energy = filter_band(chunk.astype(np.float32), content_masks, DETAIL_SIGMAS) ** 2
        masks.append(energy.sum(axis=(1, 2)) < MAX_PLAIN_DETAIL**2 * content_masks.sum(axis=(1, 2)))
    return np.concatenate(masks)
