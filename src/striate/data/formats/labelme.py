"""LabelMe's JSON, one file per image."""

import re
from collections import defaultdict
from functools import partial
from pathlib import Path

import numpy as np

from striate.data.dataset import AnnotationKind
from striate.data.listing import get_stem
from striate.data.parsing.collector import AnnotationCollector
from striate.data.parsing.objects import (
    BOX_KINDS,
    POLYGON_KINDS,
    RawObjects,
    build_object_result,
    collect_sidecar_objects,
    compute_polygon_box,
    parse_class_name,
)
from striate.data.request import FormatMatch, ParseResult, ReadRequest
from striate.data.text import parse_number, read_json, report_parse_errors
from striate.serialization import JsonObject
from striate.structures.annotations import InstanceAnnotation

ANNOTATION_KINDS = POLYGON_KINDS
CIRCLE_VERTEX_COUNT = 32
_UNIT_CIRCLE = np.exp(np.linspace(0, 2j * np.pi, CIRCLE_VERTEX_COUNT, endpoint=False))
_SHAPES_WITHOUT_AREA = ("point", "points", "line", "linestrip")


def detect_format(request: ReadRequest) -> FormatMatch | None:
    """Match JSON files that are named after images and hold shapes."""
    files = [path for path in request.find_candidates(".json") if get_stem(path).lower() in request.listing.image_stems]
    excerpts = [text for text in request.sample_excerpts(files) if b'"shapes"' in text and b'"points"' in text]
    if not excerpts:
        return None
    has_polygons = any(re.search(rb'"(polygon|circle)"', text) or b'"shape_type"' not in text for text in excerpts)
    kinds = POLYGON_KINDS if has_polygons else BOX_KINDS
    return FormatMatch("LabelMe annotations", files, kinds, partial(_parse_files, request, files))


def _parse_files(request: ReadRequest, files: list[str], kind: AnnotationKind) -> ParseResult:
    collector = AnnotationCollector(request.listing)
    file_of_each_dropped_shape: list[str] = []

    def parse_file(file: str) -> RawObjects:
        raw_objects, dropped_count = _parse_file(request.listing.root / file)
        file_of_each_dropped_shape.extend([file] * dropped_count)
        return raw_objects

    collect_sidecar_objects(collector, files, parse_file)
    collector.add_problem("shape_without_area", file_of_each_dropped_shape, "points and lines, not used")
    return build_object_result(collector, kind, request.ignore)


def _parse_file(path: Path) -> tuple[RawObjects, int]:
    """Return the objects, and the number of points and lines that were dropped."""
    with report_parse_errors(path, "LabelMe JSON"):
        content = read_json(path)
        shapes = [shape for shape in content["shapes"] if shape.get("shape_type") not in _SHAPES_WITHOUT_AREA]
        polygons_by_object = defaultdict(list)
        for index, shape in enumerate(shapes):
            # Shapes of one class that share a group id are one object.
            group_id = shape.get("group_id")
            object_key = index if group_id is None else str(group_id)
            polygons_by_object[parse_class_name(shape["label"]), object_key].append(_parse_polygon(shape))
        instances = [
            InstanceAnnotation(label, compute_polygon_box(polygons), tuple(polygons))
            for (label, _), polygons in polygons_by_object.items()
        ]
        size = (parse_number(content.get("imageWidth") or 0), parse_number(content.get("imageHeight") or 0))
        return RawObjects(instances, size), len(content["shapes"]) - len(shapes)


def _parse_polygon(shape: JsonObject) -> tuple[float, ...]:
    values = tuple(parse_number(value) for x, y in shape["points"] for value in (x, y))
    shape_type = shape.get("shape_type") or "polygon"
    if shape_type == "circle":
        center = complex(*values[:2])
        radius = abs(complex(*values[2:]) - center)
        return tuple((center + radius * _UNIT_CIRCLE).view(float).tolist())
    if shape_type == "rectangle" or (shape_type == "polygon" and len(values) < 6):
        x0, y0, x1, y1 = compute_polygon_box([values])
        return x0, y0, x1, y0, x1, y1, x0, y1
    if shape_type not in ("polygon", "rotation", "oriented_rectangle"):
        raise ValueError(f"shapes of type {shape_type!r} are not supported; convert them to polygons")
    return values
