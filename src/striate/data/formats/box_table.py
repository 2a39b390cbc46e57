"""A table with one box per row, with a header or in the column order of keras-retinanet."""

import re
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from striate.data.dataset import DETECT
from striate.data.parsing.box_layouts import BoxLayout, describe_box_layout, infer_box_layout
from striate.data.parsing.object_rows import find_table_files, group_object_rows, holds_predictions, load_table_start
from striate.data.parsing.raw_objects import BOX_KINDS, parse_objects
from striate.data.parsing.records import ImageRecord, RecordFile, match_record_files
from striate.data.request import FormatMatch, ReadRequest
from striate.data.tables.loading import load_table
from striate.data.tables.table import Table
from striate.data.text import parse_number
from striate.structures.annotations import InstanceAnnotation

ANNOTATION_KINDS = BOX_KINDS
_BOX_PREFIX = re.compile(r"^(b|bounding_?)?box_?(?=.)")
_BOX_HEADER = re.compile(r"(b|bounding_?)?box")
_NUMBER = re.compile(r"[-+]?[\d.,]+(e[-+]?\d+)?", re.IGNORECASE)
_CORNER_HEADERS = (
    "xmin ymin xmax ymax",
    "minx miny maxx maxy",
    "x0 y0 x1 y1",
    "x1 y1 x2 y2",
    "left top right bottom",
    "xtl ytl xbr ybr",
)
_LAYOUTS_BY_POSITION_HEADERS = {
    **dict.fromkeys(("xmin ymin", "left top", "x1 y1"), (BoxLayout.CORNER_AND_SIZE,)),
    **dict.fromkeys(("xcenter ycenter", "centerx centery", "cx cy", "xc yc"), (BoxLayout.CENTER_AND_SIZE,)),
    "x y": (BoxLayout.CORNER_AND_SIZE, BoxLayout.CENTER_AND_SIZE),
}
_HEADERLESS_COLUMN_COUNT = 6


@dataclass(frozen=True)
class _BoxColumns:
    """Four columns of one number each, or one column of four, and the layouts that they may have."""

    columns: tuple[int, ...]
    layouts: tuple[BoxLayout, ...]
    default_layout: BoxLayout | None = None

    def get_values(self, row: list[str]) -> list[str]:
        """Return the numbers of a row's box as text, or an empty list for an image without objects."""
        cells = [row[column] for column in self.columns]
        if len(cells) == 1:
            return re.findall(r"[^\s,;()\[\]]+", cells[0])
        return cells if any(cells) else []


def detect_format(request: ReadRequest) -> FormatMatch | None:
    """Match tables that name the images and have columns of box coordinates."""
    files = [file for file in find_table_files(request) if _holds_boxes(request, file)]
    return match_record_files(request, "a table of boxes", files, partial(_read_file, request))


def _holds_boxes(request: ReadRequest, file: str) -> bool:
    table = load_table_start(request, file)
    return table is not None and not holds_predictions(request, table) and _find_box_columns(table) is not None


def _find_box_columns(table: Table) -> _BoxColumns | None:
    if not table.has_header:
        return _find_headerless_box_columns(table)
    # With both `width` and `bbox_width`, the first is the image's.
    prefixed_last = sorted(enumerate(table.headers), key=lambda entry: bool(_BOX_PREFIX.match(entry[1])))
    columns_by_name = {_BOX_PREFIX.sub("", header).replace("_", ""): column for column, header in prefixed_last}
    if "x3" in columns_by_name:
        return None

    def find_columns(names: str) -> tuple[int, ...]:
        columns = tuple(columns_by_name[name] for name in names.split() if name in columns_by_name)
        return columns if len(columns) == len(names.split()) else ()

    corner_columns = next(filter(None, map(find_columns, _CORNER_HEADERS)), None)
    if corner_columns:
        return _BoxColumns(corner_columns, (BoxLayout.CORNERS,))
    size_columns = find_columns("w h") or find_columns("width height")
    for names, layouts in _LAYOUTS_BY_POSITION_HEADERS.items():
        if size_columns and find_columns(names):
            return _BoxColumns((*find_columns(names), *size_columns), layouts, layouts[0])
    for column, header in enumerate(table.headers):
        box_columns = _BoxColumns((column,), (BoxLayout.CORNER_AND_SIZE, BoxLayout.CORNERS))
        if _BOX_HEADER.fullmatch(header) and any(len(box_columns.get_values(row)) == 4 for row in table.rows):
            return box_columns
    return None


def _find_headerless_box_columns(table: Table) -> _BoxColumns | None:
    """Recognize an image, four numbers and a class name, which may precede or follow the numbers."""
    rows = [row for row in table.rows if all(row[:_HEADERLESS_COLUMN_COUNT])]
    if not rows or sum(map(bool, rows[0])) != _HEADERLESS_COLUMN_COUNT:
        return None
    columns = tuple(
        column
        for column in range(1, _HEADERLESS_COLUMN_COUNT)
        if 2 * sum(bool(_NUMBER.fullmatch(row[column])) for row in rows) > len(rows)
    )
    layouts = (BoxLayout.CORNERS, BoxLayout.CORNER_AND_SIZE, BoxLayout.CENTER_AND_SIZE)
    if columns == (1, 2, 3, 4):
        return _BoxColumns(columns, layouts, BoxLayout.CORNERS)
    return _BoxColumns(columns, layouts) if columns == (2, 3, 4, 5) else None


def _read_file(request: ReadRequest, file: str) -> RecordFile:
    table = load_table(request.listing.root / file, request.file_index)
    box_columns = _find_box_columns(table) if table else None
    if table is None or box_columns is None:
        raise ValueError("its later rows do not have the columns of its first rows")
    size_columns = _find_image_size_columns(table, box_columns)
    object_rows = group_object_rows(request, table, {*box_columns.columns, *size_columns}, DETECT)
    rows_by_record = {
        key: list(filter(box_columns.get_values, rows)) for key, rows in object_rows.rows_by_record.items()
    }
    boxes_by_record = {key: list(map(box_columns.get_values, rows)) for key, rows in rows_by_record.items()}
    layout, is_normalized = infer_box_layout(
        request, file, boxes_by_record, box_columns.layouts, box_columns.default_layout
    )

    def parse_row(row: list[str]) -> InstanceAnnotation:
        return InstanceAnnotation(object_rows.parse_label(row), layout.parse_box(box_columns.get_values(row)))

    records = []
    for (reference, split), rows in rows_by_record.items():
        size = _parse_image_size(rows[0], size_columns) if rows and not is_normalized else None
        objects = parse_objects(file, rows, parse_row, size, is_normalized=is_normalized)
        records.append(ImageRecord(reference, objects, split=split))
    note = f"{file}: {describe_box_layout(layout, is_normalized)}, {object_rows.describe_labels(table)}."
    return RecordFile(records, (note,))


def _find_image_size_columns(table: Table, box_columns: _BoxColumns) -> list[int]:
    for prefix in ("image_", "img_", ""):
        headers = (f"{prefix}width", f"{prefix}height")
        columns = [table.headers.index(header) for header in headers if header in table.headers]
        if len(columns) == 2 and columns[0] not in box_columns.columns:
            return [] if _holds_box_widths(table, box_columns, columns[0]) else columns
    return []


def _holds_box_widths(table: Table, box_columns: _BoxColumns, width_column: int) -> bool:
    """Some tables give each box's width beside its corners."""
    if box_columns.layouts != (BoxLayout.CORNERS,):
        return False
    match_count = 0
    for row in table.rows:
        with suppress(ValueError):
            x0, _, x1, _ = BoxLayout.CORNERS.parse_box(box_columns.get_values(row))
            match_count += x0 > 1 and abs(x1 - x0 - parse_number(row[width_column])) <= 1
    return 2 * match_count > len(table.rows)


def _parse_image_size(row: list[str], size_columns: list[int]) -> tuple[float, float] | None:
    try:
        width, height = (parse_number(row[column]) for column in size_columns)
    except ValueError:
        return None
    return width, height
