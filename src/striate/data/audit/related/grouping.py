"""Deciding which linked images are copies of one another, and which only share a scene.

Pixels alone cannot tell the frames of a video from parts on a fixed camera. The data set can: a fixed camera's scene
fills a class or appears under several labels, so new images will show it too, and holding it out would measure nothing.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from striate.data.audit.components import Edge, find_connected_components
from striate.data.audit.duplicates import MAX_CLUSTER_SIZE, get_target_key
from striate.data.audit.related.retrieval import normalize_rows
from striate.data.dataset import Sample
from striate.data.fingerprint import LUMA_COEFFICIENT_COUNT

# Images that overlap by this fraction show the same view, and those that overlap less are neighboring tiles.
MIN_SAME_VIEW_OVERLAP = 0.8
# Images that overlap by less than this each show enough of their own to keep a full weight.
MIN_COPY_OVERLAP = 0.6
# A component has mixed labels if this fraction of its images has a link to the same view under another label.
MIN_MIXED_FRACTION = 0.1
# A component that holds most of a class is accepted only if the class has this fraction of images that do not resemble
# it, or, in a data set with several classes, this number of them.
MIN_REMAINDER_FRACTION = 0.2
MIN_REMAINDER_COUNT = 5
MIN_RESEMBLANCE = 0.5
# Within a fixed scene, images are copies if every link that leaves their component has this many times their mismatch.
MIN_GAP_RATIO = 4.0
# Mismatches below this are rounding noise.
MISMATCH_TOLERANCE = 0.005
# A chain of tiles that holds most of a class is cut into at least this many blocks.
MIN_BLOCK_COUNT = 8


@dataclass
class Relations:
    """What the links between images mean.

    Attributes:
        copy_edges: Between images that show mostly the same content, as augmented copies and video frames do.
        overlap_edges: Between images that share a smaller part, as tiles do.
        group_edges: Between images that no split may separate, although they are not copies.
        fixed_scene_count: How many images show a scene that is too common to hold out.
        chained_count: How many images are in chains of tiles that had to be cut into blocks.
    """

    copy_edges: list[Edge] = field(default_factory=list)
    overlap_edges: list[Edge] = field(default_factory=list)
    group_edges: list[Edge] = field(default_factory=list)
    fixed_scene_count: int = 0
    chained_count: int = 0


def classify_links(
    links: np.ndarray, samples: Sequence[Sample], coefficients: np.ndarray, searched_indices: np.ndarray
) -> Relations:
    """Decide what each component of `links` is.

    Args:
        links: Of `LINK_DTYPE`, with indices into `samples`.
        samples: All samples of the data set.
        coefficients: The DCT coefficients of their fingerprints.
        searched_indices: The samples among which the links were searched for. Only these count toward a class's size.
    """
    relations = Relations()
    if not len(links):
        return relations
    classifier = _ComponentClassifier(samples, coefficients, searched_indices)
    is_neighbor = links["overlap"] < MIN_SAME_VIEW_OVERLAP
    links = links[~(is_neighbor & classifier.find_conflicts(links))]
    for component in _split_components(links):
        is_conflict = classifier.find_conflicts(component)
        is_mixed = len(_get_members(component[is_conflict])) >= MIN_MIXED_FRACTION * len(_get_members(component))
        if classifier.fills_class(component) and _is_tile_chain(component, classifier):
            relations.group_edges += _cut_into_blocks(component[~is_conflict])
            relations.chained_count += len(_get_members(component))
        elif classifier.fills_class(component) or (is_mixed and len(_get_members(component)) > MAX_CLUSTER_SIZE):
            relations.copy_edges += _find_copies_in_fixed_scene(component, classifier)
            relations.fixed_scene_count += len(_get_members(component))
        elif not is_mixed:
            is_copy = component["overlap"] >= MIN_COPY_OVERLAP
            relations.copy_edges += _get_edges(component[is_copy & ~is_conflict])
            relations.overlap_edges += _get_edges(component[~is_copy & ~is_conflict])
        elif not is_conflict.all():
            # Copies, or repeated shots, of a board and its template. Either way they are held out together.
            relations.group_edges += _get_edges(component)
    return relations


class _ComponentClassifier:
    """Compares the images of a component with the rest of the data set."""

    def __init__(self, samples: Sequence[Sample], coefficients: np.ndarray, searched_indices: np.ndarray) -> None:
        self.samples = samples
        self.patterns = normalize_rows(coefficients[:, 1:LUMA_COEFFICIENT_COUNT].astype(np.float32))
        # Only the training images are split, so they alone decide whether a class is filled.
        has_training_split = any(sample.split == "train" for sample in samples)
        self.class_keys = [
            (sample.image_level_labels or ("",)) if sample.split == "train" or not has_training_split else ()
            for sample in samples
        ]
        self.indices_by_class = defaultdict(list)
        for index in searched_indices.tolist():
            for key in self.class_keys[index]:
                self.indices_by_class[key].append(index)

    def find_conflicts(self, links: np.ndarray) -> np.ndarray:
        """Return which links join images that share no label, or show one view with and without objects."""
        conflicts = []
        for (first_index, second_index), overlap in zip(links["pair"].tolist(), links["overlap"].tolist(), strict=True):
            first_labels, first_has_objects = get_target_key(self.samples[first_index])
            second_labels, second_has_objects = get_target_key(self.samples[second_index])
            conflicts.append(
                (first_labels != second_labels and set(first_labels).isdisjoint(second_labels))
                or (first_has_objects != second_has_objects and overlap >= MIN_SAME_VIEW_OVERLAP)
            )
        return np.array(conflicts, bool)

    def fills_class(self, component: np.ndarray) -> bool:
        """Return whether `component` holds most of some class, and leaves it too few images that look different."""
        members = _get_members(component)
        member_counts = Counter(key for index in members.tolist() for key in self.class_keys[index])
        for key, member_count in member_counts.items():
            class_indices = self.indices_by_class[key]
            if member_count < 2 or 2 * member_count <= len(class_indices):
                continue
            mean_pattern = normalize_rows(self.patterns[members].mean(axis=0))
            resemblance = self.patterns[np.setdiff1d(class_indices, members)] @ mean_pattern
            min_remainder = MIN_REMAINDER_FRACTION * len(class_indices)
            if len(self.indices_by_class) > 1:
                min_remainder = min(min_remainder, MIN_REMAINDER_COUNT)
            if (resemblance < MIN_RESEMBLANCE).sum() < min_remainder:
                return True
        return False


def _is_tile_chain(component: np.ndarray, classifier: _ComponentClassifier) -> bool:
    """Return whether `component` consists of partial overlaps between images that do not resemble each other."""
    mean_pattern = classifier.patterns[_get_members(component)].mean(axis=0)
    return bool(
        np.median(component["overlap"]) < MIN_SAME_VIEW_OVERLAP and mean_pattern @ mean_pattern < MIN_RESEMBLANCE
    )


def _cut_into_blocks(links: np.ndarray) -> list[Edge]:
    """Return the edges of connected blocks of a bounded size, taking the largest overlaps first."""
    members = _get_members(links).tolist()
    blocks = {index: [index] for index in members}
    edges = []
    for first, second in _get_edges(links[np.argsort(-links["overlap"].round(1), kind="stable")]):
        if blocks[first] is blocks[second] or len(blocks[first]) + len(blocks[second]) > len(members) / MIN_BLOCK_COUNT:
            continue
        smaller, larger = sorted((blocks[first], blocks[second]), key=len)
        larger += smaller
        blocks.update(dict.fromkeys(smaller, larger))
        edges.append((first, second))
    return edges


def _find_copies_in_fixed_scene(scene: np.ndarray, classifier: _ComponentClassifier) -> list[Edge]:
    """Return the edges of the small components that a gap in mismatch separates from the rest of `scene`."""
    edges = []
    threshold = scene["mismatch"].max() / MIN_GAP_RATIO
    while threshold >= MISMATCH_TOLERANCE:
        loose_links = scene[scene["mismatch"] < MIN_GAP_RATIO * threshold]
        for component in _split_components(loose_links):
            members = _get_members(component)
            is_close = component["mismatch"] <= threshold
            close_links = component[is_close]
            close_components = list(_split_components(close_links))
            is_separated = len(close_components) == 1 and len(_get_members(close_components[0])) == len(members)
            if (
                is_separated
                and len(members) <= MAX_CLUSTER_SIZE
                and not classifier.find_conflicts(component).any()
                and not classifier.fills_class(component)
            ):
                edges += _get_edges(component)
        threshold /= 2
    return edges


def _split_components(links: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the links of each connected component."""
    if not len(links):
        return
    members, local_pairs = np.unique(links["pair"], return_inverse=True)
    component_ids = find_connected_components(len(members), local_pairs.tolist())[local_pairs[:, 0]]
    order = np.argsort(component_ids, kind="stable")
    yield from np.split(links[order], np.flatnonzero(np.diff(component_ids[order])) + 1)


def _get_members(links: np.ndarray) -> np.ndarray:
    return np.unique(links["pair"])


def _get_edges(links: np.ndarray) -> list[Edge]:
    return [(first, second) for first, second in links["pair"].tolist()]
