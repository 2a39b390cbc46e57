"""Reading CSV, TSV, xlsx and JSON files whose rows name images."""

import csv
import io
import itertools
import json
import re
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from striate.data.file_index import FileIndex
from striate.data.listing import get_suffix
from striate.data.names import normalize_header, normalize_name
from striate.data.tables.headers import IMAGE_HEADER, LABEL_HEADER
from striate.data.tables.table import Table, make_default_column_name
from striate.data.text import read_json, read_json_lines, report_parse_errors
from striate.errors import DatasetError
from striate.io.sources import IMAGE_SUFFIXES

TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx")
MAX_TABLE_DEPTH = 3  # directories between the data directory and a table that is found automatically
MAX_TABLE_BYTES = 256 * 2**20
MAX_UNPACKED_WORKBOOK_BYTES = 2 * MAX_TABLE_BYTES
MAX_ROWS = 2_000_000
MAX_CELLS = 120_000_000
SAMPLED_ROW_COUNT = 300
SAMPLED_COLUMN_COUNT = 50
_DELIMITERS = ",;\t| "
_JSON_SUFFIXES = (".json", ".jsonl")


def load_table(path: Path, file_index: FileIndex, row_limit: int | None = None) -> Table | None:
    """Read a table, skipping titles, blank rows and repeated headers. Returns None if its first rows name no image.

    A `row_limit` restricts a text file or a workbook to its first rows.

    Raises:
        DatasetError: If the file is not UTF-8, is malformed, or is past a limit.
    """
    rows = _read_rows(path, file_index, row_limit)
    first_image_row = next(
        (index for index, row in enumerate(rows[:SAMPLED_ROW_COUNT]) if _names_image(row, file_index)), None
    )
    if first_image_row is None:
        return None
    header_index = _find_header_row(rows, first_image_row)
    header = [] if header_index is None else rows[header_index]
    body = rows[first_image_row if header_index is None else header_index + 1 :]
    width = max(map(len, [header, *body]))
    if width * len(body) > MAX_CELLS:
        raise DatasetError(f"{path} is past the limit of {MAX_CELLS:,} cells.")
    overlong_row = next((row for row in body if any(row[len(header) :])), None) if header else None
    if overlong_row:
        raise DatasetError(
            f"{path}: the row that starts with {overlong_row[0]!r} has more cells than the header. "
            "Name every column, and put quotes around a cell that holds the delimiter."
        )
    column_names = [name or make_default_column_name(column) for column, name in enumerate(_pad_row(header, width))]
    return Table(str(path), column_names, [_pad_row(row, width) for row in body if row != header])


def _pad_row(row: list[str], width: int) -> list[str]:
    return row + [""] * (width - len(row))


def _read_rows(path: Path, file_index: FileIndex, row_limit: int | None) -> list[list[str]]:
    try:
        if path.stat().st_size > MAX_TABLE_BYTES:
            raise DatasetError(f"{path} is past the limit of {MAX_TABLE_BYTES >> 20} MB for a table.")
        if path.suffix.lower() == ".xlsx":
            return _read_workbook_rows(path, file_index, row_limit)
        if path.suffix.lower() in _JSON_SUFFIXES:
            return _read_json_rows(path)
        with _allow_long_cells():
            return _read_text_rows(path, file_index, row_limit)
    except UnicodeDecodeError as error:
        if path.suffix.lower() not in (*TABLE_SUFFIXES, ".txt", ".xls"):
            raise DatasetError(
                f"{path} is not UTF-8 text, so it holds no annotations in a supported format. "
                "Convert it to COCO, YOLO, mask images or a CSV table."
            ) from error
        raise DatasetError(f"{path} is not UTF-8 text. Save it again as 'CSV UTF-8'.") from error
    except (OSError, csv.Error) as error:
        raise DatasetError(f"{path} cannot be read as a table: {error}") from error


def _names_image(row: list[str], file_index: FileIndex) -> bool:
    if len(row) < 2:
        return False
    is_header = len(row[0]) > 1 and IMAGE_HEADER.fullmatch(normalize_header(row[0]))
    return not is_header and any(file_index.find_paths(cell) for cell in row[:SAMPLED_COLUMN_COUNT])


def _count_image_rows(rows: list[list[str]], file_index: FileIndex) -> int:
    return sum(_names_image(row, file_index) for row in rows[:SAMPLED_ROW_COUNT])


def _find_header_row(rows: list[list[str]], first_image_row: int) -> int | None:
    """Search upward from the first row that names an image. Titles may precede the header, and missing files follow."""
    candidates = [index for index in reversed(range(first_image_row)) if len(rows[index]) > 1]
    for index in candidates:
        headers = [normalize_header(cell) for cell in rows[index] if len(cell) > 1]
        if any(IMAGE_HEADER.fullmatch(header) or LABEL_HEADER.fullmatch(header) for header in headers):
            return index
    for index in candidates:
        names_file = any(get_suffix(cell) in IMAGE_SUFFIXES or cell.isdecimal() for cell in rows[index])
        if len(rows[index]) >= len(rows[first_image_row]) and not names_file:
            return index
    return None


def _clean_rows(rows: Iterable[Sequence[str]], path: Path) -> list[list[str]]:
    non_blank_rows = []
    for row in rows:
        cells = [normalize_name(cell) for cell in row]
        if any(cells):
            non_blank_rows.append(cells)
        if len(non_blank_rows) > MAX_ROWS:
            raise DatasetError(f"{path} is past the limit of {MAX_ROWS:,} rows.")
    return non_blank_rows


@contextmanager
def _allow_long_cells() -> Iterator[None]:
    """A run-length mask can exceed the `csv` module's limit, which is global to the process."""
    previous_limit = csv.field_size_limit(MAX_TABLE_BYTES)
    try:
        yield
    finally:
        csv.field_size_limit(previous_limit)


def _read_json_rows(path: Path) -> list[list[str]]:
    """Convert a list of objects, or one object per line, to a header and rows."""
    with report_parse_errors(path, "a list of JSON objects"):
        entries = read_json_lines(path).entries if path.suffix.lower() == ".jsonl" else read_json(path)
        if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
            return []
        keys = list(dict.fromkeys(key for entry in entries for key in entry))
        if len(keys) * len(entries) > MAX_CELLS:
            raise DatasetError(f"{path} is past the limit of {MAX_CELLS:,} cells.")
        rows = ([_format_json_cell(entry.get(key)) for key in keys] for entry in entries)
        return _clean_rows(itertools.chain([keys], rows), path)


def _format_json_cell(value: object) -> str:
    if isinstance(value, list) and all(isinstance(element, str | int) for element in value):
        value = list(map(str, value))
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False)
    return "" if value is None else str(value)


def _read_text_rows(path: Path, file_index: FileIndex, row_limit: int | None) -> list[list[str]]:
    def parse_rows(delimiter: str, max_row_count: int | None) -> list[list[str]]:
        with path.open(encoding="utf-8-sig") as file:
            reader = csv.reader(file, delimiter=delimiter, skipinitialspace=True)
            return _clean_rows(itertools.islice(reader, max_row_count), path)

    # The right delimiter is the one that leaves file names alone in their cells.
    sampled_rows = {delimiter: parse_rows(delimiter, SAMPLED_ROW_COUNT) for delimiter in _DELIMITERS}
    image_row_counts = {delimiter: _count_image_rows(rows, file_index) for delimiter, rows in sampled_rows.items()}
    # Spaces also separate words and numbers, so they count only in aligned columns that start with a file name.
    is_aligned = len(set(map(len, sampled_rows[" "]))) == 1 and get_suffix(sampled_rows[" "][-1][0]) in IMAGE_SUFFIXES
    if not is_aligned:
        del image_row_counts[" "]
    rows = parse_rows(max(image_row_counts, key=image_row_counts.__getitem__), row_limit)
    damaged_row = next((row for row in rows for cell in row if _contains_rows(cell, file_index)), None)
    if damaged_row:
        raise DatasetError(f"{path}: a quote is never closed in the row that starts with {damaged_row[0][:60]!r}.")
    return rows


def _contains_rows(cell: str, file_index: FileIndex) -> bool:
    if "\n" not in cell:
        return False
    return any(file_index.find_paths(re.split(f"[{_DELIMITERS.strip()}]", line)[0]) for line in cell.split("\n")[1:3])


def _read_workbook_rows(path: Path, file_index: FileIndex, row_limit: int | None) -> list[list[str]]:
    import openpyxl

    rows_by_sheet = {}
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > MAX_UNPACKED_WORKBOOK_BYTES:
                raise DatasetError(f"{path} unpacks past the limit of {MAX_UNPACKED_WORKBOOK_BYTES >> 20} MB.")
        workbook = openpyxl.load_workbook(io.BytesIO(path.read_bytes()), read_only=True, data_only=True)
        for sheet in workbook.worksheets:
            sheet.reset_dimensions()
            values = itertools.islice(sheet.iter_rows(values_only=True), row_limit)
            rows = _clean_rows((["" if cell is None else str(cell) for cell in row] for row in values), path)
            if _count_image_rows(rows, file_index):
                rows_by_sheet[sheet.title] = rows
    except DatasetError:
        raise
    except Exception as error:  # openpyxl reports a damaged workbook with any kind of exception
        raise DatasetError(f"{path} cannot be read as a workbook: {error}") from error
    if len(rows_by_sheet) > 1:
        raise DatasetError(f"{path}: sheets {', '.join(rows_by_sheet)} all name images. Keep the labels on one.")
    return next(iter(rows_by_sheet.values()), [])
