"""The parts of a report, and the offline HTML page that holds them. All text is escaped when it is rendered."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from striate.errors import InvalidParameterError, OutputExistsError, format_argument, format_parameter
from striate.reporting.plot import Plot


@dataclass(frozen=True)
class Link:
    """A table value that links to the `Gallery` with the same `anchor`."""

    text: str
    anchor: str


@dataclass(frozen=True)
class Table:
    """Rows of values, each a `Link` or anything that `str` formats. An empty `header` omits the header row."""

    header: Sequence[str]
    rows: Sequence[Sequence[object]]


@dataclass(frozen=True)
class Figure:
    """One image of a gallery.

    Attributes:
        image: A data URI from `encode_data_uri`, or an empty string to show the caption alone.
        caption: The text below the image.
        name: The source's name, shown in small type and used as alternative text.
    """

    image: str
    caption: str
    name: str = ""


@dataclass(frozen=True)
class Gallery:
    """A grid of figures.

    Attributes:
        figures: In reading order.
        title: An optional subheading.
        anchor: If set, the gallery is hidden until a `Link` or `MatrixCell` with this anchor is followed.
        is_wide: Use large tiles in the images' own aspect ratio, so that boxes and masks stay legible.
    """

    figures: Sequence[Figure]
    title: str = ""
    anchor: str = ""
    is_wide: bool = False


@dataclass(frozen=True)
class MatrixCell:
    """One cell of a confusion matrix.

    Attributes:
        count: The number shown. Zero is left blank.
        fraction: The fraction of the row, from 0 to 1, which sets the color's intensity.
        anchor: The `Gallery` that the cell links to, if any.
    """

    count: int
    fraction: float
    anchor: str = ""


@dataclass(frozen=True)
class ConfusionMatrix:
    """A square matrix with a row per true class and a column per predicted class."""

    class_names: Sequence[str]
    cells: Sequence[Sequence[MatrixCell]]


@dataclass(frozen=True)
class CollapsibleList:
    """A summary line that expands to a list."""

    summary: str
    items: Sequence[str]


# A string is a paragraph.
Part = str | Table | Gallery | ConfusionMatrix | Plot | CollapsibleList

_MACRO_NAMES: dict[type, str] = {
    str: "render_paragraph",
    Table: "render_table",
    Gallery: "render_gallery",
    ConfusionMatrix: "render_confusion_matrix",
    Plot: "render_plot",
    CollapsibleList: "render_collapsible_list",
}


@dataclass(frozen=True)
class Section:
    """A heading and its parts. A section without parts is omitted from the page."""

    title: str
    parts: Sequence[Part]


def render_report(title: str, headline: str, summary_lines: Sequence[str], sections: Sequence[Section]) -> bytes:
    """Render a UTF-8 HTML page that runs no script and loads no external resource.

    Args:
        title: The document's title.
        headline: The main result, shown in large type.
        summary_lines: Paragraphs below the headline.
        sections: The body of the page.

    Raises:
        TypeError: A section holds something that is not a `Part`.
    """
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("striate.reporting"),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters["macro_name"] = _get_macro_name
    environment.tests["link"] = lambda value: isinstance(value, Link)
    page = environment.get_template("report.html").render(
        title=title,
        headline=headline,
        summary_lines=summary_lines,
        sections=[section for section in sections if section.parts],
    )
    # A file name that is not valid UTF-8 contains surrogates.
    return page.encode(errors="backslashreplace")


def validate_report_path(report: str | os.PathLike[str], overwrite: bool) -> Path:
    """Return the path of the `report` argument, with `~` expanded. Call it before the work that the report is about.

    Raises:
        InvalidParameterError: It is not the name of an HTML file.
        OutputExistsError: It exists, and `overwrite` is not set.
    """
    path = Path(report).expanduser()
    if path.suffix.lower() not in (".html", ".htm"):
        raise InvalidParameterError(f"{format_parameter('report')} must end in .html, got {str(report)!r}.")
    if path.exists() and not overwrite:
        raise OutputExistsError(
            f"{path} exists. Add {format_argument('overwrite', True)} to replace it, "
            f"or choose another {format_parameter('report')}."
        )
    return path


def _get_macro_name(part: object) -> str:
    """Return the macro in templates/parts.html that renders `part`."""
    for part_type, macro_name in _MACRO_NAMES.items():
        if isinstance(part, part_type):
            return macro_name
    raise TypeError(f"A report section cannot hold a value of type {type(part).__name__}.")
