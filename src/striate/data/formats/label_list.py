"""Caffe's lists: text files with an image path and a class on each line, usually one file per split."""

import re
from collections.abc import Mapping
from dataclasses import replace
from functools import partial

from striate.data.dataset import AnnotationKind, Split
from striate.data.listing import get_parent, get_suffix
from striate.data.parsing.class_lists import read_class_lists
from striate.data.parsing.raw_objects import parse_class_name
from striate.data.parsing.records import ImageRecord, RecordFile, match_record_files
from striate.data.parsing.split_lists import get_list_name
from striate.data.request import FormatMatch, ParseResult, ReadRequest
from striate.data.text import read_lines
from striate.io.sources import IMAGE_SUFFIXES

ANNOTATION_KINDS = (AnnotationKind.LABELS,)
MIN_MATCHING_FRACTION = 0.9
_SAMPLED_LINE_COUNT = 200
_LABEL_FILE_NAME = re.compile(r"label|\bann|annot|list|ground_?truth", re.IGNORECASE)
_CLASS_NAME = re.compile(r"\w[\w-]*")


def detect_format(request: ReadRequest) -> FormatMatch | None:
    """Match text files that are named after a split or as labels, and whose lines are `path class`."""
    files = [file for file in request.find_index_files(None, ".txt", ".lst") if _holds_labels(request, file)]
    # trainval.txt repeats train.txt and val.txt.
    if any(get_list_name(file) == "train" for file in files):
        files = [file for file in files if get_list_name(file) != "trainval"]
    match = match_record_files(request, "lists of images and classes", files, partial(_read_file, request))
    if match is None:
        return None
    parse_files = match.parse
    return replace(match, kinds=ANNOTATION_KINDS, parse=lambda kind: _name_classes(request, parse_files(kind)))


def _split_line(line: str) -> tuple[str, str] | None:
    """Return the path and the class, or None if the line has another form. The path may hold spaces."""
    fields = line.rsplit(maxsplit=1)
    if len(fields) == 2 and get_suffix(fields[0]) in IMAGE_SUFFIXES and _CLASS_NAME.fullmatch(fields[1]):
        return fields[0], fields[1]
    return None


def _holds_labels(request: ReadRequest, file: str) -> bool:
    if not (request.is_file_chosen or get_list_name(file) or _LABEL_FILE_NAME.search(file.rpartition("/")[2])):
        return False
    text = request.read_excerpt(file).decode(errors="replace")
    lines = [line for line in text.split("\n", _SAMPLED_LINE_COUNT)[:_SAMPLED_LINE_COUNT] if line.strip()]
    # One line may be a header.
    matching_count = sum(_split_line(line) is not None for line in lines)
    return matching_count > 0 and matching_count >= MIN_MATCHING_FRACTION * (len(lines) - 1)


def _read_file(request: ReadRequest, file: str) -> RecordFile:
    split: Split | None = "train" if get_list_name(file) == "trainval" else None
    entries = filter(None, map(_split_line, read_lines(request.listing.root / file)))
    return RecordFile(
        [ImageRecord(path, labels={"label": (parse_class_name(name),)}, split=split) for path, name in entries]
    )


def _name_classes(request: ReadRequest, result: ParseResult) -> ParseResult:
    """Replace class ids with the names of matching class directories, or with those in a class list."""
    class_ids = {sample.labels[0] for sample in result.samples}
    if not all(map(str.isdecimal, class_ids)):
        return result
    pairs = {(sample.labels[0], get_parent(sample.name).rpartition("/")[2]) for sample in result.samples}
    if len(pairs) == len(class_ids) == len({directory for _, directory in pairs} - {""}) > 1:
        return _rename_classes(result, dict(pairs), "the directories")
    for file, names in read_class_lists(request.listing).items():
        names_by_id = {str(class_id): name for class_id, name in names.items()}
        if class_ids == names_by_id.keys():
            return _rename_classes(replace(result, accounted_files={*result.accounted_files, file}), names_by_id, file)
    return result


def _rename_classes(result: ParseResult, names_by_id: Mapping[str, str], source: str) -> ParseResult:
    samples = [replace(sample, labels=(names_by_id[sample.labels[0]],)) for sample in result.samples]
    return replace(result, samples=samples, notes=(*result.notes, f"Class names from {source}."))
