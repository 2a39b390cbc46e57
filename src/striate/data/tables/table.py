"""A table of text cells."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from striate.data.names import normalize_header
from striate.errors import InvalidParameterError

_MAX_LISTED_COLUMNS = 30


@dataclass(frozen=True)
class Table:
    """Column names, and rows that each have one cell per column. Messages refer to the table as `origin`."""

    origin: str
    column_names: list[str]
    rows: list[list[str]]

    @cached_property
    def headers(self) -> list[str]:
        """The normalized column names."""
        return [normalize_header(name) for name in self.column_names]

    @property
    def has_header(self) -> bool:
        """Whether the file names several columns. A single name is a title."""
        return sum(name != make_default_column_name(column) for column, name in enumerate(self.column_names)) > 1

    def get_cells(self, column: int) -> list[str]:
        """Return the cells of a column."""
        return [row[column] for row in self.rows]

    def find_column(self, name: str) -> int:
        """Return the index of the column `name`, ignoring case. Raises `InvalidParameterError` if there is none."""
        if normalize_header(name) not in self.headers:
            column_names = self.format_columns(range(len(self.headers)))
            raise InvalidParameterError(f"{self.origin} has no column {name!r}. Its columns: {column_names}.")
        return self.headers.index(normalize_header(name))

    def format_columns(self, columns: Iterable[int]) -> str:
        """Return the quoted names of `columns`, for a message."""
        return ", ".join(repr(self.column_names[column]) for column in list(columns)[:_MAX_LISTED_COLUMNS])


def make_default_column_name(column: int) -> str:
    """Return the name of a column that has no header."""
    return f"column {column + 1}"
