"""KITTI's object labels: one text file per image, with a class name and 14 numbers per line."""

import itertools
import re
from collections import defaultdict
from functools import partial

from striate.data.dataset import AnnotationKind
from striate.data.formats.yolo import find_label_files
from striate.data.listing import get_parent
from striate.data.parsing.collector import AnnotationCollector
from striate.data.parsing.objects import build_object_result, collect_sidecar_objects
from striate.data.parsing.raw_objects import BOX_KINDS, IGNORED_REGION, RawObjects, parse_class_name, parse_objects
from striate.data.request import FormatMatch, ParseResult, ReadRequest
from striate.data.text import parse_number, read_lines, report_parse_errors
from striate.structures.annotations import InstanceAnnotation

ANNOTATION_KINDS = BOX_KINDS
# A fifteenth number is a confidence.
_KITTI_LINE = re.compile(rb"[^\s\d:.+-][^\s:]*([ \t]+[-+]?[\d.][\d.,eE+-]*){14,15}[ \t]*(\n|\Z)")
_SAMPLED_FILE_COUNT = 3
_FIELD_COUNTS = (15, 16)
_BOX_FIELDS = slice(4, 8)


def detect_format(request: ReadRequest) -> FormatMatch | None:
    """Match the directories whose text files hold KITTI's lines. Calibration files are also named after images."""
    files_by_directory = defaultdict(list)
    for file in find_label_files(request):
        files_by_directory[get_parent(file).rpartition("/")[2]].append(file)
    files = []
    for directory_files in files_by_directory.values():
        excerpts = filter(None, map(request.read_excerpt, directory_files))
        if any(map(_KITTI_LINE.match, itertools.islice(excerpts, _SAMPLED_FILE_COUNT))):
            files += directory_files
    if not files:
        return None
    return FormatMatch("KITTI labels", files, BOX_KINDS, partial(_parse_files, request, files))


def _parse_files(request: ReadRequest, files: list[str], kind: AnnotationKind) -> ParseResult:
    def parse_file(file: str) -> RawObjects:
        path = request.listing.root / file
        with report_parse_errors(path, "KITTI labels"):
            return parse_objects(file, read_lines(path), _parse_line)

    collector = AnnotationCollector(request.listing)
    collect_sidecar_objects(collector, files, parse_file)
    return build_object_result(collector, kind, request.ignore)


def _parse_line(line: str) -> InstanceAnnotation:
    fields = line.split()
    if len(fields) not in _FIELD_COUNTS:
        raise ValueError(f"the line {line[:40]!r} has {len(fields)} fields instead of {_FIELD_COUNTS[0]}")
    x0, y0, x1, y1 = map(parse_number, fields[_BOX_FIELDS])
    label = IGNORED_REGION if fields[0].lower() == "dontcare" else parse_class_name(fields[0])
    return InstanceAnnotation(label, (x0, y0, x1, y1))
