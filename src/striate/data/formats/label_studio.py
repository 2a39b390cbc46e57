"""Label Studio's JSON export, and its JSON-MIN and CSV exports of regions. Coordinates are percentages.

A JSON-MIN or CSV export of choices is a label table.
"""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import partial

from striate.data.listing import get_suffix
from striate.data.parsing.raw_objects import DEFAULT_OBJECT_CLASS, RawObjects, parse_class_name, parse_objects
from striate.data.parsing.records import RECORD_KINDS, ImageRecord, RecordFile, match_record_files
from striate.data.parsing.rle import decode_brush_mask
from striate.data.parsing.shapes import enclose_rotated_box, make_ellipse, make_mask_instance, make_polygon_instance
from striate.data.request import FormatMatch, ReadRequest
from striate.data.tables.loading import load_table
from striate.data.text import parse_number, read_json
from striate.io.sources import IMAGE_SUFFIXES
from striate.serialization import JsonObject
from striate.structures.annotations import InstanceAnnotation

ANNOTATION_KINDS = RECORD_KINDS
_SIGNATURE = re.compile(rb'"(to_name|(rectangle|polygon|ellipse|brush|keypoint)labels)"+\s*:')
_GEOMETRY_KEYS = frozenset({"x", "points", "rle", "vertices", "imageDataURL"})


def detect_format(request: ReadRequest) -> FormatMatch | None:
    """Match files with Label Studio's results, or with the labels of its regions."""
    files = request.find_index_files(_SIGNATURE, ".json", ".csv", ".tsv")
    return match_record_files(request, "Label Studio annotations", files, partial(_read_file, request))


def _read_file(request: ReadRequest, file: str) -> RecordFile:
    path = request.listing.root / file
    if get_suffix(file) == ".json":
        content = read_json(path)
        records = [_parse_task(request, file, task) for task in (content if isinstance(content, list) else [content])]
    else:
        table = load_table(path, request.file_index)
        if table is None:
            raise ValueError("none of its first rows names an image of the data directory")
        records = [_parse_row(request, file, table.column_names, row) for row in table.rows]
    return RecordFile([record for record in records if record])


def _parse_row(request: ReadRequest, file: str, column_names: list[str], row: list[str]) -> ImageRecord | None:
    try:
        task = {name: json.loads(cell) if "original_width" in cell else cell for name, cell in zip(column_names, row)}
    except json.JSONDecodeError as error:
        return ImageRecord(
            _find_reference(request, row), RawObjects(errors=[f"{file}: a cell is not JSON ({error.msg})"])
        )
    return _parse_task(request, file, task)


def _parse_task(request: ReadRequest, file: str, task: JsonObject) -> ImageRecord | None:
    """Return None for a task that was skipped or never submitted. Its `predictions` are not read."""
    if not isinstance(task.get("data"), dict):
        entries = (entry for cell in task.values() if isinstance(cell, list) for entry in cell)
        regions = [entry for entry in entries if isinstance(entry, dict) and "original_width" in entry]
        if not regions and not task.get("annotation_id"):
            return None
        return ImageRecord(_find_reference(request, task.values()), _parse_regions(file, regions))

    annotations = task.get("annotations") or task.get("completions") or []
    annotations = [annotation for annotation in annotations if not annotation.get("was_cancelled")]
    if not annotations:
        return None
    annotation = max(reversed(annotations), key=_rank_annotation)
    # A region and its labels may be separate results with one id.
    values_by_id: dict[object, JsonObject] = defaultdict(dict)
    for index, result in enumerate(annotation["result"]):
        values_by_id[result.get("id") or index] |= result | (result.get("value") or {})
    regions = [value for value in values_by_id.values() if not _GEOMETRY_KEYS.isdisjoint(value)]
    image_values = [value for value in values_by_id.values() if _GEOMETRY_KEYS.isdisjoint(value)]
    labels = {
        str(value["from_name"]): tuple(map(parse_class_name, value["choices"]))
        for value in image_values
        if value.get("choices")
    }
    captions = tuple(str(text) for value in image_values if value.get("type") == "textarea" for text in value["text"])
    return ImageRecord(_find_reference(request, task["data"].values()), _parse_regions(file, regions), labels, captions)


def _rank_annotation(annotation: JsonObject) -> tuple[bool, str]:
    return bool(annotation.get("ground_truth")), str(annotation.get("updated_at") or "")


def _find_reference(request: ReadRequest, values: Iterable[object]) -> str:
    """The name of the image's field is the project's choice, so it is found by its value."""
    texts = [value for value in values if isinstance(value, str)]
    references = [text for text in texts if get_suffix(text) in IMAGE_SUFFIXES or "://" in text]
    return next(filter(request.file_index.find_paths, references), (references or texts or [""])[0])


def _parse_regions(file: str, regions: Sequence[JsonObject]) -> RawObjects:
    sizes = ((region.get("original_width"), region.get("original_height")) for region in regions)
    width, height = map(parse_number, next(filter(all, sizes), (0, 0)))
    if not width or not height:
        return parse_objects(file, regions, partial(_parse_region, width=1, height=1), is_normalized=True)
    return parse_objects(file, regions, partial(_parse_region, width=width, height=height), (width, height))


def _parse_region(region: JsonObject, width: float, height: float) -> InstanceAnnotation | None:
    def scale_point(x: object, y: object) -> tuple[float, float]:
        return parse_number(x) * width / 100, parse_number(y) * height / 100

    label_lists = [value for key, value in region.items() if key.endswith("labels")]
    label = parse_class_name(next(iter(label_lists[-1]), None)) if label_lists else DEFAULT_OBJECT_CLASS
    degrees = parse_number(region.get("rotation") or 0)
    if degrees and not region.get("original_width"):
        raise ValueError("a rotated region has no original_width")
    if "rle" in region:
        return make_mask_instance(label, decode_brush_mask(bytes(list(region["rle"])), int(width), int(height)))
    if "points" in region:
        return make_polygon_instance(label, tuple(value for x, y in region["points"] for value in scale_point(x, y)))
    if "x" not in region:
        raise ValueError(f"regions of type {region.get('type')!r} are not supported")
    # This is the center of an ellipse, and the corner about which a rectangle rotates.
    x, y = scale_point(region["x"], region["y"])
    if "radiusX" in region:
        radius_x, radius_y = scale_point(region["radiusX"], region["radiusY"])
        return make_polygon_instance(label, make_ellipse((x, y), radius_x, radius_y, degrees))
    if "height" not in region:
        return None
    box_width, box_height = scale_point(region["width"], region["height"])
    return InstanceAnnotation(label, enclose_rotated_box((x, y, x + box_width, y + box_height), degrees, (x, y)))
