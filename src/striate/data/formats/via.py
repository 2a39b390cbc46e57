"""The JSON and CSV exports and the project file of the VGG Image Annotator (VIA), versions 1 and 2."""

import json
import math
import re
from functools import partial

from striate.data.dataset import DETECT, INSTANCES
from striate.data.listing import get_suffix
from striate.data.parsing.raw_objects import DEFAULT_OBJECT_CLASS, parse_class_name, parse_objects
from striate.data.parsing.records import (
    RECORD_KINDS,
    ImageRecord,
    RecordFile,
    choose_label_field,
    match_record_files,
)
from striate.data.parsing.shapes import Polygon, compute_polygon_box, make_ellipse, make_polygon_instance
from striate.data.request import FormatMatch, ReadRequest
from striate.data.tables.loading import load_table
from striate.data.text import parse_number, read_json
from striate.serialization import JsonObject
from striate.structures.annotations import InstanceAnnotation

ANNOTATION_KINDS = RECORD_KINDS
MAX_OUTLINE_GAP = 0.25  # of the diagonal of a polyline's bounding box
_SIGNATURE = re.compile(rb'"(shape|file)_attributes"\s*:|(?i:region_shape_attributes)')


def detect_format(request: ReadRequest) -> FormatMatch | None:
    """Match files with VIA's `shape_attributes` or `file_attributes`."""
    files = request.find_index_files(_SIGNATURE, ".json", ".csv")
    # The two exports of a project hold the same regions.
    files = [file for file in files if not (file.endswith(".csv") and f"{file.removesuffix('.csv')}.json" in files)]
    return match_record_files(request, "VIA annotations", files, partial(_read_file, request))


def _read_file(request: ReadRequest, file: str) -> RecordFile:
    if get_suffix(file) == ".json":
        content = read_json(request.listing.root / file)
        entries = _to_list(content.get("_via_img_metadata", content) if isinstance(content, dict) else content)
    else:
        entries = _read_table_entries(request, file)
    regions = [region for entry in entries for region in _to_list(entry.get("regions"))]
    field_names = {name for region in regions for name in _parse_attributes(region.get("region_attributes"))}
    label_field = None
    if field_names:
        has_only_boxes = all(region.get("shape_attributes", {}).get("name") == "rect" for region in regions)
        label_field = choose_label_field(request, file, field_names, DETECT if has_only_boxes else INSTANCES)
    records = [
        ImageRecord(
            str(entry["filename"]),
            parse_objects(file, _to_list(entry.get("regions")), partial(_parse_region, label_field=label_field)),
            _parse_attributes(entry.get("file_attributes")),
        )
        for entry in entries
    ]
    return RecordFile(records, (f"{file}: classes from {label_field!r}.",) if label_field else ())


def _to_list(entries: JsonObject | list[JsonObject] | None) -> list[JsonObject]:
    """Depending on the version, VIA writes a collection as a list or as an object."""
    return list(entries.values() if isinstance(entries, dict) else entries or ())


def _read_table_entries(request: ReadRequest, file: str) -> list[JsonObject]:
    """Convert the CSV export, which has one row per region, to the entries of the JSON export."""
    table = load_table(request.listing.root / file, request.file_index)
    if table is None:
        raise ValueError("none of its first rows names an image of the data directory")
    entries: dict[str, JsonObject] = {}
    for row in table.rows:
        cells = dict(zip((header.lstrip("#") for header in table.headers), row))
        entry = entries.setdefault(cells["filename"], {"filename": cells["filename"], "regions": []})
        try:
            entry["file_attributes"] = _decode_cell(cells["file_attributes"])
            region = {
                "shape_attributes": _decode_cell(cells["region_shape_attributes"]),
                "region_attributes": _decode_cell(cells["region_attributes"]),
            }
        except json.JSONDecodeError:
            # A region without a shape is reported with its image.
            entry["regions"].append({})
            continue
        if region["shape_attributes"]:
            entry["regions"].append(region)
    return list(entries.values())


def _decode_cell(cell: str) -> JsonObject:
    """VIA writes JavaScript's `undefined` for an attribute that was never set."""
    return json.loads(cell.replace('":undefined', '":null') or "{}")


def _parse_attributes(attributes: JsonObject | None) -> dict[str, tuple[str, ...]]:
    """Return the values of each attribute that has any. A checkbox attribute maps its options to booleans."""
    values_by_name = {}
    for name, value in (attributes or {}).items():
        values = [option for option in value if value[option]] if isinstance(value, dict) else [value]
        names = tuple(parse_class_name(value) for value in values if value is not None and str(value).strip())
        if names:
            values_by_name[name] = names
    return values_by_name


def _parse_polygon(shape: JsonObject) -> Polygon:
    points = zip(shape["all_points_x"], shape["all_points_y"], strict=True)
    return tuple(parse_number(value) for point in points for value in point)


def _is_closed(polyline: Polygon) -> bool:
    """Outlines are often drawn with the polyline tool, and end near their start."""
    x0, y0, x1, y1 = compute_polygon_box([polyline])
    return math.dist(polyline[:2], polyline[-2:]) < MAX_OUTLINE_GAP * math.hypot(x1 - x0, y1 - y0)


def _parse_region(region: JsonObject, label_field: str | None) -> InstanceAnnotation | None:
    shape = region["shape_attributes"]

    def parse_numbers(*names: str) -> list[float]:
        return [parse_number(shape[name]) for name in names]

    if shape["name"] == "point" or (shape["name"] == "polyline" and not _is_closed(_parse_polygon(shape))):
        return None
    labels: tuple[str, ...] = (DEFAULT_OBJECT_CLASS,)
    if label_field is not None:
        labels = _parse_attributes(region.get("region_attributes")).get(label_field, ())
    if len(labels) != 1:
        raise ValueError(f"a region must have one value of {label_field!r}, got {len(labels)}")
    match shape["name"]:
        case "rect":
            x, y, width, height = parse_numbers("x", "y", "width", "height")
            return InstanceAnnotation(labels[0], (x, y, x + width, y + height))
        case "polygon" | "polyline":
            return make_polygon_instance(labels[0], _parse_polygon(shape))
        case "circle":
            x, y, radius = parse_numbers("cx", "cy", "r")
            return make_polygon_instance(labels[0], make_ellipse((x, y), radius, radius))
        case "ellipse":
            x, y, radius_x, radius_y = parse_numbers("cx", "cy", "rx", "ry")
            degrees = math.degrees(parse_number(shape.get("theta") or 0))
            return make_polygon_instance(labels[0], make_ellipse((x, y), radius_x, radius_y, degrees))
    raise ValueError(f"shapes of type {shape['name']!r} are not supported")
