"""The result of an experiment, as a table, as JSON and as an HTML page."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from striate.reporting.page import Section, Table, render_report
from striate.serialization import JsonObject, to_json

Cell = str | int | float | None


@dataclass(frozen=True)
class Column:
    """A column of the result table.

    Attributes:
        key: Its key in `Result.rows` and in `--json` output.
        title: Its heading on the page and in the terminal.
        format_spec: Applied to numbers.
    """

    key: str
    title: str
    format_spec: str = ""

    def format_cell(self, cell: Cell) -> str:
        """Return the display text of `cell`, which is a dash for None."""
        if cell is None:
            return "-"
        return cell if isinstance(cell, str) else format(cell, self.format_spec)


NETWORK_COLUMN = Column("net", "Network")
PARAMETERS_COLUMN = Column("parameters", "Parameters", ",")
TRAIN_ERROR_COLUMN = Column("train_error", "Training error", ".1%")
TEST_ERROR_COLUMN = Column("test_error", "Test error", ".1%")
SECONDS_COLUMN = Column("seconds", "Seconds", ".0f")
PUBLISHED_COLUMN = Column("published", "Published")
EXPECTED_COLUMN = Column("expected", "Expected")


@dataclass(frozen=True, kw_only=True)
class Result:
    """What one run of an experiment measured.

    Attributes:
        headline: The main result in one sentence.
        verdict: One sentence per claim that the run tested, followed by any caveats.
        columns: The columns of the result table.
        cells: The rows of that table, each parallel to `columns`.
        method: Paragraphs that describe the data and the procedure.
        sections: The plots and galleries of the page.
        page: The HTML file that `run` wrote.
    """

    headline: str
    verdict: Sequence[str]
    columns: Sequence[Column]
    cells: Sequence[Sequence[Cell]]
    method: Sequence[str]
    sections: Sequence[Section] = field(repr=False)
    page: Path | None = None

    @property
    def rows(self) -> list[dict[str, Cell]]:
        """The table's unformatted values, by column key."""
        keys = [column.key for column in self.columns]
        return [dict(zip(keys, row, strict=True)) for row in self.cells]

    @property
    def table(self) -> Table:
        """The table as display text."""
        rows = [[column.format_cell(cell) for column, cell in zip(self.columns, row)] for row in self.cells]
        return Table([column.title for column in self.columns], rows)

    def to_json(self) -> JsonObject:
        """Return the object that `striate lab NAME --json` prints, without its `experiment` key."""
        return {
            "headline": self.headline,
            "verdict": self.verdict,
            "method": self.method,
            "rows": self.rows,
            "page": to_json(self.page),
        }

    def render_page(self, title: str) -> bytes:
        """Return a self-contained HTML page."""
        sections = [Section("Results", [self.table]), *self.sections, Section("Method", self.method)]
        return render_report(title, self.headline, self.verdict, sections)
