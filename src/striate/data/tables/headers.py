"""What column headers mean. The patterns match whole headers after `normalize_header`."""

import re
from collections.abc import Sequence

from striate.data.names import normalize_header

IMAGE_HEADER = re.compile(r"(image|img|file|photo|picture|f)?_?(name|path|id|file|filename|filepath)?s?")
LABEL_HEADER = re.compile(r"(label|class|classe|category|categorie|tag|target)s?(_?name)?s?")
SPLIT_HEADER = re.compile(r"(data_?)?(split|set|subset|partition|usage|phase)|is_(valid|val|test|train)")
GROUP_HEADER = re.compile(r"(group|patient|subject|video|batch|lesion)(_?id)?")
CAPTION_HEADER = re.compile(r"captions?(_?\d+)?")
# Columns that hold captions if the task says so.
TEXT_HEADER = re.compile(r"(caption|comment|sentence|description|text)s?(_?\d+)?")
# Columns that are never labels.
METADATA_HEADER = re.compile(
    r"width|height|size|bytes|index|unnamed.*|url|date|time|author|licen[cs]e|notes?|md5|sha_?\d+|checksum"
    r"|annotation_id|annotator|lead_time|(created|updated)_at"
)
_RIGHTS_HEADER = re.compile(r".*(licen[cs]e|author|photographer|credit|attribution|copyright).*")
_PROVENANCE_HEADER = re.compile(r".*(source|url|link|title|artist|creator|owner|user|website|origin|year).*|by")
_PREDICTION_HEADER = re.compile(r"pred(iction|icted)?s?(_.*)?")


def split_header_line(text: str) -> list[str]:
    """Return the normalized headers in the first line of a table whose delimiter is unknown."""
    first_line = text.partition("\n")[0].replace('"', "")
    return [normalize_header(cell) for cell in re.split(r"[,;\t|]", first_line)]


def is_prediction_table(headers: Sequence[str]) -> bool:
    """Return whether a table holds a model's saved predictions, which are never labels."""
    has_labels = any(map(LABEL_HEADER.fullmatch, headers))
    return "confidence" in headers or (any(map(_PREDICTION_HEADER.fullmatch, headers)) and not has_labels)


def is_predicted_column(header: str) -> bool:
    """Return whether a column of a prediction table holds the predicted labels."""
    return header in ("label", "labels") or bool(_PREDICTION_HEADER.fullmatch(header))


def is_metadata_table(headers: Sequence[str]) -> bool:
    """Return whether a table only describes files: their sizes, checksums, or authors and sources."""
    patterns = [IMAGE_HEADER, METADATA_HEADER]
    # Without a column of rights, `source` or `artist` may well be the label.
    if any(map(_RIGHTS_HEADER.fullmatch, headers)):
        patterns += [_RIGHTS_HEADER, _PROVENANCE_HEADER]
    return all(any(pattern.fullmatch(header) for pattern in patterns) for header in headers)
