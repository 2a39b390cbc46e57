"""Images whose names are a class and a number, such as cat.12.jpg, without class directories."""

import re
from collections import Counter

from striate.data.dataset import AnnotationKind, Sample
from striate.data.listing import get_parent, get_stem
from striate.data.names import normalize_name, parse_split_name
from striate.data.parsing.pairing import get_path_split, get_subset
from striate.data.request import FormatMatch, ParseResult, ReadRequest

ANNOTATION_KINDS = (AnnotationKind.LABELS,)
MIN_IMAGES_PER_CLASS = 2
_DOTTED_NAME = re.compile(r"([^\W\d][^\d.]*)\.\d+")
_NUMBERED_NAME = re.compile(r"([^\W\d][^\d.]*?)[._ -]\d+")
_CAMERA_PREFIX = re.compile(r"_?(img|image|dsc[nf]?|pxl|dji|gopr|photo|pic|frame|scan|screenshot)", re.IGNORECASE)


def detect_format(request: ReadRequest) -> FormatMatch | None:
    """Match if the name of every image outside the test split gives one of at least two classes.

    A single directory of `site_1.jpg` and `line_2.jpg` is more often one class from two sources, so there only the
    form `cat.1.jpg` counts.
    """
    listing = request.listing
    if request.labels_path or request.label_column or request.ignores_tables:
        return None
    directories = set(map(get_parent, listing.images))
    subsets = [get_subset(f"{directory}/") for directory in directories]
    has_splits = len(directories) > 1
    if has_splits and not all(subset and parse_split_name(subset[-1]) for subset in subsets):
        return None
    # Split directories inside class directories give a split twice.
    if len({subset[-1:] for subset in subsets}) < len(subsets):
        return None
    pattern = _NUMBERED_NAME if has_splits else _DOTTED_NAME
    samples = []
    for image in listing.images:
        split = get_path_split(image) or "train"
        name_match = pattern.fullmatch(get_stem(image))
        if name_match and not _CAMERA_PREFIX.fullmatch(name_match[1]) and not parse_split_name(name_match[1]):
            samples.append(Sample(image, listing.root / image, (normalize_name(name_match[1]),), split))
        elif split != "test":
            return None
    class_sizes = Counter(sample.labels for sample in samples)
    if len(class_sizes) < 2 or min(class_sizes.values()) < MIN_IMAGES_PER_CLASS:
        return None
    note = f"Classes from the file names: {samples[0].name} is {samples[0].labels[0]!r}."
    return FormatMatch("file names", (), ANNOTATION_KINDS, lambda _: ParseResult(samples, notes=(note,)))
