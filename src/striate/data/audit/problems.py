"""The problems that duplicates, groups and class sizes cause."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from striate.data.classes import collect_classes
from striate.data.dataset import Dataset, Problem, Sample, make_problems
from striate.logging import format_count

MIN_TRAINING_IMAGES_PER_CLASS = 5


def find_duplicate_problems(
    samples: Sequence[Sample], duplicate_ids: np.ndarray, near_duplicate_ids: np.ndarray, fingerprints: np.ndarray
) -> Iterator[Problem]:
    """Yield `duplicate` for each set of duplicates, and `duplicate_across_splits` or `conflicting_labels` if due.

    `near_duplicate_ids` join only the duplicates that show the whole of one picture, and so must have equal labels.
    """
    indices_by_id = defaultdict(list)
    for index in np.flatnonzero(np.bincount(duplicate_ids)[duplicate_ids] > 1).tolist():
        indices_by_id[duplicate_ids[index]].append(index)
    for indices in indices_by_id.values():
        duplicates = [samples[index] for index in indices]
        paths = tuple(sample.name for sample in duplicates)
        if len(set(fingerprints["pixel_hash"][indices])) == 1:
            yield Problem("duplicate", paths, "the same pixels")
        elif len(set(near_duplicate_ids[indices])) == 1:
            yield Problem("duplicate", paths, "resized, re-saved or mirrored copies")
        else:
            yield Problem("duplicate", paths, "augmented copies, or overlapping views of one scene")
        splits = sorted({sample.split for sample in duplicates})
        if len(splits) > 1:
            yield Problem("duplicate_across_splits", paths, f"one image in {' and '.join(splits)}")
        samples_by_picture = defaultdict(list)
        for index in indices:
            samples_by_picture[near_duplicate_ids[index]].append(samples[index])
        for copies in samples_by_picture.values():
            label_sets = sorted({"+".join(sorted(sample.labels)) for sample in copies})
            if len(label_sets) > 1:
                copy_paths = tuple(sample.name for sample in copies)
                yield Problem("conflicting_labels", copy_paths, f"one image labelled {' and '.join(label_sets)}")


def find_group_problems(samples: Sequence[Sample]) -> Iterator[Problem]:
    """Yield `group_across_splits` for each of the user's groups that has samples in several splits."""
    samples_by_group = defaultdict(list)
    for sample in samples:
        if sample.group is not None:
            samples_by_group[sample.group].append(sample)
    for group, members in samples_by_group.items():
        splits = sorted({sample.split for sample in members})
        if len(splits) > 1:
            paths = tuple(sample.name for sample in members)
            yield Problem("group_across_splits", paths, f"group {group} is in {' and '.join(splits)}")


def find_class_problems(dataset: Dataset, readable_samples: Sequence[Sample]) -> Iterator[Problem]:
    """Yield `missing_class` and `tiny_class` for the classes of `dataset`, counting readable samples only."""
    paths_by_class_and_split: dict[tuple[str, str], list[str]] = defaultdict(list)
    for sample in readable_samples:
        for label in sample.labels:
            paths_by_class_and_split[label, sample.split].append(sample.name)
    splits = list(dataset.split_sizes)
    for label in collect_classes(dataset.samples):
        empty_splits = [split for split in splits if not paths_by_class_and_split[label, split]]
        if empty_splits:
            # The images of a class that cannot be learned are listed, since they can only be predicted wrongly.
            listed_splits = splits if "train" in empty_splits else []
            paths = tuple(path for split in listed_splits for path in paths_by_class_and_split[label, split])
            yield Problem("missing_class", paths, f"class {label} has no usable image in {' or '.join(empty_splits)}")
        training_paths = paths_by_class_and_split[label, "train"]
        if len(training_paths) < MIN_TRAINING_IMAGES_PER_CLASS:
            message = f"class {label} has only {format_count(len(training_paths), 'training image')}"
            yield from make_problems("tiny_class", training_paths, message)
