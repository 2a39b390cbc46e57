"""A captioner's report sections."""

from collections.abc import Sequence
from dataclasses import dataclass

from striate.io.bit_depth import ValueRange
from striate.io.image import ImageSource
from striate.logging import format_count
from striate.reporting.page import Figure, Gallery, Section, Table
from striate.reporting.thumbnails import make_thumbnails
from striate.tasks.captioning.metrics import RECALL_CUTOFFS, CaptionMetrics

MAX_EXAMPLES = 10
EXAMPLE_SIZE = 224


@dataclass(frozen=True)
class CaptionExample:
    """An image, the model's caption, and one of the data set's."""

    source: ImageSource
    prediction: str
    reference: str


def build_caption_sections(
    metrics: CaptionMetrics, examples: Sequence[CaptionExample], value_range: ValueRange | None
) -> list[Section]:
    """Return a gallery of `examples`, evenly spaced so that they are not selected for quality, and a recall table."""
    shown_examples = examples[:: len(examples) // MAX_EXAMPLES + 1]
    sources = {index: example.source for index, example in enumerate(shown_examples)}
    thumbnails = make_thumbnails(sources, value_range, EXAMPLE_SIZE)
    figures = [
        Figure(thumbnails[index], example.prediction, f"Reference: {example.reference}")
        for index, example in enumerate(shown_examples)
    ]
    sections = [Section("Captions", [Gallery(figures)])]
    if metrics.ranked_among:
        header = ["Direction", *(f"Recall at {cutoff}" for cutoff in RECALL_CUTOFFS)]
        rows = [[direction, *values] for direction, values in metrics.format_recalls().items()]
        title = f"Retrieval among {format_count(metrics.ranked_among, 'image')}"
        sections.append(Section(title, [Table(header, rows)]))
    return sections
