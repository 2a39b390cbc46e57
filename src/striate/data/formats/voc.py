"""Pascal VOC's XML, one file per image. Corners are taken as written, as current labeling tools mean them."""

from functools import partial
from pathlib import Path
from xml.etree import ElementTree

from striate.data.dataset import AnnotationKind
from striate.data.parsing.collector import AnnotationCollector
from striate.data.parsing.objects import (
    BOX_KINDS,
    RawObjects,
    build_object_result,
    collect_sidecar_objects,
    parse_class_name,
)
from striate.data.request import FormatMatch, ParseResult, ReadRequest
from striate.data.text import parse_flag, parse_number, report_parse_errors
from striate.structures.annotations import InstanceAnnotation

ANNOTATION_KINDS = BOX_KINDS


def detect_format(request: ReadRequest) -> FormatMatch | None:
    """Match XML files with boxes. An explicit task also accepts a sample in which no file has an object."""
    files = request.find_candidates(".xml")
    markers = (b"<bndbox", b"<annotation") if request.kind else (b"<bndbox",)
    if not any(marker in text for text in request.sample_excerpts(files) for marker in markers):
        return None
    return FormatMatch("Pascal VOC annotations", files, BOX_KINDS, partial(_parse_files, request, files))


def _parse_files(request: ReadRequest, files: list[str], kind: AnnotationKind) -> ParseResult:
    collector = AnnotationCollector(request.listing)
    collect_sidecar_objects(collector, files, lambda file: _parse_file(request.listing.root / file))
    return build_object_result(collector, kind, request.ignore)


def _parse_file(path: Path) -> RawObjects:
    with report_parse_errors(path, "Pascal VOC XML"):
        root = ElementTree.fromstring(path.read_bytes().lstrip())
        if _get_local_name(root).lower() != "annotation":
            raise ValueError("its root is not <annotation>")
        width = parse_number(root.findtext("{*}size/{*}width", "").strip() or 0)
        height = parse_number(root.findtext("{*}size/{*}height", "").strip() or 0)
        return RawObjects([_parse_instance(element) for element in root.iterfind("{*}object")], (width, height))


def _parse_instance(element: ElementTree.Element) -> InstanceAnnotation:
    # Only direct children are read, because a <part> has a name and a box of its own.
    corners = {_get_local_name(child): child.text for child in element.iterfind("{*}bndbox/*")}
    x0, y0, x1, y1 = (parse_number(corners[name]) for name in ("xmin", "ymin", "xmax", "ymax"))
    label = parse_class_name(element.findtext("{*}name"))
    return InstanceAnnotation(label, (x0, y0, x1, y1), is_difficult=parse_flag(element.findtext("{*}difficult")))


def _get_local_name(element: ElementTree.Element) -> str:
    return element.tag.rpartition("}")[2]
