"""Resolving the `path`, `train`, `val` and `test` of an Ultralytics YAML to images."""

import os
import posixpath
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from striate.data.dataset import SPLITS, Split
from striate.data.file_index import FileIndex
from striate.data.listing import Listing, list_directory, list_subdirectories
from striate.data.names import parse_split_name
from striate.data.parsing.dataset_yaml import DatasetYaml, read_dataset_yaml
from striate.data.parsing.pairing import get_path_split
from striate.data.text import read_lines, report_parse_errors
from striate.errors import DatasetError


def list_yaml_dataset(yaml_path: Path) -> Listing:
    """List the data set that a YAML describes, wherever it lies, with the YAML's splits.

    Raises:
        DatasetError: If the YAML is malformed, or its training images do not exist.
    """
    config = read_dataset_yaml(yaml_path)
    if config is None:
        return list_directory(yaml_path.parent)
    base_directory = _find_base_directory(yaml_path, config, boundary=None)
    entries = _resolve_entries(base_directory, config, boundary=None)
    directories = {base_directory}
    for entry in (entry for split_entries in entries.values() for entry in split_entries):
        image_directories = [entry] if entry.is_dir() else {path.parent for path in _read_list_paths(entry)}
        directories.update(map(_get_label_ancestor, filter(Path.is_dir, image_directories)))
    outer_directories = [directory for directory in directories if directories.isdisjoint(directory.parents)]
    if len(outer_directories) == 1:
        listing = list_directory(outer_directories[0])
    else:
        listing = list_subdirectories(Path(os.path.commonpath(outer_directories)), sorted(outer_directories))
    listing = _declare_splits(listing, [listing.get_relative_path(yaml_path)], [entries])
    if config.split_paths["train"] and listing.declared_splits is None:
        raise DatasetError(
            f"{yaml_path}: train is {config.split_paths['train'][0]!r}, which names no image in {base_directory}. "
            "Correct `path` or `train`."
        )
    return listing


def assign_yaml_splits(listing: Listing, configs: dict[str, DatasetYaml]) -> Listing:
    """Return `listing` with the splits that its YAML files declare. Paths that lead outside it are matched by tail.

    Args:
        listing: The data directory.
        configs: The content of each YAML, by its path relative to `listing.root`.
    """
    boundary = _normalize_path(listing.root)
    entries_by_yaml = [
        _resolve_entries(_find_base_directory(listing.root / file, config, boundary), config, boundary)
        for file, config in configs.items()
    ]
    return _declare_splits(listing, list(configs), entries_by_yaml)


def _declare_splits(listing: Listing, yaml_files: list[str], entries_by_yaml: list[dict[Split, list[Path]]]) -> Listing:
    """Return `listing` with the splits of the entries, or unchanged if they give no training image.

    A split without images is taken from the names of the directories. An image in several splits belongs to the first
    of train, val and test, so that no training image is scored.
    """
    images_by_split: dict[Split, list[str]] = {split: [] for split in SPLITS}
    files = list(yaml_files)
    missing_entries: list[str] = []
    for entries in entries_by_yaml:
        for split, split_entries in entries.items():
            for entry in split_entries:
                images_by_split[split] += _find_images(listing, entry, missing_entries)
                if entry.is_file():
                    files.append(listing.get_relative_path(entry))
    splits: dict[str, Split] = {}
    for split in reversed(SPLITS):
        splits |= dict.fromkeys(images_by_split[split], split)
    for image in listing.images:
        path_split = get_path_split(image)
        if path_split and not images_by_split[path_split]:
            splits.setdefault(image, path_split)
    if "train" not in splits.values():
        return listing
    return replace(
        listing,
        declared_splits=splits,
        split_files=tuple(dict.fromkeys(files)),
        missing_list_entries=tuple(dict.fromkeys(missing_entries)),
    )


def _normalize_path(path: Path) -> Path:
    return Path(os.path.normpath(path.absolute()))


def _parse_path(text: str) -> Path:
    return Path(os.path.expanduser(text.replace("\\", "/")))  # noqa: PTH111


def _exists_within(path: Path, boundary: Path | None) -> bool:
    return (boundary is None or _normalize_path(path).is_relative_to(boundary)) and os.path.exists(path)  # noqa: PTH110


def _find_base_directory(yaml_path: Path, config: DatasetYaml, boundary: Path | None) -> Path:
    """Return the directory that `path` denotes, or that of the YAML if `path` is absent or another machine's."""
    yaml_directory = _normalize_path(yaml_path).parent
    if not config.root_path:
        return yaml_directory
    # Ultralytics resolves a relative `path` against the working directory or its `datasets` directory.
    anchors = (yaml_directory, yaml_directory / "datasets", yaml_directory.parent, Path.cwd(), Path.cwd() / "datasets")
    root_path = _parse_path(config.root_path)
    for candidate in (_normalize_path(anchor / root_path) for anchor in anchors):
        if any(_exists_within(candidate / _parse_path(entry), boundary) for entry in config.split_paths["train"]):
            return candidate
    moved_directory = _resolve_entry(yaml_directory, config.root_path, yaml_directory)
    return moved_directory if moved_directory and moved_directory.parent == yaml_directory else yaml_directory


def _resolve_entries(base_directory: Path, config: DatasetYaml, boundary: Path | None) -> dict[Split, list[Path]]:
    """Raises `DatasetError` if only some of a split's paths exist."""
    entries = {}
    for split, texts in config.split_paths.items():
        paths = [_resolve_entry(base_directory, text, boundary) for text in texts]
        if any(paths) and not all(paths):
            raise DatasetError(f"{base_directory} has no {texts[paths.index(None)]}, which the YAML lists for {split}.")
        entries[split] = [path for path in paths if path]
    return entries


def _resolve_entry(base_directory: Path, text: str, boundary: Path | None) -> Path | None:
    """Return the path as written, else its longest tail inside `base_directory`, as for Roboflow's `../train`."""
    parts = [part for part in re.split(r"[/\\]", text) if part.strip(".")]
    tails = [base_directory.joinpath(*parts[start:]) for start in range(len(parts))]
    if len(parts) > 1 and parts[-1] == "images" and parse_split_name(parts[-2]):
        # `images` alone would stand for every split.
        tails.pop()
    written_path = base_directory / _parse_path(text)
    # A Roboflow export that was unpacked beside another data set must not read that one.
    candidates = [*tails[:1], written_path, *tails[1:]] if text.startswith("../") else [written_path, *tails]
    return next((_normalize_path(path) for path in candidates if _exists_within(path, boundary)), None)


def _get_label_ancestor(directory: Path) -> Path:
    """Return the directory that holds both the images and their labels, which lie in `labels` beside `images`."""
    return next((path.parent for path in (directory, *directory.parents) if path.name == "images"), directory)


def _read_list_lines(list_path: Path) -> list[str]:
    with report_parse_errors(list_path, "a list of images"):
        return read_lines(list_path)


def _read_list_paths(list_path: Path) -> list[Path]:
    return [_normalize_path(list_path.parent / _parse_path(line)) for line in _read_list_lines(list_path)]


def _find_images(listing: Listing, entry: Path, missing_entries: list[str]) -> Iterator[str]:
    """Yield the images under a directory, or those that a list file names. Its other lines go to `missing_entries`."""
    if entry.is_dir():
        prefix = f"{listing.get_relative_path(entry)}/".removeprefix("./")
        yield from (image for image in listing.images if image.startswith(prefix))
        return
    list_directory_path = listing.get_relative_path(entry.parent)
    file_index = None
    for line in _read_list_lines(entry):
        image = posixpath.normpath(posixpath.join(list_directory_path, line))
        if image in listing.image_set:
            yield image
            continue
        file_index = file_index or FileIndex(listing.images)
        paths = file_index.find_paths(line)
        if len(paths) > 1:
            raise DatasetError(f"{entry}: {line!r} could be {paths[0]} or {paths[1]}. Add its directory.")
        if not paths:
            missing_entries.append(f"{listing.get_relative_path(entry)}: {line}")
        yield from paths
