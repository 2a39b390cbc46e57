"""Line plots, as geometry for the report's inline SVG. Importing Matplotlib would take longer than a whole report.

Coordinates are in units of the SVG view box, with y increasing downward.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

LEFT = 56
RIGHT = 404
TOP = 10
BOTTOM = 216
HEIGHT_WITHOUT_LEGEND = 260
LEGEND_TOP = 270
LEGEND_COLUMN_COUNT = 2
LEGEND_COLUMN_WIDTH = 170
LEGEND_ROW_HEIGHT = 16
POINT_LABEL_OFFSET = 7
MAX_TICK_INTERVALS = 5
MAX_SUBDIVIDED_DECADES = 4


@dataclass(frozen=True)
class Line:
    """A named series of points. A reference line, such as the diagonal, is dashed and has no markers."""

    name: str
    x: Sequence[float]
    y: Sequence[float]
    is_reference: bool = False


@dataclass(frozen=True)
class Axis:
    """An axis whose first tick is at the coordinate `start` and whose last is at `end`."""

    title: str
    ticks: list[float]
    start: float
    end: float
    is_percentage: bool
    is_logarithmic: bool

    def to_coordinate(self, value: float) -> float:
        """Map a data value to its SVG coordinate along this axis."""
        transform = math.log if self.is_logarithmic else float
        low = transform(self.ticks[0])
        high = transform(self.ticks[-1])
        return round(self.start + (self.end - self.start) * (transform(value) - low) / (high - low), 1)

    def format_tick(self, value: float) -> str:
        """Return a tick's label, such as `25%`, `1,500` or `3 M`."""
        if self.is_percentage:
            return f"{100 * value:.4g}%"
        return f"{value / 1e6:g} M" if value >= 1e6 else f"{value:,.6g}"


@dataclass(frozen=True)
class Plot:
    """Lines and their axes, as `build_plot` lays them out."""

    lines: Sequence[Line]
    x_axis: Axis
    y_axis: Axis

    @property
    def is_scatter(self) -> bool:
        """Whether every line is one point. Points are labeled directly, since they may outnumber the colors."""
        return all(len(line.x) == 1 for line in self.lines)

    @property
    def height(self) -> int:
        """The height of the view box, legend included."""
        if self.is_scatter:
            return HEIGHT_WITHOUT_LEGEND
        return HEIGHT_WITHOUT_LEGEND + LEGEND_ROW_HEIGHT * math.ceil(len(self.lines) / LEGEND_COLUMN_COUNT)

    def get_points(self, line: Line) -> list[tuple[float, float]]:
        """Return the coordinates of a line's points."""
        return [(self.x_axis.to_coordinate(x), self.y_axis.to_coordinate(y)) for x, y in zip(line.x, line.y)]

    def get_label_position(self, line_index: int) -> tuple[float, float]:
        """Return the coordinates of a line's name: above its point in a scatter plot, otherwise in the legend."""
        if self.is_scatter:
            x, y = self.get_points(self.lines[line_index])[0]
            return x, max(y - POINT_LABEL_OFFSET, TOP)
        row, column = divmod(line_index, LEGEND_COLUMN_COUNT)
        return LEFT + LEGEND_COLUMN_WIDTH * column, LEGEND_TOP + LEGEND_ROW_HEIGHT * row


def build_plot(
    lines: Sequence[Line],
    x_title: str,
    y_title: str,
    *,
    percent_axes: Literal["", "x", "y", "xy"] = "y",
    log_x: bool = False,
    log_y: bool = False,
) -> Plot:
    """Lay out `lines` on axes whose ticks are round numbers that enclose every point.

    Args:
        lines: At least one point in total. Values must be finite, and positive on a logarithmic axis.
        x_title: The horizontal axis's title.
        y_title: The vertical axis's title.
        percent_axes: The axes whose values are fractions, to be labeled as percentages.
        log_x: Use a logarithmic horizontal axis.
        log_y: Use a logarithmic vertical axis.
    """
    x_values = [value for line in lines for value in line.x]
    y_values = [value for line in lines for value in line.y]
    x_ticks = _compute_logarithmic_ticks(x_values) if log_x else _compute_linear_ticks(x_values)
    y_ticks = _compute_logarithmic_ticks(y_values) if log_y else _compute_linear_ticks(y_values)
    return Plot(
        lines,
        Axis(x_title, x_ticks, LEFT, RIGHT, is_percentage="x" in percent_axes, is_logarithmic=log_x),
        Axis(y_title, y_ticks, BOTTOM, TOP, is_percentage="y" in percent_axes, is_logarithmic=log_y),
    )


def _compute_linear_ticks(values: Sequence[float]) -> list[float]:
    """Return ticks whose spacing is 1, 2 or 5 times a power of ten."""
    low = min(values)
    high = max(values)
    if high - low < 1e-9:
        low -= abs(low) / 10 or 1
    power = 10 ** math.floor(math.log10((high - low) / MAX_TICK_INTERVALS))
    # The tolerances keep a rounding error from widening the spacing or adding a tick.
    min_spacing = (high - low) / (MAX_TICK_INTERVALS + 1e-3)
    spacing = next(power * multiple for multiple in (1, 2, 5, 10) if power * multiple >= min_spacing)
    first_index = math.floor(low / spacing + 1e-6)
    last_index = math.ceil(high / spacing - 1e-6)
    return [index * spacing for index in range(first_index, last_index + 1)]


def _compute_logarithmic_ticks(values: Sequence[float]) -> list[float]:
    """Return ticks at powers of ten, and also at three times each if the range is narrow."""
    low = min(values)
    high = max(values)
    low_exponent = math.floor(math.log10(low))
    high_exponent = math.ceil(math.log10(high))
    multiples = (1, 3) if high_exponent - low_exponent <= MAX_SUBDIVIDED_DECADES else (1,)
    exponents = range(low_exponent - 1, high_exponent + 2)
    candidates = [float(f"{multiple}e{exponent}") for exponent in exponents for multiple in multiples]
    first_tick = max(tick for tick in candidates if tick <= low)
    last_tick = min(tick for tick in candidates if tick >= high and tick > first_tick)
    return [tick for tick in candidates if first_tick <= tick <= last_tick]
