"""The shared part of tables that have one row per object."""

import re
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass

from striate.data.parsing.box_layouts import RecordKey
from striate.data.parsing.raw_objects import DEFAULT_OBJECT_CLASS, parse_class_cell
from striate.data.request import ReadRequest
from striate.data.tables.cells import parse_split_cell
from striate.data.tables.columns import assign_column_roles, find_path_column
from striate.data.tables.headers import IMAGE_HEADER, LABEL_HEADER, is_prediction_table
from striate.data.tables.loading import MAX_TABLE_DEPTH, SAMPLED_ROW_COUNT, TABLE_SUFFIXES, load_table
from striate.data.tables.table import Table, make_default_column_name
from striate.errors import DatasetError, format_argument

_CLASS_ID_HEADER = re.compile(r"(class|category|label)_?(id|index)|cls")
_OBJECT_METADATA_HEADER = re.compile(r"(image|img)_?(w|h|width|height)|area|is_?crowd|difficult|truncated|occluded")


@dataclass(frozen=True)
class ObjectRows:
    """A table's rows by image, and its class column, if it has one."""

    rows_by_record: dict[RecordKey, list[list[str]]]
    label_column: int | None

    def parse_label(self, row: list[str]) -> str:
        """Return the class of a row's object. Raises `ValueError` if the cell is blank."""
        return DEFAULT_OBJECT_CLASS if self.label_column is None else parse_class_cell(row[self.label_column])

    def describe_labels(self, table: Table) -> str:
        """Return a phrase that says where the classes come from."""
        if self.label_column is None:
            return f"one class named {DEFAULT_OBJECT_CLASS!r}"
        return f"classes from {table.column_names[self.label_column]!r}"


def find_table_files(request: ReadRequest) -> list[str]:
    """Return the file that the user chose, or the tables near the top of the data directory except submissions."""
    if request.is_file_chosen:
        return request.find_candidates(*TABLE_SUFFIXES, ".txt")
    files = request.find_candidates(*TABLE_SUFFIXES)
    return [file for file in files if file.count("/") <= MAX_TABLE_DEPTH and "submission" not in file.lower()]


def load_table_start(request: ReadRequest, file: str) -> Table | None:
    """Return the first rows of a table, or None if they name no image. The label table reader reports any error."""
    try:
        return load_table(request.listing.root / file, request.file_index, SAMPLED_ROW_COUNT)
    except DatasetError:
        return None


def holds_predictions(request: ReadRequest, table: Table) -> bool:
    """Return whether a table that the user did not choose holds a model's detections."""
    return not request.is_file_chosen and (is_prediction_table(table.headers) or "score" in table.headers)


def group_object_rows(request: ReadRequest, table: Table, geometry_columns: Collection[int], task: str) -> ObjectRows:
    """Find the image, class and split columns among those not in `geometry_columns`, and group the rows by image.

    Raises:
        DatasetError: If the class column is ambiguous. The message suggests `task`.
    """
    # Coordinates could be taken for the names of numbered images.
    blanked_rows = [
        ["" if column in geometry_columns else cell for column, cell in enumerate(row)] for row in table.rows
    ]
    text_table = Table(table.origin, table.column_names, blanked_rows)
    label_column = table.find_column(request.label_column) if request.label_column else None
    image_column = find_path_column(text_table, request.file_index, label_column)
    roles = assign_column_roles(text_table, image_column, label_column, request.group)
    if label_column is None:
        label_column = _choose_label_column(request, table, roles.labels, task)
    rows_by_record = defaultdict(list)
    for row in table.rows:
        rows_by_record[row[image_column], parse_split_cell(table, roles, row)].append(row)
    return ObjectRows(dict(rows_by_record), label_column)


def _choose_label_column(request: ReadRequest, table: Table, columns: list[int], task: str) -> int | None:
    for pattern in (LABEL_HEADER, _CLASS_ID_HEADER, re.compile("name")):
        named_columns = [column for column in columns if pattern.fullmatch(table.headers[column])]
        if named_columns:
            # Of `category` and `category_name`, the latter is the readable one.
            return max(named_columns, key=lambda column: "name" in table.headers[column])
    candidates = [
        column
        for column in columns
        if not _OBJECT_METADATA_HEADER.fullmatch(table.headers[column])
        and not IMAGE_HEADER.fullmatch(table.headers[column])
    ]
    if len(candidates) == 1 and table.column_names[candidates[0]] == make_default_column_name(candidates[0]):
        return candidates[0]
    if candidates and request.kind is None:
        task_argument = format_argument("task", task)
        raise DatasetError(
            f"{table.origin}: the objects' class may be in {table.format_columns(candidates)}. Choose a column with "
            f"{task_argument} and {format_argument('label_column', 'NAME')}, "
            f"or pass {task_argument} alone for one class."
        )
    return None
