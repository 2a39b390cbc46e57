"""A text file beside each image, with one caption per line."""

import re

from striate.data.dataset import AnnotationKind
from striate.data.formats.yolo import YOLO_LINE, find_label_files
from striate.data.parsing.collector import AnnotationCollector
from striate.data.parsing.pairing import pair_files
from striate.data.request import FormatMatch, ParseResult, ReadRequest
from striate.data.text import AnnotationError, read_lines, report_parse_errors

ANNOTATION_KINDS = (AnnotationKind.CAPTIONS,)
# JSON, XML, or four numbers in a row, as in the object labels of KITTI, DOTA and ICDAR.
_STRUCTURED_TEXT = re.compile(rb'\A(\{\s*"|\[\s*[\[{]|<[?\w])|(?<![\w.])(-?\d+(\.\d+)?[ \t,;()\[\]]+){3}-?\d')


def detect_format(request: ReadRequest) -> FormatMatch | None:
    """Match text files that are named after images, if most of them hold words."""
    files = find_label_files(request)
    excerpts = [text for text in request.sample_excerpts(files) if text]
    is_structured = YOLO_LINE.match if request.kind else _STRUCTURED_TEXT.search
    if 2 * sum(bool(is_structured(text)) for text in excerpts) >= len(excerpts):
        return None
    return FormatMatch("a caption file for each image", files, ANNOTATION_KINDS, lambda _: _parse_files(request, files))


def _parse_files(request: ReadRequest, files: list[str]) -> ParseResult:
    listing = request.listing
    collector = AnnotationCollector(listing, used_files=set(files))
    files_by_image, _ = pair_files(listing.images, files)
    for image, file in files_by_image.items():
        try:
            with report_parse_errors(listing.root / file, "captions"):
                collector.add_captions(image, read_lines(listing.root / file))
        except AnnotationError as error:
            collector.skip_image(image, "bad_annotation", error)
    return collector.build_result()
