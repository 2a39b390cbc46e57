"""The sets of related images in a data set, from the search to the ids that an audit holds."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from striate.data.audit.components import Edge, add_edges
from striate.data.audit.related.completion import complete_sets
from striate.data.audit.related.grouping import Relations, classify_links
from striate.data.audit.related.search import find_links
from striate.data.dataset import Sample
from striate.data.thumbnail import has_thumbnail


@dataclass(frozen=True)
class ImageSets:
    """The ids of `Audit`, and notes on images that are related but could not be kept together."""

    duplicate_ids: np.ndarray
    copy_ids: np.ndarray
    related_ids: np.ndarray
    notes: tuple[str, ...] = ()


def find_image_sets(
    samples: Sequence[Sample],
    fingerprints: np.ndarray,
    near_duplicate_ids: np.ndarray,
    get_appearances: Callable[[np.ndarray], np.ndarray],
) -> ImageSets:
    """Extend the sets of near-duplicates by augmented copies, video frames and overlapping tiles.

    Args:
        samples: Their labels and splits decide what counts as a fixed scene.
        fingerprints: Of `FINGERPRINT_DTYPE`, parallel to `samples`.
        near_duplicate_ids: From `find_duplicates`.
        get_appearances: Maps indices into `samples` to rows of `APPEARANCE_DTYPE`, with keypoints.
    """
    indices = np.sort(np.unique(fingerprints["pixel_hash"], return_index=True)[1])
    indices = indices[has_thumbnail(fingerprints["size"][indices])]
    links = find_links(fingerprints[indices], get_appearances(indices))
    links["pair"] = indices[links["pair"]]
    relations = classify_links(links, samples, fingerprints["coefficients"], indices)
    copy_ids = add_edges(near_duplicate_ids, relations.copy_edges)
    duplicate_ids = add_edges(copy_ids, relations.overlap_edges)

    # Each split is completed by itself, since often only the training split is augmented.
    probable_copy_edges: list[Edge] = []
    probable_overlap_edges: list[Edge] = []
    splits = np.array([samples[index].split for index in indices.tolist()])
    for split in np.unique(splits):
        members = indices[splits == split]
        copy_pairs, overlap_pairs = complete_sets(
            [samples[index].image_level_labels for index in members.tolist()],
            fingerprints[members],
            get_appearances(members),
            copy_ids[members],
            duplicate_ids[members],
        )
        probable_copy_edges += [(int(members[first]), int(members[second])) for first, second in copy_pairs]
        probable_overlap_edges += [(int(members[first]), int(members[second])) for first, second in overlap_pairs]
    return ImageSets(
        duplicate_ids=duplicate_ids,
        copy_ids=add_edges(copy_ids, probable_copy_edges),
        related_ids=add_edges(duplicate_ids, [*relations.group_edges, *probable_copy_edges, *probable_overlap_edges]),
        notes=tuple(_iterate_notes(relations)),
    )


def _iterate_notes(relations: Relations) -> Iterator[str]:
    if relations.fixed_scene_count:
        yield (
            f"{relations.fixed_scene_count:,} images show a scene that fills a class or spans several, as from a fixed "
            "camera. They count as separate images, so the metrics hold for that scene only."
        )
    if relations.chained_count:
        yield (
            f"{relations.chained_count:,} overlapping tiles form a mosaic that fills a class. It is split in blocks of "
            "adjacent tiles, which still overlap at their borders, so the metrics hold for that mosaic only."
        )
