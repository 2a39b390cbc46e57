"""Data sets from images and labels that a Python program already holds."""

from collections.abc import Sequence, Sized
from dataclasses import replace
from pathlib import Path
from typing import Any

from striate.data.dataset import (
    CLASSIFY,
    TASK_ANNOTATION_KINDS,
    AnnotationKind,
    Dataset,
    Sample,
    TaskName,
    make_problems,
)
from striate.data.label_values import parse_groups, parse_labels
from striate.data.parsing.collector import make_captions
from striate.data.tables.cells import RowLabels
from striate.errors import InvalidParameterError, format_argument, format_parameter
from striate.io.image import ImageSource
from striate.io.sources import iterate_images


def read_sequences(images: Any, labels: Any, groups: Any, task: TaskName | None) -> Dataset:
    """Build a data set from parallel sequences.

    Args:
        images: Anything that `iterate_images` accepts.
        labels: Anything that `parse_labels` accepts. For captioning, the caption or captions of each image.
        groups: One group per image, or None.
        task: Defaults to classification.

    Raises:
        InvalidParameterError: If the task needs labels and there are none, or the lengths differ.
    """
    task = task or CLASSIFY
    kind = TASK_ANNOTATION_KINDS[task]
    if labels is None and kind is not AnnotationKind.NONE:
        raise InvalidParameterError(f"A list of images needs {format_parameter('labels')}, with one label per image.")
    row_labels = None if labels is None else parse_labels(labels)
    # A data set is never a single image, so the first axis of an array is the batch.
    sources = list(iterate_images(images, expected_count=len(images) if hasattr(images, "shape") else None))
    if row_labels is None:
        row_labels = [()] * len(sources)
    group_names = [None] * len(sources) if groups is None else parse_groups(groups)
    validate_length(len(sources), row_labels, "labels")
    validate_length(len(sources), group_names, "groups")

    samples = []
    unlabeled_names = []
    for name, source, image_labels, group in zip(name_sources(sources), sources, row_labels, group_names):
        reference = str(source) if isinstance(source, Path) else None
        sample = apply_labels(Sample(name, source, (), group=group, reference=reference), image_labels, kind)
        if sample:
            samples.append(sample)
        else:
            unlabeled_names.append(name)
    problems = make_problems("unlabelled", unlabeled_names, "images with no label, not used")
    return Dataset(samples, task, "lists", problems=problems)


def validate_in_memory_task(task: TaskName | None) -> None:
    """Raise `InvalidParameterError` if `task` needs boxes or masks, which only files can give."""
    if task and TASK_ANNOTATION_KINDS[task].is_spatial:
        raise InvalidParameterError(
            f"{format_argument('task', task)} needs a directory of images and annotations, not a list or a DataFrame."
        )


def validate_length(image_count: int, values: Sized, description: str) -> None:
    """Raise `InvalidParameterError` unless there is one of `values` per image."""
    if len(values) != image_count:
        raise InvalidParameterError(f"There are {image_count:,} images but {len(values):,} {description}.")


def apply_labels(sample: Sample, labels: RowLabels, kind: AnnotationKind) -> Sample | None:
    """Return `sample` with `labels` as its classes or its captions, or None if it is unlabeled."""
    if labels is None:
        return None
    if kind is not AnnotationKind.CAPTIONS:
        return replace(sample, labels=labels)
    captions = make_captions(labels)
    return replace(sample, annotation=captions) if captions else None


def name_sources(sources: Sequence[ImageSource | None]) -> list[str]:
    """Name each path without the directories that all paths share, and any other source `#index`.

    Names are saved with a model, so they must not reveal this machine's directories.
    """
    parts_by_index = {
        index: source.absolute().parts for index, source in enumerate(sources) if isinstance(source, Path)
    }
    common_depth = 0
    for names in zip(*(parts[:-1] for parts in parts_by_index.values())):
        if len(set(names)) > 1:
            break
        common_depth += 1
    # Paths on different Windows drives share nothing, and still lose their anchor.
    start = max(common_depth, 1)
    return [
        "/".join(parts_by_index[index][start:]) if index in parts_by_index else f"#{index}"
        for index in range(len(sources))
    ]
