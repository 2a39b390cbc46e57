"""Normalization of names as users spell them: Unicode forms, letter case, column headers and split names."""

import re
import unicodedata
from urllib.parse import unquote

from striate.data.dataset import Split

_SPLIT_NAME = re.compile(
    r"(?:.*[_\-. ])?(train|training|val|valid|validation|dev|test|testing)"
    r"(?:[_\-. ]?(?:\d+|set|data|images|imgs|labels|split))?"
)
# Label Studio prefixes an uploaded file's name with eight hexadecimal digits.
_UPLOAD_PREFIX = re.compile(r"(?<![^/])[0-9a-f]{8}(-|__)(?=[^/]+$)")


def normalize_name(name: str) -> str:
    """Return `name` in Unicode NFC, without surrounding whitespace, NULs, zero-width spaces or byte order marks."""
    return unicodedata.normalize("NFC", name).strip("\0\u200b\ufeff").strip()


def casefold_name(name: str) -> str:
    """Return the key under which two spellings of a name compare equal, ignoring case."""
    return normalize_name(name).casefold()


def list_original_names(reference: str) -> list[str]:
    """Return what a name or URL may have been before a labeling tool percent-encoded it and added a prefix."""
    # The path of a local file in Label Studio is the value of `?d=`.
    path = unquote(reference.rpartition("?d=")[2].partition("?")[0])
    return [name for name in dict.fromkeys((path, _UPLOAD_PREFIX.sub("", path))) if name != reference]


def normalize_header(cell: str) -> str:
    """Return a column header in snake case: `File Name` becomes `file_name`."""
    return re.sub(r"[\s\-.]+", "_", casefold_name(cell))


def parse_split_name(name: str) -> Split | None:
    """Return the split that a name such as `Training`, `val2017` or `seg_test` denotes, or None."""
    match = _SPLIT_NAME.fullmatch(name.strip().lower())
    if not match:
        return None
    if match[1].startswith("train"):
        return "train"
    return "test" if match[1].startswith("test") else "val"
