"""Captions of many images in one file: Flickr8k's token file, or a table with a caption column."""

import csv
import io
import itertools
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from striate.data.dataset import AnnotationKind, Split
from striate.data.formats.yolo import find_label_files
from striate.data.names import normalize_header, parse_split_name
from striate.data.parsing.collector import AnnotationCollector
from striate.data.parsing.pairing import choose_nearest_image, claim_image, get_file_split
from striate.data.request import MAX_EXAMINED_FILES, FormatMatch, ParseResult, ReadRequest
from striate.data.tables.headers import IMAGE_HEADER, LABEL_HEADER, TEXT_HEADER, is_prediction_table, split_header_line
from striate.data.tables.loading import MAX_TABLE_DEPTH
from striate.data.text import read_lines, read_text, report_parse_errors

ANNOTATION_KINDS = (AnnotationKind.CAPTIONS,)
MAX_TITLE_LINES = 10
_SNIFF_BYTES = 4096
_CAPTION_FILE_START = re.compile(
    rb"([^\n]*\n){0,5}[^\n]+\.\w+#\d+\"?[\t ,;]|([^\n]*\n){0,3}"
    rb"[^\n]*([,;\t|] *\"?captions?(_?\d)?\"? *[,;\t|\n]|caption\"?[,;\t|]|\| *comment\n)",
    re.IGNORECASE,
)
_TEXT_COLUMN_HEADER = re.compile(rb"[^\n]*[,;\t|] *\"?(text|description|sentence|comment)s?\"? *[,;\t|\n]", re.I)
_TOKEN_LINE = re.compile(r'(?P<quote>"?)(?P<image>[^\t,;]+?)#\d+"?(?P<delimiter>[\t ,;])\s*(?P<caption>.*)')


class _CaptionRow(NamedTuple):
    image_reference: str
    caption: str
    split: Split | None = None


def detect_format(request: ReadRequest) -> FormatMatch | None:
    """Match token files, and tables with a `caption` column. An explicit task also accepts `text` and its synonyms."""
    candidates = set(request.find_candidates(".txt", ".csv", ".tsv", ".token")) - set(find_label_files(request))
    if not request.labels_path:
        candidates = {path for path in candidates if path.count("/") <= MAX_TABLE_DEPTH}
    files = [path for path in sorted(candidates)[:MAX_EXAMINED_FILES] if _holds_captions(request, path)]
    # Flickr8k ships a second token file in which every word is lemmatized.
    files = [path for path in files if "lemma" not in path.lower()] or files
    if not files:
        return None
    format_name = f"captions in {', '.join(files)}"
    return FormatMatch(format_name, files, ANNOTATION_KINDS, lambda _: _parse_files(request, files))


def _holds_captions(request: ReadRequest, path: str) -> bool:
    start = request.read_excerpt(path)[:_SNIFF_BYTES] + b"\n"
    headers = split_header_line(start.decode(errors="replace"))
    if is_prediction_table(headers) and not request.labels_path:
        return False
    if request.kind:
        return bool(_CAPTION_FILE_START.match(start) or _TEXT_COLUMN_HEADER.match(start))
    # A label table may have a caption beside its labels.
    return bool(_CAPTION_FILE_START.match(start)) and not any(map(LABEL_HEADER.fullmatch, headers))


def _parse_files(request: ReadRequest, files: list[str]) -> ParseResult:
    collector = AnnotationCollector(request.listing, used_files=set(files))
    captions_by_image = defaultdict(list)
    files_by_image: dict[str, str] = {}
    missing_images: dict[str, None] = {}
    for file in files:
        file_split = get_file_split(file)
        with report_parse_errors(request.listing.root / file, "captions"):
            for row in _iterate_rows(request.listing.root / file):
                split = row.split or file_split
                candidates = request.file_index.find_paths(row.image_reference)
                image = candidates[0] if len(candidates) == 1 else choose_nearest_image(candidates, file, split)
                if not image:
                    missing_images[row.image_reference] = None
                    continue
                claim_image(files_by_image, image, file)
                captions_by_image[image].append(row.caption)
                if split:
                    collector.splits[image] = split
    for image, captions in captions_by_image.items():
        collector.add_captions(image, captions)
    collector.add_problem("missing_file", missing_images, "captioned images that were not found")
    return collector.build_result()


def _iterate_rows(path: Path) -> Iterator[_CaptionRow]:
    lines = read_lines(path)
    if any(map(_TOKEN_LINE.fullmatch, lines[:MAX_TITLE_LINES])):
        yield from map(_parse_token_line, filter(None, map(_TOKEN_LINE.fullmatch, lines)))
        return
    try:
        yield from _iterate_table_rows(read_text(path))
    except csv.Error as error:
        raise ValueError(str(error)) from error


def _parse_token_line(match: re.Match[str]) -> _CaptionRow:
    caption = match["caption"]
    # A spreadsheet quotes the cells that hold its delimiter.
    is_from_spreadsheet = match["quote"] or match["delimiter"] in ",;"
    if is_from_spreadsheet and re.fullmatch(r'".*"', caption):
        caption = caption[1:-1].replace('""', '"')
    return _CaptionRow(match["image"], caption)


def _iterate_table_rows(text: str) -> Iterator[_CaptionRow]:
    for delimiter in ",\t;|":
        # In a table of tabs or bars with no quoted cell, a quote is part of the caption.
        has_quoting = delimiter in ",;" or f'{delimiter}"' in text
        rows = csv.reader(
            io.StringIO(text), delimiter=delimiter, quoting=csv.QUOTE_MINIMAL if has_quoting else csv.QUOTE_NONE
        )
        for row in itertools.islice(rows, MAX_TITLE_LINES):
            headers = [normalize_header(cell) for cell in row]
            caption_columns = [column for column, header in enumerate(headers) if TEXT_HEADER.fullmatch(header)]
            image_columns = [
                column for column, header in enumerate(headers) if header and IMAGE_HEADER.fullmatch(header)
            ]
            if caption_columns and image_columns:
                image_column = max(image_columns, key=lambda column: headers[column] != "id")
                yield from _iterate_cells(rows, headers, image_column, caption_columns, delimiter)
                return
    raise ValueError("it needs a header with a column of images and a column named caption")


def _iterate_cells(
    rows: Iterator[list[str]], headers: list[str], image_column: int, caption_columns: list[int], delimiter: str
) -> Iterator[_CaptionRow]:
    while not headers[-1]:
        headers = headers[:-1]
    width = len(headers)
    swallowed_row = re.compile(r"\n[^\n]*\.(jpe?g|png)\s*" + re.escape(delimiter), re.IGNORECASE)
    for row in rows:
        if not "".join(row).strip() or [normalize_header(cell) for cell in row[:width]] == headers:
            continue
        if any(row[width:]):
            # Unquoted delimiters are unambiguous only in the last column.
            if caption_columns != [width - 1]:
                raise ValueError(
                    f"the row of {row[image_column][:60]!r} has more cells than the header; quote its caption"
                )
            row = [*row[: width - 1], delimiter.join(row[width - 1 :])]
        row += [""] * (width - len(row))
        split = parse_split_name(row[headers.index("split")]) if "split" in headers else None
        for column in caption_columns:
            if swallowed_row.search(row[column]):
                raise ValueError(f"a quote is never closed in the row of {row[image_column][:60]!r}")
            yield _CaptionRow(row[image_column].strip(), row[column], split)
