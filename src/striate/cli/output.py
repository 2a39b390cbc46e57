"""Printing results on stdout. Users' text is never interpreted as markup or as terminal codes."""

import json
import os
import shlex
import subprocess
from collections.abc import Iterable, Sequence

from rich.cells import cell_len

from striate.logging import escape_control_characters

DEFAULT_BUFFERED_ROW_COUNT = 64


def print_lines(*lines: object) -> None:
    """Print each value on its own line, with control characters escaped."""
    for line in lines:
        print(escape_control_characters(line))


def print_json(value: object) -> None:
    """Print `value` as one line of JSON."""
    print(json.dumps(value), flush=True)


def print_table(header: Sequence[str], rows: Sequence[Iterable[object]]) -> None:
    """Print left-aligned columns, each as wide as its widest cell."""
    table = StreamingTable(header, buffered_row_count=len(rows))
    for row in rows:
        table.add_row(row)
    table.flush()


def quote_path(path: object) -> str:
    """Return `path` as it must be typed in this platform's shell, where it is not taken for an option."""
    text = f"./{path}" if str(path).startswith("-") else str(path)
    return subprocess.list2cmdline([text]) if os.name == "nt" else shlex.quote(text)


class StreamingTable:
    """Left-aligned columns that are printed as the rows arrive. The first `buffered_row_count` rows set the widths."""

    def __init__(self, header: Sequence[str], buffered_row_count: int = DEFAULT_BUFFERED_ROW_COUNT) -> None:
        self._pending_rows = [list(map(_format_cell, header))]
        self._column_widths: list[int] = []
        self._buffered_row_count = buffered_row_count

    def add_row(self, row: Iterable[object]) -> None:
        """Print `row`, or buffer it if the widths are not set yet."""
        self._pending_rows.append(list(map(_format_cell, row)))
        if self._column_widths or len(self._pending_rows) > self._buffered_row_count:
            self.flush()

    def flush(self) -> None:
        """Print the buffered rows."""
        if not self._column_widths:
            self._column_widths = [max(map(cell_len, column)) for column in zip(*self._pending_rows)]
        for row in self._pending_rows:
            cells = (cell + " " * (width - cell_len(cell)) for cell, width in zip(row, self._column_widths))
            print("  ".join(cells).rstrip())
        self._pending_rows.clear()


def _format_cell(value: object) -> str:
    return escape_control_characters(value).replace("\n", "\\n")
