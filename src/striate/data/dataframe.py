"""Data sets from a pandas DataFrame, whose columns are interpreted like those of a label table."""

from dataclasses import replace
from os import PathLike
from typing import Any

from striate.data.dataset import (
    TASK_ANNOTATION_KINDS,
    AnnotationKind,
    Dataset,
    Problem,
    Sample,
    TaskName,
    get_default_task,
    make_problems,
)
from striate.data.in_memory import apply_labels, name_sources, validate_length
from striate.data.label_values import (
    format_value,
    is_collection,
    is_indicator_matrix,
    is_missing_value,
    parse_groups,
    parse_labels,
    to_builtin,
)
from striate.data.tables.cells import MergedRows, RowLabels, get_group_cell, parse_label_cells, parse_split_cell
from striate.data.tables.columns import ColumnRoles, assign_column_roles, describe_column_roles
from striate.data.tables.headers import CAPTION_HEADER, LABEL_HEADER, TEXT_HEADER
from striate.data.tables.table import Table
from striate.data.validation.label_columns import validate_label_column, validate_label_repetition
from striate.errors import DatasetError, format_argument
from striate.io.image import ImageSource
from striate.io.sources import find_image_column, to_image_source

_ORIGIN = "The DataFrame"


def read_dataframe(frame: Any, labels: Any, label_column: str | None, group: Any, task: TaskName | None) -> Dataset:
    """Build a data set from a DataFrame with a column of paths or images. Rows with the same path are merged.

    Args:
        frame: The DataFrame. Relative paths start at the working directory.
        labels: One item per row, as for `parse_labels`, or None to take the labels from the columns.
        label_column: The name of the label or caption column. By default it is found as in a label table.
        group: The name of the group column, one group per row, or None to find the column by its header.
        task: Defaults to captioning if there is a caption column and no label column, else to classification.

    Raises:
        DatasetError: If there is no label column, or it is ambiguous or does not hold class names.
        InvalidParameterError: If there is no image column, a named column is absent, or a length differs.
    """
    frame_columns = list(frame.columns)
    header_table = Table(_ORIGIN, [str(name) for name in frame_columns], [])
    label_index = None if label_column is None else header_table.find_column(label_column)
    image_name = find_image_column(frame, exclude=[] if label_index is None else [frame_columns[label_index]])
    image_index = frame_columns.index(image_name)
    sources = [None if _is_blank(cell) else to_image_source(cell) for cell in frame[image_name]]
    names = name_sources(sources)
    values = [names if name == image_name else to_builtin(frame[name]) for name in frame_columns]
    table = replace(header_table, rows=[list(map(_format_cell, row)) for row in zip(*values)])
    roles = assign_column_roles(table, image_index, label_index, group if isinstance(group, str) else None)

    is_inferred = task is None and labels is None and label_column is None
    kind = TASK_ANNOTATION_KINDS[task] if task else _infer_kind(table, is_inferred)
    if labels is not None:
        roles = replace(roles, labels=[])
        row_labels = parse_labels(labels)
        validate_length(len(sources), row_labels, "labels")
    elif kind is AnnotationKind.CAPTIONS:
        roles = replace(roles, labels=_find_caption_columns(table) if label_index is None else [label_index])
        row_labels = _join_captions(table, [values[column] for column in roles.labels])
    else:
        row_labels = _read_label_columns(table, roles, values, kind, is_inferred)
    if group is None or isinstance(group, str):
        groups = [get_group_cell(roles, row) for row in table.rows]
    else:
        roles = replace(roles, group=None)
        groups = parse_groups(group)
        validate_length(len(sources), groups, "groups")

    samples, problems = _merge_rows(table, roles, names, sources, row_labels, groups, kind)
    references = {name: str(cell) for name, cell in zip(names, frame[image_name]) if isinstance(cell, str | PathLike)}
    samples = [replace(sample, reference=references.get(sample.name)) for sample in samples]
    if is_inferred and kind is AnnotationKind.LABELS:
        validate_label_repetition(table, roles, [sample.labels for sample in samples])
    is_caption_table = kind is AnnotationKind.CAPTIONS and roles.labels
    note = describe_column_roles(table, replace(roles, labels=[]) if is_caption_table else roles)
    if is_caption_table:
        note += f", captions from {table.format_columns(roles.labels)}"
    return Dataset(
        samples, task or get_default_task(kind), "a DataFrame", problems=problems, notes=(f"Columns: {note}.",)
    )


def _is_blank(cell: object) -> bool:
    return is_missing_value(cell) or (isinstance(cell, str) and not cell.strip())


def _format_cell(value: Any) -> str:
    """Return the text that a label table would hold in place of `value`."""
    if is_collection(value):
        return ";".join(format_value(item) or "" for item in value) or "[]"
    return format_value(value) or ""


def _infer_kind(table: Table, is_inferred: bool) -> AnnotationKind:
    has_captions = any(map(CAPTION_HEADER.fullmatch, table.headers))
    has_labels = any(map(LABEL_HEADER.fullmatch, table.headers))
    return AnnotationKind.CAPTIONS if is_inferred and has_captions and not has_labels else AnnotationKind.LABELS


def _find_caption_columns(table: Table) -> list[int]:
    return [column for column, header in enumerate(table.headers) if TEXT_HEADER.fullmatch(header)]


def _join_captions(table: Table, caption_columns: list[list[Any]]) -> list[RowLabels]:
    if not caption_columns:
        raise _make_missing_column_error(table, "caption")
    return [
        tuple(caption for captions in row for caption in captions or ())
        for row in zip(*map(parse_labels, caption_columns))
    ]


def _read_label_columns(
    table: Table, roles: ColumnRoles, values: list[list[Any]], kind: AnnotationKind, is_inferred: bool
) -> list[RowLabels]:
    if not roles.labels:
        if kind is not AnnotationKind.NONE:
            raise _make_missing_column_error(table, "label")
        return [()] * len(table.rows)
    cells = values[roles.labels[0]]
    if is_inferred and not is_indicator_matrix(cells):
        validate_label_column(table, roles)
    if len(roles.labels) == 1 and any(map(is_collection, cells)):
        return parse_labels(cells)
    return parse_label_cells(table, roles)


def _make_missing_column_error(table: Table, content: str) -> DatasetError:
    return DatasetError(
        f"{table.origin} has no {content} column among {table.format_columns(range(len(table.headers)))}. "
        f"Name one with {format_argument('label_column', 'NAME')}, or pass a sequence as labels."
    )


def _merge_rows(
    table: Table,
    roles: ColumnRoles,
    names: list[str],
    sources: list[ImageSource | None],
    row_labels: list[RowLabels],
    groups: list[str | None],
    kind: AnnotationKind,
) -> tuple[list[Sample], tuple[Problem, ...]]:
    """Return one sample per distinct image, and the problems of rows without an image or a label."""
    sources_by_name = {name: source for name, source in zip(names, sources) if source is not None}
    rows_by_name: dict[str, MergedRows] = {}
    for row, name, labels, group in zip(table.rows, names, row_labels, groups):
        if name in sources_by_name and labels is not None:
            split = parse_split_cell(table, roles, row) or "train"
            rows_by_name.setdefault(name, MergedRows(split, group)).add_row(labels, split, f"{table.origin}: {name!r}")
    samples = []
    for name, rows in rows_by_name.items():
        sample = apply_labels(Sample(name, sources_by_name[name], (), rows.split, rows.group), tuple(rows.labels), kind)
        if sample:
            samples.append(sample)
    used_names = {sample.name for sample in samples}
    empty_rows = (name for name in names if name not in sources_by_name)
    unlabeled_names = (name for name in sources_by_name if name not in used_names)
    return samples, (
        *make_problems("missing_file", empty_rows, "table rows with no image"),
        *make_problems("unlabelled", unlabeled_names, "images with no label, not used"),
    )
