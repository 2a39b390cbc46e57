"""What the four numbers of a box mean, in formats that do not say."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from enum import Enum

import numpy as np

from striate.data.dataset import Split
from striate.data.parsing.pairing import find_referenced_image, get_file_split
from striate.data.request import ReadRequest, sample_evenly
from striate.data.text import parse_number
from striate.errors import ImageError
from striate.io.decode import read_image_header
from striate.structures.boxes import Box

MIN_FITTING_FRACTION = 0.95
OVERHANG_TOLERANCE = 0.02  # of the image's width or height
MAX_NORMALIZED_VALUE = 1.5
_MAX_SAMPLED_IMAGES = 200

# The image reference and the split of a record.
RecordKey = tuple[str, Split | None]


class BoxLayout(Enum):
    """The meaning of four numbers. The values are display text."""

    CORNERS = "xmin, ymin, xmax, ymax"
    CORNER_AND_SIZE = "xmin, ymin, width, height"
    CENTER_AND_SIZE = "x_center, y_center, width, height"

    def parse_box(self, values: Sequence[object]) -> Box:
        """Return the corners of a box. Raises `ValueError` unless `values` are four numbers."""
        if len(values) != 4:
            raise ValueError(f"a box must have 4 numbers, got {len(values)}")
        x, y, third, fourth = map(parse_number, values)
        if self is BoxLayout.CORNERS:
            return x, y, third, fourth
        if self is BoxLayout.CORNER_AND_SIZE:
            return x, y, x + third, y + fourth
        return x - third / 2, y - fourth / 2, x + third / 2, y + fourth / 2


def infer_box_layout(
    request: ReadRequest,
    file: str,
    boxes_by_record: Mapping[RecordKey, Sequence[Sequence[object]]],
    layouts: Sequence[BoxLayout],
    default_layout: BoxLayout | None = None,
) -> tuple[BoxLayout, bool]:
    """Choose the layout under which the boxes lie inside their images.

    Args:
        request: The data directory.
        file: The annotation file.
        boxes_by_record: The numbers of each box, as written. Malformed boxes are ignored.
        layouts: The layouts that the file may use.
        default_layout: The format's convention for pixel coordinates. It applies unless only another layout fits.

    Returns:
        The layout, and whether the coordinates are fractions of the image size.

    Raises:
        ValueError: If no layout or several fit, and there is no default.
    """
    keys = sample_evenly([key for key, boxes in boxes_by_record.items() if boxes], _MAX_SAMPLED_IMAGES)
    boxes_by_key = {key: _parse_valid_boxes(boxes_by_record[key]) for key in keys}
    values = [value for boxes in boxes_by_key.values() for box in boxes for value in box]
    is_normalized = bool(values) and max(values) <= MAX_NORMALIZED_VALUE
    if len(layouts) == 1:
        return layouts[0], is_normalized

    sized_boxes = []
    for (reference, split), boxes in boxes_by_key.items():
        image = find_referenced_image(request, reference, file, split or get_file_split(file))
        if image:
            with suppress(ImageError):
                size = (1, 1) if is_normalized else read_image_header(request.listing.root / image)[0]
                sized_boxes += [(box, size) for box in boxes]
    if not sized_boxes:
        return layouts[0], is_normalized
    fitting_layouts = [layout for layout in layouts if _measure_fit(layout, sized_boxes) >= MIN_FITTING_FRACTION]
    if default_layout and not is_normalized and (default_layout in fitting_layouts or not fitting_layouts):
        return default_layout, False
    if len(fitting_layouts) != 1:
        choices = " or ".join(f"({layout.value})" for layout in fitting_layouts or layouts)
        raise ValueError(f"its boxes could be {choices}; give each number a CSV column with one of these names")
    return fitting_layouts[0], is_normalized


def describe_box_layout(layout: BoxLayout, is_normalized: bool) -> str:
    """Return a phrase such as `boxes as xmin, ymin, xmax, ymax in pixels`."""
    return f"boxes as {layout.value} in {'fractions of the image' if is_normalized else 'pixels'}"


def _parse_valid_boxes(boxes: Sequence[Sequence[object]]) -> list[Box]:
    valid_boxes = []
    for values in boxes:
        with suppress(ValueError, TypeError):
            valid_boxes.append(BoxLayout.CORNERS.parse_box(values))
    return valid_boxes


def _measure_fit(layout: BoxLayout, sized_boxes: Sequence[tuple[Box, tuple[int, int]]]) -> float:
    """Return the fraction of the boxes that have ordered corners inside their image."""
    corners = np.array([np.divide(layout.parse_box(values), size * 2) for values, size in sized_boxes])
    is_inside = (np.abs(corners - 0.5) <= 0.5 + OVERHANG_TOLERANCE).all(axis=1)
    return float((is_inside & (corners[:, 2:] >= corners[:, :2]).all(axis=1)).mean())
