"""A segmenter's sections of the report."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

import numpy as np
from PIL import Image, ImageDraw

from striate.artifacts.manifest import Manifest
from striate.data.dataset import Sample
from striate.errors import ImageError
from striate.io.decode import decode_image
from striate.reporting.page import Figure, Gallery, Section, Table
from striate.reporting.thumbnails import encode_data_uri
from striate.tasks.segmentation.metrics import SegmentationMetrics
from striate.visualization.grid import concatenate_horizontally
from striate.visualization.masks import make_palette_image
from striate.visualization.palette import BLACK, WHITE, choose_text_color, get_class_color
from striate.visualization.text import load_font, truncate_text

FIGURE_COUNT = 8
THUMBNAIL_SIZE = 300
MAX_LEGEND_CLASSES = 30
LEGEND_COLUMN_COUNT = 3
LEGEND_CELL_SIZE = (200, 30)
LEGEND_FONT_SIZE = 16
LEGEND_PADDING = 3


@dataclass(frozen=True)
class ScoredImage:
    """One image's mean IoU, with thumbnails of its target and its predicted class map."""

    sample: Sample
    mean_iou: float
    thumbnails: Sequence[Image.Image]

    @classmethod
    def from_class_maps(cls, sample: Sample, mean_iou: float, target: np.ndarray, prediction: np.ndarray) -> Self:
        """Reduce two class maps of one shape to thumbnails."""
        height, width = (max(1, round(side * THUMBNAIL_SIZE / max(target.shape))) for side in target.shape)
        thumbnails = [
            make_palette_image(class_map).resize((width, height), Image.Resampling.NEAREST)
            for class_map in (target, prediction)
        ]
        return cls(sample, mean_iou, thumbnails)


def build_segmentation_sections(
    manifest: Manifest, metrics: SegmentationMetrics, worst_images: Sequence[ScoredImage]
) -> list[Section]:
    """Return the per-class table and the images with the lowest mIoU, or nothing if no pixel was scored."""
    if not worst_images:
        return []
    rows = [
        [name, f"{row.share:.1%}", f"{row.iou:.1%}", f"{row.dice:.1%}"]
        for name, row in sorted(metrics.per_class.items(), key=lambda item: item[1].iou)
    ]
    figures = [_draw_legend(manifest.classes), *(_draw_comparison(manifest, image) for image in worst_images)]
    explanation = "Each figure shows the image, the target as it was read, and the prediction. White is ignored."
    return [
        Section("Per-class metrics", [Table(["Class, weakest first", "Fraction of pixels", "IoU", "Dice"], rows)]),
        Section("Images with the lowest mIoU", [explanation, Gallery(figures, is_wide=True)]),
    ]


def _draw_comparison(manifest: Manifest, image: ScoredImage) -> Figure:
    """Return the class maps alone if the image can no longer be read."""
    panels = list(image.thumbnails)
    with suppress(ImageError):
        decoded = decode_image(image.sample.source, THUMBNAIL_SIZE)
        panels.insert(0, decoded.make_thumbnail(THUMBNAIL_SIZE, manifest.preprocessing.value_range))
    return Figure(encode_data_uri(concatenate_horizontally(panels)), f"{image.mean_iou:.1%} mIoU", image.sample.name)


def _draw_legend(classes: Sequence[str]) -> Figure:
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
