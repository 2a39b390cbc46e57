"""Tiny ImageNet: class directories under train/, and a flat val/ whose classes are in val_annotations.txt."""

from striate.data.dataset import AnnotationKind
from striate.data.parsing.collector import AnnotationCollector
from striate.data.parsing.raw_objects import parse_class_name
from striate.data.request import FormatMatch, ParseResult, ReadRequest
from striate.data.text import read_lines, report_parse_errors

ANNOTATION_KINDS = (AnnotationKind.LABELS,)
_VALIDATION_FILE = "val/val_annotations.txt"


def detect_format(request: ReadRequest) -> FormatMatch | None:
    """Match val/val_annotations.txt beside val/images/."""
    files = [file for file in request.candidate_files if f"/{file}".endswith(f"/{_VALIDATION_FILE}")]
    if not files or request.ignores_tables:
        return None
    # A nested copy of the set has a longer path.
    file = min(files, key=len)
    prefix = file.removesuffix(_VALIDATION_FILE)
    if not any(image.startswith(f"{prefix}val/images/") for image in request.listing.images):
        return None
    return FormatMatch("Tiny ImageNet", [file], ANNOTATION_KINDS, lambda _: _parse_directory(request, prefix))


def _parse_directory(request: ReadRequest, prefix: str) -> ParseResult:
    listing = request.listing
    file = prefix + _VALIDATION_FILE
    with report_parse_errors(listing.root / file, "Tiny ImageNet annotations"):
        rows = [line.split() for line in read_lines(listing.root / file)]
        labels = {f"{prefix}val/images/{row[0]}": parse_class_name(row[1]) for row in rows if len(row) > 1}
    collector = AnnotationCollector(listing, used_files={file})
    for image in listing.images:
        class_name, separator, _ = image.removeprefix(f"{prefix}train/").partition("/")
        if image in labels:
            collector.add_annotation(image, None, [labels[image]])
        elif image.startswith(f"{prefix}train/") and separator:
            collector.add_annotation(image, None, [class_name])
    missing_images = [image for image in labels if image not in listing.image_set]
    collector.add_problem("missing_file", missing_images, "annotated images that were not found")
    return collector.build_result()
