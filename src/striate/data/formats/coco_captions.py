"""COCO's JSON of captions."""

from striate.data.dataset import AnnotationKind
from striate.data.parsing.coco_json import COCO_DESCRIPTION, find_coco_excerpts, iterate_coco_files
from striate.data.parsing.collector import AnnotationCollector
from striate.data.request import FormatMatch, ParseResult, ReadRequest
from striate.data.text import report_parse_errors

ANNOTATION_KINDS = (AnnotationKind.CAPTIONS,)


def detect_format(request: ReadRequest) -> FormatMatch | None:
    """Match COCO files whose annotations have a `caption`."""
    files = [path for path, text in find_coco_excerpts(request).items() if b'"caption"' in text]
    if not files:
        return None
    return FormatMatch("COCO captions", files, ANNOTATION_KINDS, lambda _: _parse_files(request, files))


def _parse_files(request: ReadRequest, files: list[str]) -> ParseResult:
    collector = AnnotationCollector(request.listing)
    for coco_file in iterate_coco_files(request, files, collector):
        with report_parse_errors(request.listing.root / coco_file.path, COCO_DESCRIPTION):
            for image in coco_file.images:
                collector.add_captions(image.path, [annotation["caption"] for annotation in image.annotations])
    return collector.build_result()
