"""Files that name the classes of mask values, such as labelmap.txt, class_dict.csv or a YAML's `names`."""

import re
from typing import NamedTuple

from striate.data.listing import YAML_SUFFIXES, Listing, get_suffix
from striate.data.names import normalize_name
from striate.data.parsing.dataset_yaml import read_dataset_yaml
from striate.data.text import read_lines, report_parse_errors
from striate.structures.mask_encoding import pack_color

MAX_LABEL_MAP_ROWS = 510
_HEADER_SEARCH_ROWS = 5
_LABEL_MAP_FILE = re.compile(
    r"(.*/)?_?(label_?map|label_?colou?rs|class(es|_dict|_names)|labels|codes)[^/]*\.(txt|csv|tsv)"
)
_INTEGER = re.compile(r"[0-9]{1,5}(\.0*|\.[0-9]+[eE]\+?0*[0-4])?")
_HEX_COLOR = re.compile(r"#[0-9a-fA-F]{6}")
_CHANNEL_HEADERS = {"r": "r", "g": "g", "b": "b", "red": "r", "green": "g", "blue": "b"}


class _Entry(NamedTuple):
    name: str
    class_id: int | None
    color: int | None


def find_label_map(listing: Listing) -> tuple[dict[int, str], str | None]:
    """Return the class name of each mask value and the file that gives them, or `({}, None)`.

    Each line of a text file holds a name with an id, a color, both or neither. Without an id, the line's index counts.
    """
    for file in listing.other_files:
        path = listing.root / file
        if get_suffix(file) in YAML_SUFFIXES:
            config = read_dataset_yaml(path)
            if config:
                return config.class_names, file
        elif _LABEL_MAP_FILE.fullmatch(file.lower()):
            with report_parse_errors(path, "a list of classes"):
                names = _parse_lines(read_lines(path))
            if names:
                return names, file
    return {}, None


def _parse_lines(lines: list[str]) -> dict[int, str]:
    rows = [_split_line(line) for line in lines if not line.startswith("#")]
    channel_order = _find_channel_order(rows)
    entries = list(filter(None, (_parse_entry(row, channel_order) for row in rows)))
    # Where entries have numbers, a line without any is a header.
    entries = [entry for entry in entries if entry.class_id is not None or entry.color is not None] or entries
    is_label_table = any(get_suffix(entry.name) in (".jpg", ".png") for entry in entries)
    if is_label_table or len(entries) > MAX_LABEL_MAP_ROWS:
        return {}
    names = {index if entry.class_id is None else entry.class_id: entry.name for index, entry in enumerate(entries)}
    return names | {entry.color: entry.name for entry in entries if entry.color is not None}


def _split_line(line: str) -> list[str]:
    if not re.search(r"[,;:]", line):
        # With only spaces as delimiters, numbers precede the name or three of them follow it.
        line = re.sub(r"^(\d+\s+)+|(\s+\d+){3}$", lambda numbers: "\t".join(["", *numbers[0].split(), ""]), line)
    cells = (normalize_name(cell).strip("\"'()[] ") for cell in re.split(r"[,;:\t]", line))
    return [cell for cell in cells if cell]


def _find_channel_order(rows: list[list[str]]) -> list[str]:
    """A header may name the color columns in any order."""
    for row in rows[:_HEADER_SEARCH_ROWS]:
        channels = [_CHANNEL_HEADERS[cell.lower()] for cell in row if cell.lower() in _CHANNEL_HEADERS]
        if set(channels) == set("rgb"):
            return channels
    return list("rgb")


def _parse_entry(cells: list[str], channel_order: list[str]) -> _Entry | None:
    words = [cell for cell in cells if not _INTEGER.fullmatch(cell) and not cell.startswith("#")]
    if not words:
        return None
    numbers = [int(float(cell)) for cell in cells if _INTEGER.fullmatch(cell)]
    hex_color = next(filter(_HEX_COLOR.fullmatch, cells), None)
    color = None
    if hex_color:
        color = pack_color(*bytes.fromhex(hex_color[1:]))
    elif len(numbers) >= 3:
        color = pack_color(*(min(255, numbers[-3:][channel_order.index(channel)]) for channel in "rgb"))
    return _Entry(words[0], numbers[0] if len(numbers) in (1, 4) else None, color)
