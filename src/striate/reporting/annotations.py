"""Figures of images with their annotations, for the reports of a data set and of a model."""

from collections.abc import Sequence
from functools import partial

from PIL import Image, ImageDraw

from striate.concurrency import map_in_threads
from striate.data.dataset import AnnotationKind, Sample
from striate.errors import ImageError
from striate.io.bit_depth import ValueRange
from striate.io.decode import decode_image
from striate.logging import format_count
from striate.reporting.page import Figure, Gallery, Part, Section
from striate.reporting.thumbnails import encode_data_uri
from striate.structures.annotations import ObjectAnnotations, SemanticMask
from striate.visualization.boxes import BoxOverlay, draw_boxes
from striate.visualization.canvas import make_canvas
from striate.visualization.grid import concatenate_horizontally
from striate.visualization.masks import draw_class_map
from striate.visualization.palette import BLACK, WHITE, choose_text_color, get_class_color
from striate.visualization.text import load_font, truncate_text

SECTION_TITLE = "The annotations, as they were read"
FIGURE_SIZE = 640
# A figure with more boxes than this is drawn at twice the size.
CROWDED_BOX_COUNT = 100
UNSCORED_COLOR = (160, 160, 160)
MAX_LEGEND_CLASSES = 30
LEGEND_COLUMN_COUNT = 3
LEGEND_CELL_SIZE = (200, 30)
LEGEND_FONT_SIZE = 16
LEGEND_PADDING = 3


def build_annotation_section(
    samples: Sequence[Sample], classes: Sequence[str], kind: AnnotationKind, value_range: ValueRange | None
) -> Section:
    """Draw each of `samples` with its annotation. `kind` must be spatial."""
    if not samples:
        return Section(SECTION_TITLE, [])
    explanation = "If the annotations do not lie on their objects, the files were misread and any metric is invalid."
    parts: list[Part]
    if kind is AnnotationKind.SEMANTIC_MASKS:
        figures = map_in_threads(partial(_draw_mask_figure, classes=classes, value_range=value_range), samples)
        parts = [f"{explanation} White is ignored.", Gallery([draw_legend(classes), *figures], is_wide=True)]
    else:
        draw = partial(_draw_object_figure, classes=classes, kind=kind, value_range=value_range)
        parts = [
            f"{explanation} Gray marks crowds and ignored objects.",
            Gallery(list(map_in_threads(draw, samples)), is_wide=True),
        ]
    return Section(SECTION_TITLE, parts)


def select_examples(samples: Sequence[Sample], max_count: int) -> list[Sample]:
    """Return annotated samples in their order: one of each split and class where possible, then evenly spaced ones."""
    candidates = [sample for sample in samples if sample.labels] or samples
    selected_indices: set[int] = set()
    shown_splits = set()
    for index, sample in enumerate(candidates):
        if sample.split not in shown_splits and len(selected_indices) < max_count:
            selected_indices.add(index)
            shown_splits.add(sample.split)
    shown_labels = {label for index in selected_indices for label in candidates[index].labels}
    for index, sample in enumerate(candidates):
        if not shown_labels.issuperset(sample.labels) and len(selected_indices) < max_count:
            selected_indices.add(index)
            shown_labels.update(sample.labels)
    remaining_indices = [index for index in range(len(candidates)) if index not in selected_indices]
    free_count = min(max_count - len(selected_indices), len(remaining_indices))
    for slot in range(free_count):
        selected_indices.add(remaining_indices[int((slot + 0.5) * len(remaining_indices) / free_count)])
    return [candidates[index] for index in sorted(selected_indices)]


def draw_box_figure(
    sample: Sample, overlays: Sequence[BoxOverlay], caption: str, value_range: ValueRange | None
) -> Figure:
    """Draw `overlays` on the sample's image. Return the caption alone if the image can no longer be read."""
    try:
        image = decode_image(sample.source, FIGURE_SIZE)
    except ImageError:
        return Figure("", caption, sample.name)
    max_side = 2 * FIGURE_SIZE if len(overlays) > CROWDED_BOX_COUNT else FIGURE_SIZE
    canvas = make_canvas(image, value_range, max_side)
    return Figure(encode_data_uri(draw_boxes(canvas, image.size, overlays)), caption, sample.name)


def draw_legend(classes: Sequence[str]) -> Figure:
    """Draw the color that a class map gives each class."""
    listed_classes = classes[:MAX_LEGEND_CLASSES]
    cell_width, cell_height = LEGEND_CELL_SIZE
    row_count = (len(listed_classes) - 1) // LEGEND_COLUMN_COUNT + 1
    legend = Image.new("RGB", (LEGEND_COLUMN_COUNT * cell_width, row_count * cell_height), WHITE)
    draw = ImageDraw.Draw(legend)
    for class_index, name in enumerate(listed_classes):
        row, column = divmod(class_index, LEGEND_COLUMN_COUNT)
        left = column * cell_width
        top = row * cell_height
        color = get_class_color(class_index) if class_index else BLACK
        draw.rectangle((left, top, left + cell_width - LEGEND_PADDING, top + cell_height - LEGEND_PADDING), color)
        font = load_font(LEGEND_FONT_SIZE, name)
        text = truncate_text(" ".join(name.split()), font, cell_width - 4 * LEGEND_PADDING)
        draw.text((left + 2 * LEGEND_PADDING, top + cell_height / 2), text, choose_text_color(color), font, anchor="lm")
    return Figure(encode_data_uri(legend), "Class colors")


def _draw_object_figure(
    sample: Sample, classes: Sequence[str], kind: AnnotationKind, value_range: ValueRange | None
) -> Figure:
    assert isinstance(sample.annotation, ObjectAnnotations)
    class_indices = {name: index for index, name in enumerate(classes)}
    instances = sample.annotation.instances
    overlays = [
        BoxOverlay(
            instance.box,
            get_class_color(class_indices.get(instance.label, -1)) if instance.is_scored else UNSCORED_COLOR,
            instance.label,
            instance.to_mask() if kind is AnnotationKind.INSTANCE_MASKS and instance.segmentation else None,
        )
        for instance in instances
    ]
    caption = format_count(sum(instance.is_scored for instance in instances), "object")
    return draw_box_figure(sample, overlays, f"{sample.split}: {caption}", value_range)


def _draw_mask_figure(sample: Sample, classes: Sequence[str], value_range: ValueRange | None) -> Figure:
    """Show the image beside its overlay, which hides much of it."""
    assert isinstance(sample.annotation, SemanticMask | ObjectAnnotations)
    caption = f"{sample.split}: {format_count(len(sample.labels), 'class')}"
    try:
        canvas = decode_image(sample.source, FIGURE_SIZE).make_thumbnail(FIGURE_SIZE // 2, value_range)
        overlay = draw_class_map(canvas, sample.annotation.to_class_map(classes))
    except ImageError:
        return Figure("", caption, sample.name)
    return Figure(encode_data_uri(concatenate_horizontally([canvas, overlay])), caption, sample.name)
