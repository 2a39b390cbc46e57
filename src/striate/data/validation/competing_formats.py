"""Rejecting a directory in which two formats of equal rank disagree about the images."""

from collections.abc import Sequence

import numpy as np

from striate.data.dataset import AnnotationKind
from striate.data.fault_limits import MAX_TOLERATED_FAULT_COUNT
from striate.data.listing import Listing, get_stem
from striate.data.parsing.pairing import find_sidecar_files, get_stem_key
from striate.data.request import FormatMatch, ParseResult, sample_evenly
from striate.errors import DatasetError, StriateError, format_argument
from striate.structures.annotations import Annotation, Captions, ObjectAnnotations

# Converters round coordinates and shift them by one pixel.
BOX_TOLERANCE_PIXELS = 2
BOX_TOLERANCE_FRACTION = 0.01
MAX_UNREAD_FRACTION = 0.1  # images that only the rival annotates, relative to those that are read
_MAX_COMPARED_IMAGES = 200


def validate_formats_agree(
    listing: Listing, match: FormatMatch, result: ParseResult, kind: AnnotationKind, rivals: Sequence[FormatMatch]
) -> None:
    """Raise `DatasetError` if a rival format contradicts `result` on most of its images, or annotates many others.

    A converted copy of the same annotations passes, and so does a rival that cannot be parsed.
    """
    samples = sample_evenly(result.samples, _MAX_COMPARED_IMAGES)
    for rival in rivals:
        try:
            rival_result = rival.parse(kind if kind in rival.kinds else rival.kinds[0])
        except StriateError:
            _validate_coverage(listing, match, result, rival, find_sidecar_files(listing, rival.files))
            continue
        _validate_coverage(
            listing, match, result, rival, [sample.name for sample in rival_result.samples if sample.labels]
        )
        rival_annotations = {sample.name: sample.annotation for sample in rival_result.samples}
        conflicts = [
            sample.name for sample in samples if _are_conflicting(sample.annotation, rival_annotations.get(sample.name))
        ]
        if 2 * len(conflicts) > len(samples):
            raise DatasetError(
                f"{listing.root} holds both {match.format_name} ({match.files[0]}) and {rival.format_name} "
                f"({rival.files[0]}), which differ on most images, such as {conflicts[0]}. "
                f"Choose a file or directory with {format_argument('labels', 'PATH')}, or move the other out."
            )


def _validate_coverage(
    listing: Listing, match: FormatMatch, result: ParseResult, rival: FormatMatch, rival_paths: Sequence[str]
) -> None:
    """Compare stems, because a converted copy may have its own images. `rival_paths` are images or their sidecars."""
    stems = {get_stem_key(sample.name) for sample in result.samples}
    stems.update(map(get_stem_key, result.accounted_files))
    other_paths = [path for path in rival_paths if stems.isdisjoint((get_stem_key(path), get_stem_key(get_stem(path))))]
    if len(other_paths) > max(MAX_TOLERATED_FAULT_COUNT, MAX_UNREAD_FRACTION * len(result.samples)):
        raise DatasetError(
            f"{listing.root} holds both {match.format_name} ({match.files[0]}) and {rival.format_name}, which annotate "
            f"different images, such as {other_paths[0]}. Convert them to one format, give one subdirectory as the "
            f"data, or choose a file or directory with {format_argument('labels', 'PATH')}."
        )


def _are_conflicting(annotation: Annotation | None, other: Annotation | None) -> bool:
    if isinstance(annotation, Captions) and isinstance(other, Captions):
        return set(annotation.sentences).isdisjoint(other.sentences)
    if not isinstance(annotation, ObjectAnnotations) or not isinstance(other, ObjectAnnotations):
        return False
    # Converters either drop crowds and difficult objects, or keep them as ordinary ones. Class names are not compared,
    # because YOLO labels may have none.
    tolerance = BOX_TOLERANCE_PIXELS + BOX_TOLERANCE_FRACTION * max(annotation.size)
    return not any(
        coordinates.shape == other_coordinates.shape and np.allclose(coordinates, other_coordinates, 0, tolerance)
        for coordinates, other_coordinates in zip(_sort_coordinates(annotation), _sort_coordinates(other))
    )


def _sort_coordinates(annotation: ObjectAnnotations) -> list[np.ndarray]:
    """Return all boxes and the scored boxes, with each column sorted to remove the order of the objects."""
    all_boxes = [instance.box for instance in annotation.instances]
    scored_boxes = [instance.box for instance in annotation.instances if instance.is_scored]
    return [np.sort(np.reshape(boxes, (-1, 4)), axis=0) for boxes in (all_boxes, scored_boxes)]
