"""Expanding files, directories, globs, path lists and in-memory batches into a stream of images."""

import glob
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from striate.data.listing import is_image_file, natural_sort_key, walk_directory
from striate.io.image import ImageSource
from striate.io.sources import iterate_images
from striate.logging import log_info

STDIN_ARGUMENT = "-"


def expand_images(images: object) -> Iterator[ImageSource]:
    """Yield every image in anything that `Model.predict` accepts, lazily and in order."""
    for source in iterate_images(images):
        if isinstance(source, Path):
            yield from _expand_path(source)
        else:
            yield source


def expand_arguments(arguments: Iterable[str]) -> Iterator[ImageSource]:
    """Yield the image files that command-line arguments name. `-` reads one path per line from stdin."""
    for argument in arguments:
        paths = _read_stdin_paths() if argument == STDIN_ARGUMENT else [Path(argument)]
        yield from expand_images(paths)


def _read_stdin_paths() -> Iterator[Path]:
    for line in sys.stdin:
        name = line.strip("\r\n\ufeff")
        if name:
            yield Path(name if Path(name).exists() else name.strip().strip('"'))


def _expand_path(path: Path) -> Iterator[Path]:
    """Yield the images in a directory or a glob. A path that matches nothing is yielded, to get its error row."""
    if path.is_dir():
        yield from _list_images(path)
        return
    matches = [] if path.exists() else glob.glob(str(path), recursive=True)  # noqa: PTH207
    if not matches:
        yield path
    is_recursive = "**" in str(path)
    for match in map(Path, sorted(matches, key=natural_sort_key)):
        if match.is_dir():
            # A recursive glob matches the directory's files too.
            yield from () if is_recursive else _list_images(match)
        elif is_image_file(match.parent, match.name):
            yield match


def _list_images(directory: Path) -> Iterator[Path]:
    skipped_directories: list[str] = []
    for name in walk_directory(directory, skipped_directories):
        if is_image_file(directory, name):
            yield directory / name
    for name in skipped_directories:
        log_info(f"Skipped {directory / name}: it cannot be opened, or links to a directory that is already read.")
