"""Drawing of boxes, with their labels and instance masks."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from striate.io.image import Size
from striate.structures.boxes import Box, BoxTransform, compute_box_intersections
from striate.structures.masks import CroppedMask
from striate.visualization.palette import Color, choose_text_color
from striate.visualization.text import (
    LINE_HEIGHT_PER_FONT_SIZE,
    MIN_FONT_SIZE,
    choose_font_size,
    load_font,
    truncate_text,
)

MIN_LINE_WIDTH = 2
LINE_WIDTH_PER_IMAGE_SIDE = 1 / 400
# From this many boxes, lines are half as wide.
CROWDED_BOX_COUNT = 200
# More labels than this would hide the image, so none is drawn.
MAX_LABEL_COUNT = 40
MAX_LABEL_LENGTH_IN_FONT_SIZES = 30
MAX_FONT_SIZE_PER_SHORTER_SIDE = 1 / 6
MASK_OPACITY = 110


class BoxOverlay(NamedTuple):
    """One object to draw. `box` and `mask` are in the original image's pixels."""

    box: Sequence[float]
    color: Color
    label: str = ""
    mask: CroppedMask | None = None


def draw_boxes(canvas: Image.Image, original_size: Size, overlays: Iterable[BoxOverlay]) -> Image.Image:
    """Draw on `canvas` in place, and return it. The line width and the font size follow the size of the canvas.

    Args:
        canvas: An RGB image that shows the whole original at any scale, such as the result of `make_canvas`.
        original_size: The size of the image to which the overlays refer.
        overlays: In descending order of importance. Earlier labels get the better positions and are drawn on top.
    """
    overlays = list(overlays)
    transform = BoxTransform.from_resize(original_size, canvas.size)
    boxes = transform.apply_to_boxes(np.array([overlay.box for overlay in overlays])).round()
    # A box on the image's edge keeps all four sides.
    boxes = boxes.clip(0, [canvas.width - 1, canvas.height - 1, canvas.width, canvas.height]).tolist()
    for overlay in overlays:
        if overlay.mask is not None and overlay.mask.area:
            _draw_mask(canvas, overlay.mask, overlay.color, transform)

    line_width = max(MIN_LINE_WIDTH, round(max(canvas.size) * LINE_WIDTH_PER_IMAGE_SIDE))
    if len(overlays) >= CROWDED_BOX_COUNT:
        line_width //= 2
    draw = ImageDraw.Draw(canvas)
    for overlay, (x0, y0, x1, y1) in zip(overlays, boxes):
        # Pillow's rectangles include their last row and column. They grow inward, and overflow if they are too small.
        corners = (x0, y0, max(x1, x0 + line_width) - 1, max(y1, y0 + line_width) - 1)
        draw.rectangle(corners, outline=overlay.color, width=line_width)

    labeled_boxes = [(overlay, box) for overlay, box in zip(overlays, boxes) if overlay.label.strip()]
    if len(labeled_boxes) <= MAX_LABEL_COUNT:
        _draw_labels(canvas, labeled_boxes)
    return canvas


def choose_label_box(box: Box, label_size: Size, canvas_size: Size, occupied_boxes: Sequence[Box] = ()) -> Box:
    """Position a label inside the canvas: above its box if there is room, else inside the box or below it.

    Of these positions, the first that overlaps `occupied_boxes` least is chosen.
    """
    width, height = label_size
    x0, y0, _, y1 = box
    left = max(0, min(x0, canvas_size[0] - width))
    max_top = max(0, canvas_size[1] - height)
    # Inside a flat box, the label would hide the object.
    preferred_tops = (y0 - height, y0, y1) if y1 - y0 >= 2 * height else (y0 - height, y1, y0)
    tops = [top for top in preferred_tops if 0 <= top <= max_top] or [min(y0, max_top)]
    candidates = [(left, top, left + width, top + height) for top in tops]
    overlap_areas = compute_box_intersections(np.array(candidates), np.reshape(occupied_boxes, (-1, 4))).sum(axis=1)
    return candidates[int(overlap_areas.argmin())]


def _draw_mask(canvas: Image.Image, mask: CroppedMask, color: Color, transform: BoxTransform) -> None:
    left, top, right, bottom = transform.apply_to_boxes(np.array(mask.box))[0].round().astype(int).tolist()
    alpha = Image.fromarray(mask.to_array() * np.uint8(MASK_OPACITY))
    canvas.paste(color, (left, top), alpha.resize((max(1, right - left), max(1, bottom - top))))


def _draw_labels(canvas: Image.Image, labeled_boxes: Sequence[tuple[BoxOverlay, Box]]) -> None:
    # On a panorama, the shorter side limits the font.
    max_font_size = max(MIN_FONT_SIZE, int(min(canvas.size) * MAX_FONT_SIZE_PER_SHORTER_SIDE))
    font_size = min(choose_font_size(canvas.size), max_font_size)
    height = round(LINE_HEIGHT_PER_FONT_SIZE * font_size)
    padding = font_size // 4
    max_text_width = min(canvas.width - 2 * padding, MAX_LABEL_LENGTH_IN_FONT_SIZES * font_size)
    labels = []
    label_boxes: list[Box] = []
    for overlay, box in labeled_boxes:
        text = " ".join(overlay.label.split())
        font = load_font(font_size, text)
        text = truncate_text(text, font, max_text_width)
        width = round(font.getlength(text)) + 2 * padding
        label_boxes.append(choose_label_box(box, (width, height), canvas.size, label_boxes))
        labels.append((text, font, overlay.color))

    draw = ImageDraw.Draw(canvas)
    for (text, font, color), (left, top, right, bottom) in reversed(list(zip(labels, label_boxes))):
        draw.rectangle((left, top, max(left, right - 1), bottom - 1), color)
        draw.text((left + padding, (top + bottom) / 2), text, choose_text_color(color), font, anchor="lm")
