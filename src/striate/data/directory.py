"""Reading a data directory: choosing its format, checking that the reading explains the files, and accounting."""

import posixpath
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from striate.data.dataset import AnnotationKind, Dataset, Problem, TaskName, get_default_task, make_problems
from striate.data.formats.registry import iterate_matches
from striate.data.listing import Listing, get_parent, get_suffix
from striate.data.names import parse_split_name
from striate.data.parsing.pairing import get_path_split
from striate.data.parsing.split_mappings import is_named_as_split_file
from striate.data.request import FormatMatch, ParseResult, ReadRequest
from striate.data.saved_predictions import filter_predictions
from striate.data.text import read_json_lines, report_parse_errors
from striate.data.validation.anomaly_layout import validate_not_anomaly_layout
from striate.data.validation.competing_formats import validate_formats_agree
from striate.data.validation.unpaired_masks import validate_classes_are_not_masks
from striate.data.validation.unused_files import (
    describe_directory_option,
    validate_single_class,
    validate_unused_files,
    validate_unused_split_files,
)
from striate.errors import DatasetError, StriateError, format_argument

_REQUIREMENTS = {
    AnnotationKind.BOXES: "boxes, as in Pascal VOC, COCO, YOLO, CVAT or a table",
    AnnotationKind.INSTANCE_MASKS: "polygons, as in COCO, YOLO, CVAT or LabelMe, or masks of instance ids",
    AnnotationKind.SEMANTIC_MASKS: "a mask for each image (masks/a.png or a_mask.png for a.jpg), or polygons",
    AnnotationKind.CAPTIONS: "captions: a table with a caption column, COCO captions, or a .txt beside each image",
}


def read_directory(request: ReadRequest, task: TaskName | None) -> Dataset:
    """Read the data directory of `request` for `task`, or for the default task of the first format that matches.

    Raises:
        DatasetError: If no format serves `task`, or an inferred reading is ambiguous or leaves annotations unused.
    """
    predictions = filter_predictions(request)
    try:
        dataset = _read_listing(predictions.request, task)
    except DatasetError as error:
        if not predictions.notes:
            raise
        raise DatasetError(" ".join([str(error), *predictions.notes])) from error
    has_predicted_labels = dataset.has_predicted_labels or predictions.is_predictions_only
    return replace(dataset, notes=dataset.notes + predictions.notes, has_predicted_labels=has_predicted_labels)


def _read_listing(request: ReadRequest, task: TaskName | None) -> Dataset:
    listing = request.listing
    is_inferred = request.kind is None
    if is_inferred and not request.labels_path:
        validate_not_anomaly_layout(listing)
    match, rivals = _choose_match(request, task)
    if is_inferred and match.ambiguity:
        options = " or ".join(format_argument("task", get_default_task(kind)) for kind in match.kinds[:2])
        raise DatasetError(f"{listing.root} holds {match.ambiguity}. Pass {options}.")
    if is_inferred and not match.files:
        # This precedes parsing, because an unread annotation file is the cause of whatever else looks wrong.
        # Food-101 repeats train.txt as train.json.
        list_bases = {file.rpartition(".")[0] for file in match.split_files}
        other_files = [file for file in listing.other_files if file.rpartition(".")[0] not in list_bases]
        reading = "the directories would give the classes"
        validate_unused_files(request, other_files, listing.images, reading, describe_directory_option(listing))
        # Split directories without class directories. With splits inside classes, a split's name recurs.
        splits = [parse_split_name(directory.rpartition("/")[2]) for directory in set(map(get_parent, listing.images))]
        if all(splits) and len(set(splits)) == len(splits):
            validate_single_class(listing, other_files)

    kind = request.kind or match.kinds[0]
    result = match.parse(kind)
    accounted_files = {*result.accounted_files, *(sample.name for sample in result.samples)}
    unused_images = [path for path in listing.images if path not in accounted_files]
    unused_files = [path for path in listing.other_files if path not in accounted_files]
    if not request.labels_path:
        validate_formats_agree(listing, match, result, kind, rivals)
        if is_inferred:
            recognized_files = {file for recognized_match in (match, *rivals) for file in recognized_match.files}
            unknown_images = [path for path in unused_images if path not in recognized_files]
            unknown_files = [path for path in unused_files if path not in recognized_files]
            _validate_inferred_reading(request, match, result, unknown_images, unknown_files)

    problems = (
        *listing.problems,
        *result.problems,
        *_report_malformed_lines(listing, match),
        *make_problems("unlabelled", unused_images, "images with no label or annotation, not used"),
        *make_problems("not_image", unused_files, "other files, not used"),
    )
    return Dataset(
        result.samples,
        task=task or get_default_task(kind),
        format_name=match.format_name,
        problems=problems,
        notes=result.notes,
        root=listing.root,
        class_order=result.class_order,
        has_fixed_class_ids=result.has_fixed_class_ids,
        annotation_files=match.files,
        has_predicted_labels=match.holds_predictions,
    )


def _choose_match(request: ReadRequest, task: TaskName | None) -> tuple[FormatMatch, list[FormatMatch]]:
    """Return the match to read, and the other matches of equal rank.

    A format whose default kind is the requested one takes precedence over one that can be converted to it: masks
    describe pixels better than the polygons beside them do.
    """
    fallback = None
    rows = iterate_matches(request)
    for matches in rows:
        if request.kind is None and matches[0].is_tentative:
            return _find_annotation_match(rows) or (matches[0], [])
        native_matches = [match for match in matches if request.kind in (None, AnnotationKind.NONE, match.kinds[0])]
        match = (native_matches or matches)[0]
        choice = (match, [rival for rival in matches if rival is not match])
        if native_matches:
            return choice
        fallback = fallback or choice
    if fallback is None:
        raise DatasetError(_describe_missing_annotations(request, task))
    return fallback


def _find_annotation_match(rows: Iterator[list[FormatMatch]]) -> tuple[FormatMatch, list[FormatMatch]] | None:
    """Return the next match and its rivals, if it reads annotation files."""
    with suppress(DatasetError):
        matches = next(rows, [])
        if matches and matches[0].files:
            return matches[0], matches[1:]
    return None


def _report_malformed_lines(listing: Listing, match: FormatMatch) -> tuple[Problem, ...]:
    """Report the lines of JSON Lines files that the reader skipped."""
    lines = []
    for file in match.files:
        if get_suffix(file) == ".jsonl":
            with report_parse_errors(listing.root / file, match.format_name):
                lines += [f"{file}: {line}" for line in read_json_lines(listing.root / file).malformed_lines]
    return make_problems("bad_annotation", lines, "lines that are not JSON objects, skipped")


def _describe_missing_annotations(request: ReadRequest, task: TaskName | None) -> str:
    location = request.labels_path or request.listing.root
    if request.is_file_chosen and not request.listing.images:
        return (
            f"{request.listing.root} holds no images. Give the directory of the images as the data, and pass "
            f"{format_argument('labels', request.labels_path)}."
        )
    if request.kind not in _REQUIREMENTS:
        return f"{request.listing.root} holds no images. Put them in one directory per class, as in photos/cat/1.jpg."
    message = f"{format_argument('task', task)} needs {_REQUIREMENTS[request.kind]}, but {location} has none."
    try:
        matches = next(iterate_matches(replace(request, kind=None)), [])
    except StriateError:
        return message
    if matches and matches[0].files:
        default_task = get_default_task(matches[0].kinds[0])
        message += f" It holds {matches[0].format_name}, for {format_argument('task', default_task)}."
    elif not request.listing.images:
        message += " It holds no images."
    return message


def _validate_inferred_reading(
    request: ReadRequest,
    match: FormatMatch,
    result: ParseResult,
    unknown_images: Sequence[str],
    unknown_files: Sequence[str],
) -> None:
    """Check the reading against the images and files that no matching format accounts for."""
    listing = request.listing
    if not match.files:
        validate_classes_are_not_masks(listing, result.samples)
        if len({sample.labels for sample in result.samples}) == 1:
            validate_single_class(listing, unknown_files)
        return
    # A file that repeats the annotations in another format is harmless, and test images are often unlabeled.
    unlabeled_images = [path for path in unknown_images if get_path_split(path) != "test"]
    annotated_images = [sample.name for sample in result.samples]
    if len(unlabeled_images) > len(annotated_images):
        reading = f"only {len(annotated_images):,} of the images would be read, from {match.format_name}"
        location = match.files[0] if len(match.files) == 1 else posixpath.commonpath(match.files) or listing.root
        advice = f"To accept the partial reading, pass {format_argument('labels', location)}."
        other_images = _drop_copies(listing, unlabeled_images, annotated_images)
        validate_unused_files(request, unknown_files, other_images, reading, advice)
    if all(sample.split == "train" for sample in result.samples):
        validate_unused_split_files(request, list(filter(is_named_as_split_file, unknown_files)), annotated_images)


def _drop_copies(listing: Listing, images: Sequence[str], annotated_images: Sequence[str]) -> list[str]:
    """Remove the `images` with the name and file size of an annotated image, such as the originals of an export."""
    annotated_by_name = {path.rpartition("/")[2]: path for path in annotated_images}

    def is_copy(image: str) -> bool:
        annotated_image = annotated_by_name.get(image.rpartition("/")[2])
        if annotated_image is None:
            return False
        try:
            return (listing.root / image).stat().st_size == (listing.root / annotated_image).stat().st_size
        except OSError:
            return False

    return [image for image in images if not is_copy(image)]
