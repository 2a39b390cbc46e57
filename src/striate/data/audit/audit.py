"""The audit of a data set: its usable samples, their duplicates and groups, and its problems."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from striate.data.audit.components import add_edges, link_equal_keys
from striate.data.audit.duplicates import find_duplicates
from striate.data.audit.problems import find_class_problems, find_duplicate_problems, find_group_problems
from striate.data.audit.related.image_sets import ImageSets, find_image_sets
from striate.data.classes import get_dataset_classes
from striate.data.dataset import AnnotationKind, Dataset, Problem, Sample
from striate.data.scan import APPEARANCE_DTYPE, ScanResult, scan_images
from striate.data.thumbnail import has_thumbnail
from striate.logging import format_count
from striate.structures.annotations import ObjectAnnotations
from striate.transforms.preprocessing import AUDIT_SIZE, Preprocessing

MAX_SEARCHED_IMAGES = 600
SKIPPED_SEARCH_NOTE = (
    f"Above {MAX_SEARCHED_IMAGES:,} images, `check` finds exact, resized, re-saved and mirrored copies. `train` also "
    "finds rotated, cropped and recolored copies, video frames and overlapping tiles."
)


@dataclass(frozen=True, eq=False, repr=False)
class Audit:
    """What is in a data set, and what is wrong with it.

    Attributes:
        dataset: The data set as it was read, including samples whose images are unreadable.
        samples: The samples whose images are readable. The arrays are parallel to this list.
        fingerprints: Of `FINGERPRINT_DTYPE`.
        duplicate_ids: The index of each sample's first duplicate, or its own. Duplicates include augmented copies,
            video frames and overlapping tiles, and are reported as problems.
        copy_ids: Equal for samples that share one image's weight: duplicates other than tiles, and probable copies.
        related_ids: Equal for duplicates, for probable copies, and for other samples that share a rare scene.
        group_ids: Equal for samples that no split may separate: related ones, and members of the user's groups.
        problems: Those of `dataset`, and those that the audit found.
        notes: Those of `dataset`, followed by notes on how images were decoded and compared.
    """

    dataset: Dataset
    samples: list[Sample]
    fingerprints: np.ndarray
    duplicate_ids: np.ndarray
    copy_ids: np.ndarray
    related_ids: np.ndarray
    group_ids: np.ndarray
    problems: tuple[Problem, ...]
    notes: tuple[str, ...]

    @property
    def records(self) -> list[Sample]:
        """The same list as `samples`."""
        return self.samples

    @property
    def object_count(self) -> int | None:
        """The objects that are learned from or scored, so no crowds or ignored ones. None for other tasks."""
        if self.dataset.annotation_kind not in (AnnotationKind.BOXES, AnnotationKind.INSTANCE_MASKS):
            return None
        annotations = [sample.annotation for sample in self.samples if isinstance(sample.annotation, ObjectAnnotations)]
        return sum(instance.is_scored for annotation in annotations for instance in annotation.instances)

    def to_json(self) -> dict[str, Any]:
        """Return the object that `striate check --json` prints."""
        return {
            "task": self.dataset.task,
            "layout": self.dataset.format_name,
            "multilabel": self.dataset.is_multilabel,
            "classes": get_dataset_classes(self.dataset),
            "splits": dict(Counter(sample.split for sample in self.samples)),
            "object_count": self.object_count,
            "notes": list(self.notes),
            "problems": [
                {"kind": problem.kind, "paths": list(problem.paths), "message": problem.message}
                for problem in self.problems
            ],
        }

    def __repr__(self) -> str:
        problem_counts = dict(Counter(problem.kind for problem in self.problems))
        return (
            f"Audit(name={self.dataset.name!r}, task={self.dataset.task!r}, images={len(self.samples)}, "
            f"classes={len(get_dataset_classes(self.dataset))}, problems={problem_counts})"
        )


def check_dataset(dataset: Dataset) -> Audit:
    """Scan all images of `dataset` at a small size, and audit them.

    The search for related images takes about as long as decoding, so it is left out above `MAX_SEARCHED_IMAGES`.
    """
    sources = [sample.source for sample in dataset.samples]
    scan = scan_images(
        sources,
        Preprocessing(AUDIT_SIZE),
        fit_value_range=Preprocessing.fit_value_range,
        with_keypoints=len(sources) <= MAX_SEARCHED_IMAGES,
    )
    audit = audit_dataset(dataset, dataset.samples, [scan])
    if scan.has_keypoints or not has_thumbnail(audit.fingerprints["size"]).any():
        return audit
    return replace(audit, notes=(*audit.notes, SKIPPED_SEARCH_NOTE))


def audit_dataset(dataset: Dataset, samples: Sequence[Sample], scans: Sequence[ScanResult]) -> Audit:
    """Audit images that have been scanned.

    Args:
        dataset: Supplies the classes, the splits, and the problems and notes from reading.
        samples: The samples of `dataset`, in any order.
        scans: At least one. Concatenated, their entries are parallel to `samples`. Related images are searched for only
            if all of them have keypoints.
    """
    errors = _concatenate_errors(scans)
    readable_indices = np.array([index for index in range(len(samples)) if index not in errors], int)
    readable_samples = [samples[index] for index in readable_indices.tolist()]
    fingerprints = np.concatenate([scan.entries["fingerprint"] for scan in scans])[readable_indices]

    def get_appearances(indices: Sequence[int] | np.ndarray) -> np.ndarray:
        return _select_appearances(scans, readable_indices[indices])

    near_duplicate_ids = find_duplicates(
        readable_samples, fingerprints, lambda index: get_appearances([index])["thumbnail"][0]
    )
    image_sets = ImageSets(near_duplicate_ids, near_duplicate_ids, near_duplicate_ids)
    if all(scan.has_keypoints for scan in scans):
        image_sets = find_image_sets(readable_samples, fingerprints, near_duplicate_ids, get_appearances)
    problems = (
        *(Problem("unreadable", (samples[index].name,), errors[index]) for index in sorted(errors)),
        *dataset.problems,
        *find_duplicate_problems(readable_samples, image_sets.duplicate_ids, near_duplicate_ids, fingerprints),
        *find_group_problems(readable_samples),
        *find_class_problems(dataset, readable_samples),
    )
    return Audit(
        dataset=dataset,
        samples=readable_samples,
        fingerprints=fingerprints,
        duplicate_ids=image_sets.duplicate_ids,
        copy_ids=image_sets.copy_ids,
        related_ids=image_sets.related_ids,
        group_ids=add_edges(image_sets.related_ids, list(link_equal_keys(sample.group for sample in readable_samples))),
        problems=problems,
        notes=(*dataset.notes, *_iterate_decoding_notes(scans), *image_sets.notes),
    )


def _select_appearances(scans: Sequence[ScanResult], indices: np.ndarray) -> np.ndarray:
    """Return the rows at `indices` of the scans' concatenated appearances, without touching the others."""
    appearances = np.empty(len(indices), APPEARANCE_DTYPE)
    start = 0
    for scan in scans:
        is_in_scan = (indices >= start) & (indices < start + len(scan.entries))
        appearances[is_in_scan] = scan.appearances[indices[is_in_scan] - start]
        start += len(scan.entries)
    return appearances


def _concatenate_errors(scans: Sequence[ScanResult]) -> dict[int, str]:
    errors = {}
    start = 0
    for scan in scans:
        errors.update({start + index: message for index, message in scan.errors.items()})
        start += len(scan.entries)
    return errors


def _iterate_decoding_notes(scans: Sequence[ScanResult]) -> Iterator[str]:
    value_range = scans[0].preprocessing.value_range
    if value_range is not None:
        low, high = value_range
        yield f"Images deeper than 8 bits are scaled from {low:g} (black) to {high:g} (white)."
    notes = np.concatenate([scan.entries["note"] for scan in scans])
    for note, count in Counter(notes[notes != b""].tolist()).items():
        yield f"{format_count(count, 'file')}: {note.decode()}."
