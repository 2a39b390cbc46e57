"""Rejecting a table whose inferred label column does not hold class names."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NoReturn

from striate.data.dataset import CAPTION
from striate.data.request import sample_evenly
from striate.data.tables.cells import CHOICES_CELL
from striate.data.tables.columns import ColumnRoles
from striate.data.tables.table import Table
from striate.errors import DatasetError, format_argument

MIN_SENTENCE_WORDS = 4
MIN_ROWS_FOR_UNIQUENESS = 10
MAX_UNIQUE_FRACTION = 0.9
_MAX_SAMPLED_ROWS = 2_000
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", re.IGNORECASE)
# An object, or a list whose first item is not a string. A list of strings is the labels of a multi-label image.
_JSON_START = re.compile(r"""\{\s*["'}]|\[\s*([\[{(]|-?[\d.]+\s*[,\]])""")
_POSITION_HEADER = re.compile(
    r"(.*_)?([xy]_?(min|max|[012]|c|cent(er|re))?|(min|max|c|cent(er|re))_?[xy]|left|top|right|bottom)"
)
_EXTENT_HEADER = re.compile(r"(.*_)?(w|h|width|height)")
_GEOMETRY_HEADER = re.compile(r"(b|bounding_?)?box(es)?|polygons?|points|segmentation|encoded_?pixels|rle|geometry")
_OBJECT_ADVICE = "Convert object annotations to COCO, YOLO, mask images, or columns named xmin, ymin, xmax and ymax."


def validate_label_column(table: Table, roles: ColumnRoles) -> None:
    """Raise `DatasetError` if the label column holds JSON, coordinates or sentences, or each row is an object."""
    if len(roles.labels) != 1:
        return
    all_cells = [cell for cell in table.get_cells(roles.labels[0]) if cell]
    cells = sample_evenly(all_cells, _MAX_SAMPLED_ROWS)
    json_cell = next((cell for cell in all_cells if _JSON_START.match(cell) and not CHOICES_CELL.fullmatch(cell)), None)
    if json_cell:
        _reject_column(table, roles, f"holds JSON, such as {json_cell[:60]!r}", _OBJECT_ADVICE)
    coordinate_cells = list(filter(_is_coordinate_list, cells))
    # Lists of class ids look alike, but most of them are short.
    if 2 * len(coordinate_cells) > len(cells) or any(" " in cell.replace(", ", "") for cell in coordinate_cells):
        _reject_column(table, roles, f"holds coordinates, such as {coordinate_cells[0][:60]!r}", _OBJECT_ADVICE)
    sentences = _find_sentences(cells)
    if sentences:
        advice = f"For captions, name the column 'caption' and pass {format_argument('task', CAPTION)}."
        _reject_column(table, roles, f"holds sentences, such as {sentences[0][:60]!r}", advice)
    coordinate_columns = _find_named_coordinate_columns(table, roles) or _find_per_object_columns(table, roles)
    if coordinate_columns:
        finding = f"labels objects whose coordinates are in {table.format_columns(coordinate_columns)}"
        _reject_column(table, roles, finding, _OBJECT_ADVICE)


def validate_label_repetition(table: Table, roles: ColumnRoles, label_sets: Sequence[tuple[str, ...]]) -> None:
    """Raise `DatasetError` if nearly every image has labels that no other has, as ids and measurements do."""
    if len(roles.labels) != 1 or len(label_sets) < MIN_ROWS_FOR_UNIQUENESS:
        return
    image_counts = Counter(label for labels in label_sets for label in labels)
    unique_sets = [labels for labels in label_sets if labels and all(image_counts[label] == 1 for label in labels)]
    if len(unique_sets) >= MAX_UNIQUE_FRACTION * len(label_sets):
        finding = (
            f"has a different value for {len(unique_sets):,} of {len(label_sets):,} images, "
            f"such as {unique_sets[0][0][:60]!r}"
        )
        advice = "Choose another column."
        if _NUMBER.fullmatch(unique_sets[0][0]):
            advice = "Regression is not supported: group the measurements into classes, or choose another column."
        _reject_column(table, roles, finding, advice)


def _reject_column(table: Table, roles: ColumnRoles, finding: str, advice: str) -> NoReturn:
    column_name = table.column_names[roles.labels[0]]
    raise DatasetError(
        f"{table.origin}: the label column {column_name!r} {finding}. {advice} "
        f"To classify whole images by this column anyway, pass {format_argument('label_column', column_name)}."
    )


def _is_coordinate_list(cell: str) -> bool:
    """Recognize four or more numbers, or two or more of which one has a fraction."""
    fields = re.findall(r"[^\s,;|()\[\]]+", cell)
    if not all(map(_NUMBER.fullmatch, fields)):
        return False
    return len(fields) >= 4 or (len(fields) >= 2 and "." in cell)


def _find_sentences(cells: Sequence[str]) -> list[str]:
    """Return the long cells if they are a majority. A long class name, unlike a sentence, recurs and has no period."""
    long_cells = [
        cell
        for cell in cells
        if any(len(piece.split()) >= MIN_SENTENCE_WORDS for piece in re.split(r"[;|,]", cell)) or "\u3002" in cell
    ]
    punctuated_count = sum(cell.endswith((".", "!", "?", "\u3002")) for cell in long_cells)
    are_varied = len(cells) >= MIN_ROWS_FOR_UNIQUENESS and 2 * len(set(long_cells)) > len(cells)
    return long_cells if are_varied or 2 * punctuated_count > len(cells) else []


def _get_unassigned_columns(table: Table, roles: ColumnRoles) -> list[int]:
    assigned_columns = (roles.image, roles.split, roles.group, *roles.labels)
    return [column for column in range(len(table.headers)) if column not in assigned_columns]


def _find_named_coordinate_columns(table: Table, roles: ColumnRoles) -> list[int]:
    def find_columns(pattern: re.Pattern[str]) -> list[int]:
        return [column for column in _get_unassigned_columns(table, roles) if pattern.fullmatch(table.headers[column])]

    positions = find_columns(_POSITION_HEADER)
    if len(positions) >= 4:
        return positions
    extents = find_columns(_EXTENT_HEADER)
    if len(positions) >= 2 and len(extents) >= 2:
        return positions + extents
    return [
        column
        for column in find_columns(_GEOMETRY_HEADER)
        if any(len(_NUMBER.findall(cell)) >= 4 for cell in table.get_cells(column))
    ]


def _find_per_object_columns(table: Table, roles: ColumnRoles) -> list[int]:
    """Find numeric columns, under any header, that vary between rows with the same image and label."""
    rows_by_key = defaultdict(list)
    for row in table.rows[:_MAX_SAMPLED_ROWS]:
        rows_by_key[row[roles.image], row[roles.labels[0]]].append(row)
    repeated_rows = [rows for rows in rows_by_key.values() if len(rows) > 1]
    columns = [
        column
        for column in _get_unassigned_columns(table, roles)
        # Row ids and annotator ids vary too.
        if not re.search(r"id$|index|annotator|^column_1$|^unnamed", table.headers[column])
        and any(rows[0][column] != rows[1][column] and _NUMBER.fullmatch(rows[0][column]) for rows in repeated_rows)
    ]
    return columns if len(columns) >= 2 else []
