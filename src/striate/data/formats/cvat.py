"""CVAT for images 1.1: one XML file with boxes, polygons, ellipses, masks and tags."""

import re
from functools import partial
from xml.etree import ElementTree

import numpy as np

from striate.data.names import parse_split_name
from striate.data.parsing.raw_objects import parse_class_name, parse_objects
from striate.data.parsing.records import RECORD_KINDS, ImageRecord, RecordFile, match_record_files
from striate.data.parsing.shapes import (
    enclose_rotated_box,
    make_ellipse,
    make_mask_instance,
    make_polygon_instance,
    validate_mask_size,
)
from striate.data.request import FormatMatch, ReadRequest
from striate.data.text import parse_number
from striate.structures.annotations import InstanceAnnotation
from striate.structures.masks import CroppedMask

ANNOTATION_KINDS = RECORD_KINDS
_SIGNATURE = re.compile(rb"\A(?=.*?<annotations>).*?<(image|track) ", re.DOTALL)
_SHAPES_WITHOUT_AREA = ("points", "polyline", "skeleton")


def detect_format(request: ReadRequest) -> FormatMatch | None:
    """Match XML files whose root `<annotations>` holds images or tracks."""
    files = request.find_index_files(_SIGNATURE, ".xml")
    return match_record_files(request, "CVAT annotations", files, partial(_read_file, request))


def _read_file(request: ReadRequest, file: str) -> RecordFile:
    root = ElementTree.fromstring((request.listing.root / file).read_bytes().lstrip())
    if root.find("track") is not None:
        raise ValueError("it holds video tracks; export the task as 'CVAT for images 1.1'")
    return RecordFile([_parse_image(file, element) for element in root.iterfind("image")])


def _parse_image(file: str, image: ElementTree.Element) -> ImageRecord:
    size = (parse_number(image.get("width") or 0), parse_number(image.get("height") or 0))
    shapes = [element for element in image if element.tag != "tag"]
    objects = parse_objects(file, shapes, _parse_shape, size, get_group_id=_get_group_id)
    tags = tuple(parse_class_name(tag.get("label")) for tag in image.iterfind("tag[@label]"))
    split = parse_split_name(image.get("subset", ""))
    return ImageRecord(image.attrib["name"], objects, {"tag": tags} if tags else {}, split=split)


def _get_group_id(shape: ElementTree.Element) -> str | None:
    group_id = shape.get("group_id")
    return None if group_id == "0" else group_id


def _parse_shape(shape: ElementTree.Element) -> InstanceAnnotation | None:
    def parse_numbers(*names: str) -> list[float]:
        return [parse_number(shape.attrib[name]) for name in names]

    if shape.tag in _SHAPES_WITHOUT_AREA:
        return None
    label = parse_class_name(shape.get("label"))
    degrees = parse_number(shape.get("rotation") or 0)
    match shape.tag:
        case "box":
            x0, y0, x1, y1 = parse_numbers("xtl", "ytl", "xbr", "ybr")
            return InstanceAnnotation(label, enclose_rotated_box((x0, y0, x1, y1), degrees))
        case "polygon":
            return make_polygon_instance(label, tuple(map(parse_number, re.split("[,;]", shape.attrib["points"]))))
        case "ellipse":
            x, y, radius_x, radius_y = parse_numbers("cx", "cy", "rx", "ry")
            return make_polygon_instance(label, make_ellipse((x, y), radius_x, radius_y, degrees))
        case "mask":
            left, top, width, height = map(int, parse_numbers("left", "top", "width", "height"))
            pixels = _decode_mask(shape.attrib["rle"], width, height)
            return make_mask_instance(label, CroppedMask.from_array(pixels, left, top))
    raise ValueError(f"shapes of type {shape.tag!r} are not supported")


def _decode_mask(text: str, width: int, height: int) -> np.ndarray:
    """Decode alternating background and foreground runs, which cover the mask's box in row-major order."""
    validate_mask_size(width, height)
    run_lengths = [int(run_length) for run_length in text.split(",")]
    if min(run_lengths) < 0 or sum(run_lengths) != width * height:
        raise ValueError(f"a mask's run lengths do not add up to its size of {width} x {height}")
    return np.repeat(np.arange(len(run_lengths)) % 2 == 1, run_lengths).reshape(height, width)
