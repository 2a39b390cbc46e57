"""The report of `striate check`: how a data set was read, before any training."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from striate.data.audit.audit import Audit
from striate.data.classes import get_dataset_classes
from striate.data.dataset import AnnotationKind, Sample
from striate.data.request import sample_evenly
from striate.logging import format_count
from striate.reporting.annotations import SECTION_TITLE, build_annotation_section, select_examples
from striate.reporting.page import Figure, Gallery, Part, Section, Table, render_report
from striate.reporting.sections import build_audit_section
from striate.reporting.thumbnails import make_thumbnails
from striate.structures.annotations import Captions, ObjectAnnotations
from striate.structures.masks import IGNORE_INDEX

ANNOTATED_EXAMPLE_COUNT = 16
EXAMPLES_PER_CLASS = 6
MAX_SHOWN_CLASSES = 50
UNGROUPED_EXAMPLE_COUNT = 24
THUMBNAIL_SIZE = 160
CAPTIONED_THUMBNAIL_SIZE = 400


def build_data_report(audit: Audit) -> bytes:
    """Return an HTML page with the class counts, a sample of the images with their annotations, and the audit."""
    dataset = audit.dataset
    classes = get_dataset_classes(dataset)
    counts = [format_count(len(audit.samples), "image")]
    if classes:
        counts.append(format_count(len(classes), "class"))
    if audit.object_count is not None:
        counts.append(format_count(audit.object_count, "object"))
    split_sizes = Counter(sample.split for sample in audit.samples)
    splits = ", ".join(f"{count:,} {split}" for split, count in split_sizes.items())
    summary = f"Task {dataset.task}, from {dataset.format_name}. Images: {splits or 'none is readable'}."
    sections = [
        Section("Images per class", [count_classes(audit)] if classes else []),
        _build_example_section(audit, classes),
        build_audit_section(audit),
    ]
    return render_report(f"{dataset.name}: data check", ", ".join(counts), [summary], sections)


def count_classes(audit: Audit) -> Table:
    """Return the readable images of each class in each split and, where objects are scored, their number."""
    split_sizes = Counter(sample.split for sample in audit.samples)
    image_counts = Counter((label, sample.split) for sample in audit.samples for label in sample.labels)
    classes = get_dataset_classes(audit.dataset)
    header = ["class", *split_sizes]
    rows: list[list[object]] = [[name, *(image_counts[name, split] for split in split_sizes)] for name in classes]
    rows.append(["(all images)", *split_sizes.values()])
    if audit.object_count is None:
        return Table(header, rows)
    object_counts = Counter(
        instance.label
        for sample in audit.samples
        if isinstance(sample.annotation, ObjectAnnotations)
        for instance in sample.annotation.instances
        if instance.is_scored
    )
    last_column = [*(object_counts[name] for name in classes), audit.object_count]
    return Table([*header, "objects"], [[*row, count] for row, count in zip(rows, last_column)])


def _build_example_section(audit: Audit, classes: Sequence[str]) -> Section:
    kind = audit.dataset.annotation_kind
    if kind.is_spatial:
        # A class map has one byte per pixel.
        drawn_classes = classes[:IGNORE_INDEX] if kind is AnnotationKind.SEMANTIC_MASKS else classes
        examples = select_examples(audit.samples, ANNOTATED_EXAMPLE_COUNT)
        return build_annotation_section(examples, drawn_classes, kind, None)
    if kind is AnnotationKind.CAPTIONS:
        figures = _draw_thumbnails(select_examples(audit.samples, ANNOTATED_EXAMPLE_COUNT), CAPTIONED_THUMBNAIL_SIZE)
        return Section(SECTION_TITLE, [Gallery(figures, is_wide=True)])
    if not classes:
        figures = _draw_thumbnails(sample_evenly(audit.samples, UNGROUPED_EXAMPLE_COUNT), THUMBNAIL_SIZE)
        return Section("The images, as they were read", [Gallery(figures)])

    samples_by_class = defaultdict(list)
    for sample in audit.samples:
        for label in sample.labels:
            samples_by_class[label].append(sample)
    shown_classes = [name for name in classes if name in samples_by_class][:MAX_SHOWN_CLASSES]
    parts: list[Part] = [
        Gallery(_draw_thumbnails(select_examples(samples_by_class[name], EXAMPLES_PER_CLASS), THUMBNAIL_SIZE), name)
        for name in shown_classes
    ]
    if len(samples_by_class) > len(shown_classes):
        parts.append(f"Only the first {MAX_SHOWN_CLASSES} classes are shown.")
    return Section(SECTION_TITLE, parts)


def _draw_thumbnails(samples: Sequence[Sample], max_side: int) -> list[Figure]:
    thumbnails = make_thumbnails({index: sample.source for index, sample in enumerate(samples)}, None, max_side)
    return [Figure(thumbnails[index], _describe_sample(sample), sample.name) for index, sample in enumerate(samples)]


def _describe_sample(sample: Sample) -> str:
    text = (
        " | ".join(sample.annotation.sentences) if isinstance(sample.annotation, Captions) else ", ".join(sample.labels)
    )
    return f"{sample.split}: {text}" if text else sample.split
