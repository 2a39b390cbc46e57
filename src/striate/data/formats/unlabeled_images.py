"""Images without labels, for tasks that need none."""

from striate.data.dataset import AnnotationKind, Sample
from striate.data.listing import get_parent
from striate.data.names import parse_split_name
from striate.data.parsing.pairing import get_path_split
from striate.data.request import FormatMatch, ParseResult, ReadRequest
from striate.data.tables.loading import TABLE_SUFFIXES

ANNOTATION_KINDS = (AnnotationKind.NONE,)


def detect_format(request: ReadRequest) -> FormatMatch | None:
    """Match if the task needs no labels, and the user declines them or neither directories nor tables give any."""
    listing = request.listing
    if request.kind is not AnnotationKind.NONE or not listing.images:
        return None
    directories = set(map(get_parent, listing.images))
    is_flat = len(directories) == 1 or all(parse_split_name(path.rpartition("/")[2]) for path in directories)
    has_label_source = request.labels_path or request.ignores_tables or request.find_candidates(*TABLE_SUFFIXES)
    if not request.ignores_labels and (has_label_source or not is_flat):
        return None
    samples = [Sample(path, listing.root / path, (), get_path_split(path) or "train") for path in listing.images]
    return FormatMatch("images", (), ANNOTATION_KINDS, lambda _: ParseResult(samples))
