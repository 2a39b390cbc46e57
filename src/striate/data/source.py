"""From the path that the user gave to the directory that is read."""

import os
from dataclasses import dataclass, replace
from pathlib import Path

from striate.data.containers.parquet import assign_shard_splits, unpack_parquet
from striate.data.containers.zip_archive import unpack_zip
from striate.data.dataset import make_problems
from striate.data.listing import YAML_SUFFIXES, Listing, get_stem, get_suffix, list_directory
from striate.data.names import parse_split_name
from striate.data.parsing.yaml_splits import list_yaml_dataset
from striate.data.tables.loading import TABLE_SUFFIXES
from striate.errors import DatasetError, PathNotFoundError

_LABEL_FILE_SUFFIXES = (*TABLE_SUFFIXES, ".json", ".jsonl", ".xml", ".txt")
_PARQUET_SUFFIX = ".parquet"
_MAX_ILLUSTRATION_COUNT = 10


@dataclass(frozen=True)
class DataSource:
    """The files of a data set.

    Attributes:
        listing: The directory to read.
        name: The name of the data set.
        data_file: The annotation file or YAML, if the user gave one.
        container: The path that the user gave, if `listing` is its unpacked copy in the cache.
    """

    listing: Listing
    name: str
    data_file: Path | None = None
    container: Path | None = None


def open_data_source(path: Path) -> DataSource:
    """List the files of a directory, an annotation file's directory, a YAML's data set, an archive or Parquet files.

    Raises:
        PathNotFoundError: If `path` does not exist.
        DatasetError: If `path` is another kind of file, or cannot be unpacked.
    """
    if not path.exists():
        raise PathNotFoundError(f"{path} does not exist.")
    if not path.is_file():
        return _unpack_shards(DataSource(list_directory(path), _get_directory_name(path)), path)
    suffix = path.suffix.lower()
    if suffix == ".zip":
        return _unpack_shards(DataSource(list_directory(unpack_zip(path)), path.stem, container=path), path)
    if suffix == _PARQUET_SUFFIX:
        return _unpack_shards(DataSource(Listing(path.parent, [], [path.name]), path.stem), path)
    if suffix in YAML_SUFFIXES:
        listing = list_yaml_dataset(path)
    elif suffix in _LABEL_FILE_SUFFIXES:
        # COCO keeps its JSON in annotations/, beside the directories of images.
        parent = path.absolute().parent
        listing = list_directory(parent.parent if parent.name == "annotations" else path.parent)
    else:
        raise DatasetError(
            f"{path} is a file. Give a directory, a zip archive (unpack other archives first) or a label file."
        )
    return DataSource(listing, _get_directory_name(listing.root), data_file=path)


def _get_directory_name(directory: Path) -> str:
    return Path(os.path.normpath(directory.absolute())).name or "images"


def _unpack_shards(source: DataSource, container: Path) -> DataSource:
    """Replace a source that consists of Parquet files with their content. Any other source is returned unchanged."""
    listing = source.listing
    shards = [file for file in listing.other_files if get_suffix(file) == _PARQUET_SUFFIX]
    # A repository of shards may hold a few illustrations.
    is_named_as_split = any(parse_split_name(get_stem(file).partition("-")[0]) for file in shards)
    if not shards or len(listing.images) > (_MAX_ILLUSTRATION_COUNT if is_named_as_split else 0):
        return source
    splits = assign_shard_splits(shards)
    unused_shards = [file for file in shards if file not in splits]
    problems = make_problems("not_image", unused_shards, "Parquet files that are not named after a split, not used")
    unpacked_listing = replace(list_directory(unpack_parquet(listing.root, splits)), problems=problems)
    return DataSource(unpacked_listing, source.name, container=container)
