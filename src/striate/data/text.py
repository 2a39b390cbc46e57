"""Decoding annotation files into text and validated values."""

import json
import math
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from striate.errors import DatasetError

MAX_FILE_BYTES = 2**30
MAX_COORDINATE = 1e7
EXCERPT_PART_BYTES = 2**20
MAX_EXCERPT_BYTES = 3 * EXCERPT_PART_BYTES
# What indexing and converting the content of a malformed file can raise.
_PARSE_ERRORS = (
    OSError,
    ValueError,
    TypeError,
    LookupError,
    AttributeError,
    SyntaxError,
    RecursionError,
    OverflowError,
)


class AnnotationError(DatasetError):
    """One annotation file cannot be used."""


@contextmanager
def report_parse_errors(path: Path, format_description: str) -> Iterator[None]:
    """Check the size of `path`, and turn any parsing error in the block into an `AnnotationError` that names it."""
    try:
        if path.stat().st_size > MAX_FILE_BYTES or not path.is_file():
            raise ValueError(f"it is not a regular file of at most {MAX_FILE_BYTES >> 20} MB")
        yield
    except DatasetError:
        raise
    except UnicodeDecodeError as error:
        raise AnnotationError(f"{path} is not UTF-8 text. Save it again as UTF-8.") from error
    except KeyError as error:
        raise AnnotationError(f"{path} cannot be read as {format_description}: it lacks {error}.") from error
    except _PARSE_ERRORS as error:
        raise AnnotationError(f"{path} cannot be read as {format_description}: {error}.") from error


def read_excerpt(path: Path) -> bytes:
    """Return a file, or the start, middle and end of a large one, for recognizing its format.

    NULs, leading whitespace and byte order marks are removed and line ends become `\\n`, so that ASCII patterns match
    in any encoding. The result is empty if `path` is not a readable regular file.
    """
    try:
        if not path.is_file():
            return b""
        with path.open("rb") as file:
            size = os.fstat(file.fileno()).st_size
            if size <= MAX_EXCERPT_BYTES:
                content = file.read()
            else:
                content = b""
                for offset in (0, size // 2, size - EXCERPT_PART_BYTES):
                    file.seek(offset)
                    content += file.read(EXCERPT_PART_BYTES)
    except OSError:
        return b""
    return re.sub(rb"\r\n?", b"\n", content.replace(b"\0", b"")).lstrip(b"\xef\xbb\xbf\xff\xfe \t\n")


def read_text(path: Path) -> str:
    """Return the UTF-8 text of a file, without trailing padding. Raises `UnicodeDecodeError` for UTF-16 too."""
    text = path.read_text(encoding="utf-8-sig")
    if "\0" in text.rstrip("\0"):
        raise UnicodeDecodeError("utf-8", b"\0", 0, 1, "UTF-16")
    return text.rstrip("\0\x1a")


def read_lines(path: Path) -> list[str]:
    """Return the stripped non-blank lines, without the byte order marks that concatenated files contain."""
    lines = (line.replace("\ufeff", "").strip() for line in read_text(path).split("\n"))
    return [line for line in lines if line]


def read_json(path: Path) -> Any:
    """Return the content of a JSON file."""
    return json.loads(read_text(path))


def parse_number(value: object) -> float:
    """Convert a number, or its text with a decimal point or comma. Raises `ValueError` past `MAX_COORDINATE`."""
    number = float(str(value).replace(",", "."))
    if not math.isfinite(number) or abs(number) > MAX_COORDINATE:
        raise ValueError(f"{str(value)[:30]} is not a finite number of magnitude at most {MAX_COORDINATE:g}")
    return number


def parse_flag(value: object) -> bool:
    """Return whether `value` spells true."""
    return str(value).strip().lower() in ("1", "1.0", "true", "yes")
