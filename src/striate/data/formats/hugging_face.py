"""Boxes and captions in the metadata.jsonl or metadata.csv of Hugging Face's `imagefolder` layout.

A metadata file of classes is a label table.
"""

import re
from collections.abc import Sequence
from functools import partial
from typing import Any

from striate.data.dataset import AnnotationKind, Split
from striate.data.fault_limits import is_excessive
from striate.data.listing import get_suffix
from striate.data.names import normalize_header, parse_split_name
from striate.data.parsing.box_layouts import BoxLayout, describe_box_layout, infer_box_layout
from striate.data.parsing.object_rows import load_table_start
from striate.data.parsing.raw_objects import DEFAULT_OBJECT_CLASS, parse_class_cell, parse_objects
from striate.data.parsing.records import ImageRecord, RecordFile, match_record_files
from striate.data.request import FormatMatch, ReadRequest
from striate.data.tables.headers import CAPTION_HEADER, LABEL_HEADER, TEXT_HEADER
from striate.data.tables.loading import load_table
from striate.data.text import read_json_lines
from striate.serialization import JsonObject
from striate.structures.annotations import InstanceAnnotation

ANNOTATION_KINDS = (AnnotationKind.BOXES, AnnotationKind.CAPTIONS)
_JSON_SIGNATURE = re.compile(rb'"(objects|text|captions?|sentences?|description|prompt)"\s*:')
_BOX_KEYS = ("bbox", "bboxes", "boxes")
_CLASS_KEYS = ("category", "categories", "label", "labels", "class", "name", "category_id")


def detect_format(request: ReadRequest) -> FormatMatch | None:
    """Match metadata files that have `objects` or a text field."""
    candidates = request.find_index_files(_JSON_SIGNATURE, ".jsonl") + request.find_candidates(".csv")
    files = [file for file in candidates if is_metadata_file(file) or request.is_file_chosen]
    files = [file for file in files if get_suffix(file) == ".jsonl" or _has_text_column(request, file)]
    return match_record_files(request, "Hugging Face metadata", files, partial(_read_file, request))


def is_metadata_file(file: str) -> bool:
    """Return whether `file` has one of the names that `imagefolder` reserves."""
    return file.rpartition("/")[2].lower() in ("metadata.jsonl", "metadata.csv")


def _has_text_column(request: ReadRequest, file: str) -> bool:
    """A table with a `caption` column is a caption table."""
    table = load_table_start(request, file)
    headers = set(table.headers) if table else set()
    has_text = "file_name" in headers and not headers.isdisjoint({"text", "prompt"})
    return has_text and not any(map(CAPTION_HEADER.fullmatch, headers))


def _read_file(request: ReadRequest, file: str) -> RecordFile:
    path = request.listing.root / file
    if get_suffix(file) == ".jsonl":
        entries = read_json_lines(path).entries
    else:
        table = load_table(path, request.file_index)
        entries = [dict(zip(table.headers, row)) for row in table.rows] if table else []
    if any(entry.get("objects") for entry in entries) and request.kind is not AnnotationKind.CAPTIONS:
        return _parse_box_entries(request, file, [entry for entry in entries if entry.get("objects") is not None])
    caption_field = _find_caption_field(request, entries)
    if caption_field is None:
        return RecordFile([])
    records = [
        ImageRecord(reference, captions=_parse_captions(entry.get(caption_field)), split=_get_split(entry))
        for reference, entry in zip(_list_references(entries), entries)
    ]
    return RecordFile(records, (f"{file}: captions from {caption_field!r}.",))


def _list_references(entries: Sequence[JsonObject]) -> list[str]:
    """Return the `file_name` of each entry. An entry without one is reported as a missing image, unless most are."""
    if is_excessive(sum("file_name" not in entry for entry in entries), len(entries)):
        raise KeyError("file_name")
    return [str(entry.get("file_name", "(no file_name)")) for entry in entries]


def _get_split(entry: JsonObject) -> Split | None:
    return parse_split_name(str(entry.get("split") or ""))


def _find_caption_field(request: ReadRequest, entries: Sequence[JsonObject]) -> str | None:
    """Unless the task is explicit, a label field takes precedence, and a `text` field of single words is one."""
    headers = {name: normalize_header(name) for entry in entries for name in entry}
    text_fields = [name for name, header in headers.items() if TEXT_HEADER.fullmatch(header) or header == "prompt"]
    if not text_fields:
        return None
    caption_field = max(text_fields, key=lambda name: bool(CAPTION_HEADER.fullmatch(headers[name])))
    if request.kind is AnnotationKind.CAPTIONS:
        return caption_field
    if any(map(LABEL_HEADER.fullmatch, headers.values())):
        return None
    captions = [caption for entry in entries for caption in _parse_captions(entry.get(caption_field))]
    are_phrases = 2 * sum(" " in caption.strip() for caption in captions) > len(captions)
    return caption_field if are_phrases or CAPTION_HEADER.fullmatch(headers[caption_field]) else None


def _parse_captions(value: object) -> tuple[str, ...]:
    return tuple(text for text in (value if isinstance(value, list) else [value]) if isinstance(text, str))


def _parse_box_entries(request: ReadRequest, file: str, entries: Sequence[JsonObject]) -> RecordFile:
    keys = list(zip(_list_references(entries), map(_get_split, entries)))
    object_lists = [_list_objects(entry["objects"]) for entry in entries]
    if all(box is None for objects in object_lists for box, _ in objects) and any(object_lists):
        raise KeyError(_BOX_KEYS[0])
    boxes_by_record = {key: [box for box, _ in objects] for key, objects in zip(keys, object_lists)}
    # The documentation's example has COCO's layout, but the library does not interpret the numbers.
    layout, is_normalized = infer_box_layout(request, file, boxes_by_record, list(BoxLayout), BoxLayout.CORNER_AND_SIZE)

    def parse_object(box_and_class: tuple[Any, object]) -> InstanceAnnotation:
        return InstanceAnnotation(parse_class_cell(box_and_class[1]), layout.parse_box(box_and_class[0]))

    records = [
        ImageRecord(reference, parse_objects(file, objects, parse_object, is_normalized=is_normalized), split=split)
        for (reference, split), objects in zip(keys, object_lists)
    ]
    return RecordFile(records, (f"{file}: {describe_box_layout(layout, is_normalized)}.",))


def _list_objects(objects: object) -> list[tuple[Any, object]]:
    """Return the box and the class of each object, from a list of objects or an object of lists.

    A malformed object has a box or a class of None, which is reported with its image.
    """
    if isinstance(objects, list):
        entries = (entry if isinstance(entry, dict) else {} for entry in objects)
        return [
            (_get_first(entry, _BOX_KEYS), _get_first(entry, _CLASS_KEYS, DEFAULT_OBJECT_CLASS)) for entry in entries
        ]
    if not isinstance(objects, dict) or (objects and objects.keys().isdisjoint(_BOX_KEYS)):
        return [(None, None)]
    boxes = _get_first(objects, _BOX_KEYS) or []
    if not isinstance(boxes, list):
        return [(None, None)]
    classes = _get_first(objects, _CLASS_KEYS, [DEFAULT_OBJECT_CLASS] * len(boxes)) or []
    if not isinstance(classes, list) or len(classes) != len(boxes):
        # No box can be matched with its class, so each becomes an error.
        return [(box, None) for box in boxes or [None]]
    return list(zip(boxes, classes))


def _get_first(entry: JsonObject, keys: Sequence[str], default: object = None) -> Any:
    return next((entry[key] for key in keys if key in entry), default)
