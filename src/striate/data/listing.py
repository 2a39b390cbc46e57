"""One traversal of a data directory: its images, its other files, and the subdirectories that were skipped."""

import os
import re
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from striate.data.dataset import Problem, make_problems
from striate.errors import ImageError
from striate.io.decode import TIFF_MAGIC, open_image
from striate.io.sources import IMAGE_SUFFIXES

JPEG_SUFFIXES = (".jpg", ".jpeg")
YAML_SUFFIXES = (".yaml", ".yml")
NON_IMAGE_SUFFIXES = frozenset(
    {*YAML_SUFFIXES, ".txt", ".csv", ".tsv", ".xlsx", ".json", ".jsonl", ".xml", ".names"}
    | {".md", ".html", ".py", ".ipynb"}
)
SYSTEM_FILE_NAMES = ("__macosx", "__pycache__", "@eadir", "$recycle.bin", "thumbs.db", "desktop.ini")
_DOCUMENTATION_NAME = re.compile(r"(readme|licen[cs]e|copying|citation)s?")
_DATA_SUFFIXES = (".csv", ".tsv", ".xlsx", ".json", ".jsonl", ".xml")
_HEADER_BYTES = 2**17


@dataclass(frozen=True)
class Listing:
    """The files under `root`, as relative paths with forward slashes, in natural order.

    Attributes:
        root: The data directory.
        images: The image files.
        other_files: The remaining files, except documentation such as a README or a LICENSE.
        problems: The subdirectories that were skipped.
    """

    root: Path
    images: list[str]
    other_files: list[str]
    problems: tuple[Problem, ...] = ()

    @cached_property
    def image_stems(self) -> frozenset[str]:
        """The lowercase stems of the images."""
        return frozenset(get_stem(path).lower() for path in self.images)

    def get_relative_path(self, path: Path) -> str:
        """Return the string that `root /` turns back into `path`. It is absolute for another Windows drive."""
        is_same_drive = path.absolute().drive.lower() == self.root.absolute().drive.lower()
        return Path(os.path.relpath(path, self.root) if is_same_drive else path.absolute()).as_posix()


# These three take the place of `PurePosixPath`, which is too slow to construct for each of a million paths.
def get_suffix(path: str) -> str:
    """Return the lowercase suffix of a slash-separated path, with its dot, or an empty string."""
    name = path.rpartition("/")[2]
    return name[name.rindex(".") :].lower() if "." in name else ""


def get_stem(path: str) -> str:
    """Return the last component of a slash-separated path, without its suffix."""
    name = path.rpartition("/")[2]
    return name.rpartition(".")[0] or name


def get_parent(path: str) -> str:
    """Return the directory of a slash-separated path, or an empty string at the top level."""
    return path.rpartition("/")[0]


def natural_sort_key(name: str) -> tuple[list[tuple[int, str]], str]:
    """Return a case-insensitive key that sorts `2` before `10`, and keeps `007` distinct from `7`."""
    key = []
    for index, piece in enumerate(re.split(r"([0-9]+)", name.casefold())):
        if index % 2:
            # Comparing by length, then by digits, avoids the interpreter's limit on converting long integers.
            digits = piece.lstrip("0")
            key.append((len(digits), digits))
        else:
            key.append((0, piece))
    return key, name


def list_directory(root: Path) -> Listing:
    """Walk `root` once and separate its images from its other files."""
    images = []
    other_files = []
    skipped_directories: list[str] = []
    for path in walk_directory(root, skipped_directories):
        if is_image_file(root, path):
            images.append(path)
        else:
            other_files.append(path)
    image_stems = {get_stem(path).lower() for path in images} if other_files else set()
    other_files = [path for path in other_files if not _is_documentation(path, image_stems)]
    message = "directories that cannot be opened, or links to directories that are already read"
    return Listing(root, images, other_files, make_problems("skipped_folder", skipped_directories, message))


def _is_documentation(path: str, image_stems: set[str]) -> bool:
    """Recognize LICENSE and README.dataset.txt, but not license_plates.csv or the labels of license_plate_1.jpg."""
    stem = get_stem(path).lower()
    if get_suffix(path) in _DATA_SUFFIXES:
        return bool(_DOCUMENTATION_NAME.fullmatch(stem))
    return bool(_DOCUMENTATION_NAME.match(stem)) and stem not in image_stems


def is_image_file(root: Path, path: str) -> bool:
    """Return whether `root / path` is an image: by its suffix if that is a known one, else by its first bytes."""
    suffix = get_suffix(path)
    if suffix in IMAGE_SUFFIXES or suffix in NON_IMAGE_SUFFIXES:
        return suffix in IMAGE_SUFFIXES
    try:
        if not (root / path).is_file():
            return False
        with (root / path).open("rb") as file:
            header = file.read(_HEADER_BYTES)
        # Camera raw files are TIFFs whose first image is a thumbnail.
        if header.startswith(TIFF_MAGIC):
            return not suffix
        return header.startswith(b"\xff\xd8\xff") or header[8:12] == b"WEBP" or bool(open_image(header))
    except OSError, ValueError, ImageError:
        return False


def walk_directory(root: Path, skipped_directories: list[str]) -> Iterator[str]:
    """Yield each file under `root` once, as a relative path with forward slashes, in natural order.

    Hidden files, system files and saved models are left out. Linked directories are visited after all real ones, so a
    directory that has both a real path and a link is listed under its real path.

    Args:
        root: The directory to walk.
        skipped_directories: Receives each directory that cannot be opened, was already visited, or contains `root`.
    """
    visited: set[Path] = set()
    pending_prefixes = deque([""])
    root_ancestors = root.resolve().parents

    def visit_directory(prefix: str) -> Iterator[str]:
        real_path = (root / prefix).resolve()
        if real_path in visited or real_path in root_ancestors:
            skipped_directories.append(prefix)
            return
        try:
            with os.scandir(real_path) as entries:
                is_directory = {entry.name: entry.is_dir() for entry in entries}
        except OSError:
            skipped_directories.append(prefix)
            return
        visited.add(real_path)
        if prefix and "model.json" in is_directory and "model.onnx" in is_directory:
            return
        for name in sorted(is_directory, key=natural_sort_key):
            if name.startswith((".", "~$")) or name.lower() in SYSTEM_FILE_NAMES:
                continue
            if not is_directory[name]:
                yield prefix + name
            elif (real_path / name).is_symlink():
                pending_prefixes.append(f"{prefix}{name}/")
            else:
                yield from visit_directory(f"{prefix}{name}/")

    while pending_prefixes:
        yield from visit_directory(pending_prefixes.popleft())
