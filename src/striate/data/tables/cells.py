"""Parsing the label, split and group cells of a table, and merging the rows of each image."""

import json
import re
from collections import Counter
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, field

from striate.data.dataset import Split
from striate.data.names import normalize_name, parse_split_name
from striate.data.tables.columns import ColumnRoles
from striate.data.tables.table import Table
from striate.errors import DatasetError, format_argument

# The labels of one row. None means unlabeled, whereas an empty tuple means that none of the classes applies.
RowLabels = tuple[str, ...] | None

_TRUE_CELLS = frozenset({"1", "1.0", "true", "yes"})
_FLAG_CELLS = _TRUE_CELLS | {"0", "0.0", "false", "no", ""}
_SIGNED_FLAG_CELLS = frozenset({"1", "-1", ""})
_PLURAL_HEADER = re.compile(r"labels|tags|classes|categories|targets|attributes")
# Label Studio's cell for an image with several choices.
CHOICES_CELL = re.compile(r'\{\s*"choices"\s*:\s*(\[.*\])\s*\}')
MIN_RECURRING_FRACTION = 0.9
_QUOTED_LIST = re.compile(r"\[\]|\[['\"].*['\"]\]")


@dataclass
class MergedRows:
    """What the rows of one image say. `reference` is the first one's image cell, and `labels` an ordered set."""

    split: Split
    group: str | None
    reference: str | None = None
    labels: dict[str, None] = field(default_factory=dict)

    def add_row(self, labels: Iterable[str], split: Split, description: str) -> None:
        """Add a row's labels. Raises `DatasetError`, starting with `description`, if its split is another."""
        if split != self.split:
            raise DatasetError(f"{description} is in both {self.split} and {split}. Keep it in one.")
        self.labels.update(dict.fromkeys(labels))


def parse_label_cells(table: Table, roles: ColumnRoles) -> list[RowLabels]:
    """Return the labels of each row.

    Raises:
        DatasetError: If there are several label columns, and they do not all hold flags.
    """
    if len(roles.labels) == 1:
        return _parse_class_names(table.get_cells(roles.labels[0]), table.headers[roles.labels[0]])
    # Beside 0, the value -1 means uncertain rather than absent.
    flags = {row[column].lower() for row in table.rows for column in roles.labels}
    if not (flags <= _FLAG_CELLS or flags <= _SIGNED_FLAG_CELLS):
        raise DatasetError(
            f"{table.origin}: the label could be any of {table.format_columns(roles.labels)}. "
            f"Choose one with {format_argument('label_column', 'NAME')}."
        )
    return [
        tuple(table.column_names[column] for column in roles.labels if row[column].lower() in _TRUE_CELLS)
        if any(row[column] for column in roles.labels)
        else None
        for row in table.rows
    ]


def parse_split_cell(table: Table, roles: ColumnRoles, row: list[str]) -> Split | None:
    """Return the split of a row, or None if it has none. Raises `DatasetError` for an unknown split name."""
    if roles.split is None or not row[roles.split]:
        return None
    cell = row[roles.split]
    header = table.headers[roles.split]
    if header.startswith("is_"):
        if cell.lower() in _TRUE_CELLS:
            return parse_split_name(header)
        return "val" if header == "is_train" else "train"
    split = parse_split_name(cell)
    if not split:
        raise DatasetError(f"{table.origin}: the split {cell!r} is not train, val or test.")
    return split


def get_group_cell(roles: ColumnRoles, row: list[str]) -> str | None:
    """Return the group of a row, or None if it has none."""
    return None if roles.group is None else row[roles.group] or None


def _parse_class_names(cells: list[str], header: str) -> list[RowLabels]:
    """Commas separate labels only if a piece recurs in another combination: `tench, Tinca tinca` is one label."""
    pieces_by_cell = {cell: _split_cell(cell) for cell in set(cells) if cell}
    combinations = set(map(frozenset, pieces_by_cell.values()))
    piece_counts = Counter(piece for combination in combinations for piece in combination)
    has_list_syntax = any(re.search(r"[;|]|^\[['\"]", cell) or CHOICES_CELL.fullmatch(cell) for cell in pieces_by_cell)
    if has_list_syntax or any(count > 1 for count in piece_counts.values()):
        return [pieces_by_cell.get(cell) for cell in cells]
    if _are_space_separated(pieces_by_cell, header):
        return [tuple(dict.fromkeys(cell.split())) or None for cell in cells]
    return [(cell,) if cell else None for cell in cells]


def _are_space_separated(distinct_cells: Collection[str], header: str) -> bool:
    """Spaces separate labels if every word also stands alone, or if words recombine under a plural header."""
    word_lists = [cell.split() for cell in distinct_cells]
    phrases = [words for words in word_lists if len(words) > 1]
    if not phrases or len(phrases) == len(word_lists):
        return False
    if all(word in distinct_cells for words in phrases for word in words):
        return True
    word_counts = Counter(word for words in word_lists for word in set(words))
    recurring_count = sum(all(word_counts[word] > 1 for word in words) for words in phrases)
    return bool(_PLURAL_HEADER.fullmatch(header)) and recurring_count >= MIN_RECURRING_FRACTION * len(phrases)


def _split_cell(cell: str) -> tuple[str, ...]:
    choices = CHOICES_CELL.fullmatch(cell)
    if choices:
        cell = choices[1]
    if _QUOTED_LIST.fullmatch(cell):
        pieces = [piece.strip().strip("'\"") for piece in cell[1:-1].split(",")]
        with suppress(ValueError, RecursionError):
            pieces = list(map(str, json.loads(cell)))
    else:
        pieces = re.split(r"[;|]" if re.search(r"[;|]", cell) else ",", cell)
    return tuple(dict.fromkeys(normalize_name(piece) for piece in pieces if piece.strip()))
