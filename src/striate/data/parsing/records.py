"""The shared part of formats in which one file holds a record for each of many images."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

from striate.data.dataset import AnnotationKind, Split
from striate.data.names import normalize_header
from striate.data.parsing.collector import AnnotationCollector
from striate.data.parsing.objects import build_object_result, collect_objects
from striate.data.parsing.pairing import claim_image, find_referenced_image, get_file_split
from striate.data.parsing.raw_objects import POLYGON_KINDS, RawObjects, choose_object_kinds
from striate.data.request import FormatMatch, ParseResult, ReadRequest
from striate.data.tables.headers import LABEL_HEADER
from striate.data.text import report_parse_errors
from striate.errors import DatasetError, format_argument

RECORD_KINDS = (*POLYGON_KINDS, AnnotationKind.LABELS, AnnotationKind.CAPTIONS)


@dataclass(frozen=True)
class ImageRecord:
    """What a file says about one image.

    Attributes:
        reference: The image's name, path or URL, as written.
        objects: Its objects.
        labels: Its image-level classes, by the name of the field that holds them.
        captions: Its captions.
        split: Its split, if the record states one.
    """

    reference: str
    objects: RawObjects = field(default_factory=RawObjects)
    labels: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    captions: tuple[str, ...] = ()
    split: Split | None = None


@dataclass(frozen=True)
class RecordFile:
    """The records of one file, and sentences that state the choices made in reading it."""

    records: Sequence[ImageRecord]
    notes: tuple[str, ...] = ()


def match_record_files(
    request: ReadRequest, format_name: str, files: Sequence[str], read_file: Callable[[str], RecordFile]
) -> FormatMatch | None:
    """Parse `files` and return a match for the kinds of annotation that they hold, or None if they hold none.

    Args:
        request: The data directory.
        format_name: Display text.
        files: The files that have the format's signature.
        read_file: Parses one of `files`. Its error is raised only if the match is parsed.
    """
    if not files or request.ignores_tables:
        return None
    record_files = {}
    try:
        for file in files:
            with report_parse_errors(request.listing.root / file, format_name):
                record_files[file] = read_file(file)
    except DatasetError as error:
        return FormatMatch(format_name, files, _put_first(POLYGON_KINDS, request.kind), partial(_raise_error, error))
    kinds = _find_kinds([record for record_file in record_files.values() for record in record_file.records])
    if not kinds:
        return None
    if request.kind and not request.kind.is_spatial:
        kinds = _put_first(kinds, request.kind)
    files = [file for file in files if record_files[file].records]
    return FormatMatch(format_name, files, kinds, partial(_build_result, request, record_files))


def choose_label_field(request: ReadRequest, file: str, field_names: Collection[str], task: str) -> str:
    """Return the field that holds the class: `request.label_column`, the only one, or the one named like a label.

    Raises:
        DatasetError: If none of these exists. The message suggests `task`.
    """
    if request.label_column:
        candidates = [name for name in field_names if normalize_header(name) == normalize_header(request.label_column)]
    else:
        named_fields = [name for name in field_names if LABEL_HEADER.fullmatch(normalize_header(name))]
        candidates = named_fields or list(field_names)
    if len(candidates) != 1:
        raise DatasetError(
            f"{request.listing.root / file}: the class could be any of {', '.join(map(repr, sorted(field_names)))}. "
            f"Choose one with {format_argument('task', task)} and {format_argument('label_column', 'NAME')}."
        )
    return candidates[0]


def _raise_error(error: DatasetError, kind: AnnotationKind) -> ParseResult:
    raise error


def _put_first(kinds: tuple[AnnotationKind, ...], first_kind: AnnotationKind | None) -> tuple[AnnotationKind, ...]:
    return tuple(sorted(kinds, key=lambda kind: kind is not first_kind))


def _find_kinds(records: Sequence[ImageRecord]) -> tuple[AnnotationKind, ...]:
    instances = [instance for record in records for instance in record.objects.instances]
    kinds: list[AnnotationKind] = []
    if instances or any(record.objects.errors or record.objects.zero_area_count for record in records):
        kinds += choose_object_kinds(sum(instance.segmentation is not None for instance in instances), len(instances))
    if any(record.labels for record in records):
        kinds.append(AnnotationKind.LABELS)
    if any(record.captions for record in records):
        kinds.append(AnnotationKind.CAPTIONS)
    return tuple(kinds)


def _build_result(request: ReadRequest, record_files: Mapping[str, RecordFile], kind: AnnotationKind) -> ParseResult:
    collector = AnnotationCollector(request.listing)
    records_by_image = _find_images(request, record_files, collector)
    if kind is AnnotationKind.CAPTIONS:
        for image, records in records_by_image.items():
            collector.add_captions(image, (caption for record in records for caption in record.captions))
        return collector.build_result()

    repeated_images = [image for image, records in records_by_image.items() if len(records) > 1]
    collector.add_problem("repeated_record", repeated_images, "images with several records, of which the last is used")
    last_records = {image: records[-1] for image, records in records_by_image.items()}
    if kind is AnnotationKind.LABELS:
        field_names = {name for record in last_records.values() for name in record.labels}
        label_field = choose_label_field(request, next(iter(record_files)), field_names, "classify")
        for image, record in last_records.items():
            if record.labels.get(label_field):
                collector.add_annotation(image, None, record.labels[label_field])
        return collector.build_result()
    collect_objects(collector, {image: record.objects for image, record in last_records.items()})
    return build_object_result(collector, kind, request.ignore)


def _find_images(
    request: ReadRequest, record_files: Mapping[str, RecordFile], collector: AnnotationCollector
) -> dict[str, list[ImageRecord]]:
    """Group the records by image, and record their splits. An image may have only one file and one split."""
    records_by_image = defaultdict(list)
    files_by_image: dict[str, str] = {}
    missing_images = []
    for file in _drop_unsplit_files(file for file, record_file in record_files.items() if record_file.records):
        collector.used_files.add(file)
        collector.notes += record_files[file].notes
        file_split = get_file_split(file)
        for record in record_files[file].records:
            split = record.split or file_split
            image = find_referenced_image(request, record.reference, file, split)
            if image is None:
                missing_images.append(f"{file}: {record.reference}")
                continue
            claim_image(files_by_image, image, file)
            records_by_image[image].append(record)
            if split and collector.splits.setdefault(image, split) != split:
                raise DatasetError(f"{file}: {image} is in both {collector.splits[image]} and {split}. Keep it in one.")
    if not records_by_image:
        raise DatasetError(f"{request.listing.root} holds none of the images that are named in {missing_images[0]}.")
    collector.add_problem("missing_file", missing_images, "annotated images that were not found")
    return records_by_image


def _drop_unsplit_files(files: Iterable[str]) -> list[str]:
    """A file for the whole set often lies beside the files that it was split into."""
    file_splits = {file: get_file_split(file) for file in files}
    return [file for file, split in file_splits.items() if split or "train" not in file_splits.values()]
