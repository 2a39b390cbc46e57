"""The entry point of data loading: from whatever the user gave to a `Dataset`."""

import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from striate.data.classes import choose_class_spellings, collect_classes, match_class_spelling
from striate.data.dataframe import read_dataframe
from striate.data.dataset import TASK_ANNOTATION_KINDS, AnnotationKind, Dataset, GroupRule, TaskName
from striate.data.directory import read_directory
from striate.data.groups import apply_group_option, apply_model_group_rule
from striate.data.in_memory import read_sequences, validate_in_memory_task
from striate.data.listing import YAML_SUFFIXES
from striate.data.request import ReadRequest
from striate.data.source import open_data_source
from striate.errors import (
    DatasetError,
    InvalidParameterError,
    InvalidTypeError,
    PathNotFoundError,
    format_argument,
    format_parameter,
)
from striate.io.sources import is_dataframe
from striate.logging import format_count
from striate.structures.mask_encoding import MaskEncoding

MAX_CLASSES = 5_000
MAX_IMAGES = 1_000_000
# The values of `labels` that are not paths.
LABELS_FROM_DIRECTORIES = "folders"
NO_LABELS = "none"


def load_dataset(
    data: Any,
    *,
    labels: Any = None,
    label_column: str | None = None,
    group: Any = None,
    task: str | None = None,
    ignore: str | int | Iterable[str | int] | None = None,
    mask_encoding: MaskEncoding | None = None,
    model_group_rule: GroupRule | None = None,
) -> Dataset:
    """Read a data set. Only masks are decoded; of other images, at most the header is read.

    Without `task`, `label_column` or `labels="folders"`, the reading is inferred and must explain the files: unread
    annotations, masks taken for a class, or a label column that holds no class names raise `DatasetError`.

    Args:
        data: A directory; an annotation file inside one; an Ultralytics YAML; a zip archive or a Parquet file, which is
            unpacked into the cache; a DataFrame; a sequence or array of images; or a tuple of images and labels.
        labels: For a path: the file or directory of annotations, `"folders"` to ignore tables, or `"none"` to generate
            without classes. For a DataFrame: a column name. For in-memory data: one item per image, as described by
            `label_values.parse_labels`.
        label_column: The name of the label column of a table or DataFrame.
        group: A column name, a regular expression whose first group extracts the group from each image's name, or for
            in-memory data one group per image.
        task: A key of `TASK_ANNOTATION_KINDS`. Defaults to the task of the format that is found.
        ignore: Class names or mask values to leave out of a spatial task, as a sequence or separated by commas.
        mask_encoding: How a model's training masks were read, so that these masks are read alike.
        model_group_rule: How a model's training groups were found. It applies without `group`, as far as it fits.

    Raises:
        PathNotFoundError: If `data` or `labels` does not exist.
        DatasetError: If the data is malformed, ambiguous, unlabeled or past a limit.
        InvalidParameterError: If an option does not fit the data.
        MissingDependencyError: If the data is Parquet and PyArrow is not installed.
        InvalidTypeError: If `data`, `labels` or `group` has an unsupported type.
    """
    task_name = _parse_task(task)
    ignored_names = _parse_ignore(ignore)
    model_group_rule = model_group_rule if group is None else None
    if model_group_rule:
        group = model_group_rule.column
    if isinstance(data, str | os.PathLike):
        dataset = _read_path(data, labels, label_column, group, task_name, ignored_names, mask_encoding)
    else:
        dataset = _read_memory(data, labels, label_column, group, task_name)
    if ignored_names and not dataset.annotation_kind.is_spatial:
        raise InvalidParameterError(
            f"{format_parameter('ignore')} applies to masks and boxes, but the task is {dataset.task}."
        )
    if not dataset.samples:
        raise DatasetError(f"{dataset.root or 'The data'} has no labeled images when read as {dataset.format_name}.")
    if model_group_rule:
        dataset = apply_model_group_rule(dataset, model_group_rule)
    elif isinstance(group, str):
        dataset = apply_group_option(dataset, group)
    if dataset.annotation_kind is AnnotationKind.NONE:
        # Optional labels are not what a metric is measured against.
        dataset = replace(_drop_unusable_labels(dataset), has_predicted_labels=False)
    _validate_limits(dataset)
    dataset = replace(dataset, samples=match_class_spelling(dataset.samples, choose_class_spellings(dataset.samples)))
    return _mark_multilabel(dataset) if dataset.annotation_kind is AnnotationKind.LABELS else dataset


def _parse_task(task: str | None) -> TaskName | None:
    task_name = next((name for name in TASK_ANNOTATION_KINDS if name == task), None)
    if task is not None and task_name is None:
        raise InvalidParameterError(
            f"{format_parameter('task')} must be one of {', '.join(TASK_ANNOTATION_KINDS)}, got {task!r}."
        )
    return task_name


def _parse_ignore(ignore: str | int | Iterable[str | int] | None) -> list[str]:
    if ignore is None:
        return []
    entries = ignore if isinstance(ignore, Iterable) and not isinstance(ignore, str) else str(ignore).split(",")
    return [str(entry).strip() for entry in entries]


def _read_memory(data: Any, labels: Any, label_column: str | None, group: Any, task: TaskName | None) -> Dataset:
    validate_in_memory_task(task)
    if labels is None and isinstance(data, tuple) and len(data) == 2:
        data, labels = data
    labels_name = labels if isinstance(labels, str) else None
    if labels_name is not None:
        labels = None
    if not is_dataframe(data):
        return read_sequences(data, labels, None if isinstance(group, str) else group, task)
    if labels_name == NO_LABELS and _get_kind(task) is AnnotationKind.NONE:
        return read_dataframe(data, [()] * len(data), None, group, task)
    if label_column is not None and (labels is not None or labels_name not in (None, label_column)):
        raise InvalidParameterError(
            f"Pass either {format_parameter('labels')} or {format_parameter('label_column')} with a DataFrame."
        )
    column = labels_name if label_column is None else str(label_column)
    return read_dataframe(data, labels, column, group, task)


def _read_path(
    data: str | os.PathLike[str],
    labels: Any,
    label_column: str | None,
    group: Any,
    task: TaskName | None,
    ignore: list[str],
    mask_encoding: MaskEncoding | None,
) -> Dataset:
    if not isinstance(labels, str | os.PathLike | None) or not isinstance(group, str | None):
        raise InvalidTypeError("Sequences of labels or groups need a sequence of images or a DataFrame, not a path.")
    source = open_data_source(_expand_home(data))
    root = source.listing.root
    data_file = source.data_file
    config_path = data_file if data_file and data_file.suffix.lower() in YAML_SUFFIXES else None
    labels_path = None if config_path else data_file
    if labels_path is None and labels not in (None, LABELS_FROM_DIRECTORIES, NO_LABELS):
        labels_path = _resolve_labels_path(_expand_home(labels), root)

    kind = _get_kind(task)
    if kind is None and (label_column or labels == LABELS_FROM_DIRECTORIES):
        kind = AnnotationKind.LABELS
    if labels == NO_LABELS and kind is not AnnotationKind.NONE:
        raise InvalidParameterError(f"{format_argument('labels', NO_LABELS)} applies only to image generation.")
    request = ReadRequest(
        source.listing,
        kind,
        labels_path=labels_path,
        config_path=config_path,
        ignores_tables=labels == LABELS_FROM_DIRECTORIES and labels_path is None,
        ignores_labels=labels == NO_LABELS,
        label_column=label_column,
        group=group,
        ignore=ignore,
        mask_encoding=mask_encoding,
    )
    try:
        dataset = replace(read_directory(request, task), name=source.name)
    except DatasetError as error:
        if source.container is None:
            raise
        raise DatasetError(str(error).replace(str(root), str(source.container))) from error
    return _drop_labels(dataset) if request.ignores_labels else dataset


def _get_kind(task: TaskName | None) -> AnnotationKind | None:
    return TASK_ANNOTATION_KINDS[task] if task else None


def _expand_home(path: str | os.PathLike[str]) -> Path:
    # `Path.expanduser` raises for a name such as `~draft`, which names no user.
    return Path(os.path.expanduser(path))  # noqa: PTH111


def _resolve_labels_path(path: Path, root: Path) -> Path:
    for candidate in (path, root / path):
        if candidate.exists():
            return candidate
    raise PathNotFoundError(f"{format_argument('labels', path)} does not exist, here or in {root}.")


def _drop_labels(dataset: Dataset) -> Dataset:
    return replace(dataset, samples=[replace(sample, labels=()) for sample in dataset.samples])


def _drop_unusable_labels(dataset: Dataset) -> Dataset:
    """Keep optional labels only if they divide the images into two or more classes."""
    is_single_label = all(len(sample.labels) == 1 for sample in dataset.samples)
    return dataset if is_single_label and len(collect_classes(dataset.samples)) > 1 else _drop_labels(dataset)


def _mark_multilabel(dataset: Dataset) -> Dataset:
    names = [sample.name for sample in dataset.samples if len(sample.labels) != 1]
    if not names:
        return dataset
    note = f"Multi-label: {format_count(len(names), 'image')} without exactly one label, such as {names[0]}."
    return replace(dataset, is_multilabel=True, notes=(*dataset.notes, note))


def _validate_limits(dataset: Dataset) -> None:
    image_count = len(dataset.samples)
    if image_count > MAX_IMAGES:
        raise DatasetError(f"{dataset.name} has {image_count:,} images, past the limit of {MAX_IMAGES:,}.")
    class_count = len(collect_classes(dataset.samples))
    if class_count > MAX_CLASSES:
        raise DatasetError(f"{dataset.name} has {class_count:,} classes, past the limit of {MAX_CLASSES:,}.")
