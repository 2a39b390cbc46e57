"""Atomic file writes and safe file names."""

import io
import os
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from PIL import Image

PARTIAL_SUFFIX = ".partial"
JPEG_QUALITY = 88
# File systems limit a name to 255 bytes. This leaves room for a counter and a suffix.
MAX_FILENAME_BYTES = 200
MAX_SEQUENTIAL_COUNTER = 9


@contextmanager
def replace_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` if the block succeeds. Missing parent directories are created."""
    with _use_temporary_path(path) as temporary_path:
        yield temporary_path
        temporary_path.replace(path)


def write_atomic(path: Path, content: bytes) -> None:
    """Write `content` to disk so that `path` holds either its previous content or all of the new one."""
    with replace_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def write_unique(path: Path, content: bytes) -> Path:
    """Write to `path`, or to `<stem>-2`, `<stem>-3` and so on if it exists, and return the path that was written."""
    candidate_paths = _generate_candidate_paths(path)
    with _use_temporary_path(path) as temporary_path:
        # The content is complete before a name is claimed, so a full disk or a kill leaves no truncated file.
        temporary_path.write_bytes(content)
        while True:
            candidate_path = next(candidate_paths)
            with suppress(FileExistsError):
                candidate_path.touch(exist_ok=False)
                return temporary_path.replace(candidate_path)


def write_image(path: Path, image: Image.Image) -> Path:
    """Write `image` with `write_unique`: as PNG if the suffix is `.png`, and as JPEG otherwise."""
    buffer = io.BytesIO()
    if path.suffix.lower() == ".png":
        image.save(buffer, "PNG")
    else:
        image.save(buffer, "JPEG", quality=JPEG_QUALITY)
    return write_unique(path, buffer.getvalue())


def sanitize_filename(text: str, max_length: int = 60) -> str:
    """Return one path component that is valid on Windows too and cannot refer to another directory.

    Different texts may give the same name.
    """
    truncated = text[:max_length].encode(errors="replace")[:MAX_FILENAME_BYTES].decode(errors="ignore")
    name = re.sub(r'[\x00-\x1f<>:"/\\|?*]', "_", truncated).strip(" .") or "_"
    is_reserved = re.fullmatch(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?", name, re.IGNORECASE)
    return f"_{name}" if is_reserved else name


def _generate_candidate_paths(path: Path) -> Iterator[Path]:
    yield path
    for counter in range(2, MAX_SEQUENTIAL_COUNTER + 1):
        yield path.with_stem(f"{path.stem}-{counter}")
    # Random suffixes keep the cost of a write constant when many files share one name.
    while True:
        yield path.with_stem(f"{path.stem}-{uuid.uuid4().hex[:8]}")


@contextmanager
def _use_temporary_path(path: Path) -> Iterator[Path]:
    """Yield a hidden sibling of `path` and delete it afterward. An `OSError` names `path`, which the user knows."""
    temporary_path = path.with_name(f".{uuid.uuid4().hex}{PARTIAL_SUFFIX}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield temporary_path
    except OSError as error:
        if error.errno and not isinstance(error, BrokenPipeError) and error.filename in (None, str(temporary_path)):
            error.filename = str(path)
        raise
    finally:
        with suppress(OSError):
            temporary_path.unlink()
