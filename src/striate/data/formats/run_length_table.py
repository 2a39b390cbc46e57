"""Kaggle's table of masks, whose cells are pairs of a 1-based start and a run length."""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from striate.data.dataset import SEGMENT, AnnotationKind
from striate.data.parsing.box_layouts import RecordKey
from striate.data.parsing.object_rows import find_table_files, group_object_rows, holds_predictions, load_table_start
from striate.data.parsing.pairing import find_referenced_image, get_file_split
from striate.data.parsing.raw_objects import POLYGON_KINDS, RawObjects, parse_objects
from striate.data.parsing.records import ImageRecord, RecordFile, match_record_files
from striate.data.parsing.rle import decode_start_length_pairs
from striate.data.parsing.shapes import make_mask_instance
from striate.data.request import FormatMatch, ReadRequest, sample_evenly
from striate.data.tables.loading import load_table
from striate.data.tables.table import Table
from striate.errors import ImageError
from striate.io.decode import read_image_header
from striate.io.image import Size
from striate.structures.annotations import InstanceAnnotation

ANNOTATION_KINDS = POLYGON_KINDS
_SEMANTIC_KINDS = (AnnotationKind.SEMANTIC_MASKS, AnnotationKind.INSTANCE_MASKS, AnnotationKind.BOXES)
_RUN_LENGTH_HEADER = re.compile(r"encoded_?pixels|rle(_?mask)?|mask_?rle")
_EMPTY_CELLS = ("", "-1", "nan", "na")
_MIN_UNNAMED_PAIR_COUNT = 3
_SAMPLED_MASK_COUNT = 20
# Read in the wrong order, a mask falls apart into stripes and has many times the boundary.
_MIN_BOUNDARY_RATIO = 2


def detect_format(request: ReadRequest) -> FormatMatch | None:
    """Match tables with a column of run lengths. They hold instances if an image has several masks of one class."""
    files = [file for file in find_table_files(request) if _holds_run_lengths(request, file)]
    record_files = []

    def read_file(file: str) -> RecordFile:
        record_files.append(_read_file(request, file))
        return record_files[-1]

    match = match_record_files(request, "a table of run-length masks", files, read_file)
    if match is None:
        return None
    instance_lists = (record.objects.instances for record_file in record_files for record in record_file.records)
    has_instances = any(len({mask.label for mask in masks}) < len(masks) for masks in instance_lists)
    return replace(match, kinds=POLYGON_KINDS if has_instances else _SEMANTIC_KINDS)


def _holds_run_lengths(request: ReadRequest, file: str) -> bool:
    table = load_table_start(request, file)
    return table is not None and not holds_predictions(request, table) and _find_mask_column(table) is not None


def _find_mask_column(table: Table) -> int | None:
    for column, header in enumerate(table.headers):
        cells = [cell for cell in table.get_cells(column) if cell.lower() not in _EMPTY_CELLS]
        if _RUN_LENGTH_HEADER.fullmatch(header) or 2 * sum(map(_starts_with_runs, cells)) > len(cells):
            return column
    return None


def _starts_with_runs(cell: str) -> bool:
    """Recognize runs that do not overlap. A sorted list of class ids increases throughout instead."""
    fields = cell.split(maxsplit=2 * _MIN_UNNAMED_PAIR_COUNT)[: 2 * _MIN_UNNAMED_PAIR_COUNT]
    if len(fields) < 2 * _MIN_UNNAMED_PAIR_COUNT or not all(re.fullmatch(r"[0-9]{1,10}", field) for field in fields):
        return False
    starts, lengths = np.array(fields, np.int64).reshape(-1, 2).T
    return bool((starts[:-1] + lengths[:-1] <= starts[1:]).all())


def _read_file(request: ReadRequest, file: str) -> RecordFile:
    table = load_table(request.listing.root / file, request.file_index)
    mask_column = _find_mask_column(table) if table else None
    if table is None or mask_column is None:
        raise ValueError("its later rows do not have the columns of its first rows")
    object_rows = group_object_rows(request, table, {mask_column}, SEGMENT)
    sizes = _read_image_sizes(request, file, object_rows.rows_by_record)
    rows_by_record = {
        key: [row for row in rows if row[mask_column].lower() not in _EMPTY_CELLS]
        for key, rows in object_rows.rows_by_record.items()
    }
    cells = [(row[mask_column], size) for key, size in sizes.items() for row in rows_by_record[key]]
    is_row_major = _is_row_major(sample_evenly(cells, _SAMPLED_MASK_COUNT))

    def parse_row(row: list[str], size: Size) -> InstanceAnnotation:
        mask = decode_start_length_pairs(row[mask_column], *size, is_row_major)
        return make_mask_instance(object_rows.parse_label(row), mask)

    records = []
    for key, rows in rows_by_record.items():
        objects = parse_objects(file, rows, partial(parse_row, size=sizes[key])) if key in sizes else RawObjects()
        records.append(ImageRecord(key[0], objects, split=key[1]))
    order = "row-major" if is_row_major else "column-major"
    return RecordFile(records, (f"{file}: run lengths in {order} order, {object_rows.describe_labels(table)}.",))


def _read_image_sizes(request: ReadRequest, file: str, keys: Iterable[RecordKey]) -> dict[RecordKey, Size]:
    """Missing and unreadable images are left out here, and reported with the records."""
    sizes = {}
    for reference, split in keys:
        image = find_referenced_image(request, reference, file, split or get_file_split(file))
        if image:
            with suppress(ImageError):
                sizes[reference, split] = read_image_header(request.listing.root / image)[0]
    return sizes


def _is_row_major(cells: Iterable[tuple[str, Size]]) -> bool:
    """Most tables are column-major. The two orders can be told apart only for images that are not square."""
    boundary_lengths = {False: 0, True: 0}
    for cell, size in cells:
        for is_row_major in boundary_lengths:
            with suppress(ValueError, OverflowError):
                mask = decode_start_length_pairs(cell, *size, is_row_major)
                pixels = np.pad(mask.to_array(), 1)
                boundary_lengths[is_row_major] += sum(int(np.diff(pixels, axis=axis).sum()) for axis in (0, 1))
    return boundary_lengths[False] > _MIN_BOUNDARY_RATIO * boundary_lengths[True]
