"""A COCO file whose objects have scores. It ranks below real annotations, and alone it serves as pseudo-labels."""

from striate.data.formats import coco
from striate.data.request import FormatMatch, ReadRequest

ANNOTATION_KINDS = coco.ANNOTATION_KINDS


def detect_format(request: ReadRequest) -> FormatMatch | None:
    """Match COCO files in which most objects have a `score`."""
    return coco.match_predictions(request)
