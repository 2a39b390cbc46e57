"""Hugging Face's Parquet shards of embedded images, unpacked into the `imagefolder` layout.

<split>/images/<index>.<suffix>    <split>/masks/<index>.<suffix>    <split>/metadata.jsonl
"""

import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from striate.data.containers.cache import unpack_once, validate_free_space, validate_unpacked_size
from striate.data.dataset import Split
from striate.data.listing import get_parent, get_stem
from striate.data.names import parse_split_name
from striate.data.parsing.pairing import get_path_split
from striate.data.text import PARSE_ERRORS, describe_parse_error
from striate.errors import DatasetError, MissingDependencyError
from striate.serialization import JsonObject

MAX_ROW_COUNT = 1_000_000
MAX_ROW_GROUP_BYTES = 2**31
_BATCH_ROW_COUNT = 16
_IMAGE_COLUMNS = ("image", "img", "pixel_values")
_MASK_COLUMN = re.compile(r".*(mask|annotation|label|seg).*", re.IGNORECASE)
_JPEG_MAGIC = b"\xff\xd8\xff"


def assign_shard_splits(files: Sequence[str]) -> dict[str, Split]:
    """Return the split in each shard's name or directory. If any shard has one, the shards without are left out."""
    splits = {}
    for file in files:
        name_splits = map(parse_split_name, re.split(r"[_\-. ]", get_stem(file)))
        split = next(filter(None, name_splits), None) or get_path_split(file)
        if split:
            splits[file] = split
    return splits or dict.fromkeys(files, "train")


def unpack_parquet(root: Path, splits: Mapping[str, Split]) -> Path:
    """Return a directory in the cache that holds the images and the other columns of the shards.

    Args:
        root: The directory of the shards.
        splits: The split of each shard, by its path relative to `root`.

    Raises:
        MissingDependencyError: If PyArrow is not installed.
        DatasetError: If a shard is damaged or has no images, or the shards are past a limit.
    """
    directories_by_split: dict[Split, str] = {}
    for file, split in splits.items():
        directory = directories_by_split.setdefault(split, get_parent(file))
        if directory != get_parent(file):
            raise DatasetError(
                f"{root} has Parquet files for {split} in both {directory}/ and {get_parent(file)}/. "
                "Give one of these directories as the data."
            )
    statuses = {file: (root / file).stat() for file in splits}
    version = [(file, status.st_size, status.st_mtime_ns, status.st_ctime_ns) for file, status in statuses.items()]
    source = root if len(splits) > 1 else root / next(iter(splits))
    return unpack_once(source, version, partial(_convert_shards, root, splits))


def _convert_shards(root: Path, splits: Mapping[str, Split], directory: Path) -> None:
    try:
        import pyarrow
        import pyarrow.parquet
    except ImportError as error:
        raise MissingDependencyError("Reading Parquet requires PyArrow: pip install 'striate[parquet]'") from error

    packed_bytes = sum((root / file).stat().st_size for file in splits)
    written_bytes = 0
    row_counts: Counter[Split] = Counter()
    file = ""
    try:
        footers = []
        for file in splits:
            footers.append(pyarrow.parquet.read_metadata(root / file))
        _validate_footers(root, footers, packed_bytes, directory)
        for file, split in splits.items():
            with pyarrow.parquet.ParquetFile(root / file) as shard:
                for embedded_files, fields in _iterate_rows(shard):
                    written_bytes += _write_row(directory / split, row_counts[split], embedded_files, fields)
                    row_counts[split] += 1
                    # A footer does not count the repetitions of a dictionary-encoded value.
                    validate_unpacked_size(root, packed_bytes, written_bytes)
    except DatasetError:
        raise
    except (pyarrow.ArrowException, *PARSE_ERRORS) as error:
        raise DatasetError(f"{root / file} cannot be read as Parquet: {describe_parse_error(error)}.") from error


def _validate_footers(root: Path, footers: Sequence[Any], packed_bytes: int, directory: Path) -> None:
    row_groups = [footer.row_group(index) for footer in footers for index in range(footer.num_row_groups)]
    row_count = sum(row_group.num_rows for row_group in row_groups)
    if row_count > MAX_ROW_COUNT:
        raise DatasetError(f"{root} has {row_count:,} Parquet rows, past the limit of {MAX_ROW_COUNT:,}.")
    sizes = [row_group.total_byte_size for row_group in row_groups]
    if max(sizes, default=0) > MAX_ROW_GROUP_BYTES:
        raise DatasetError(f"{root} has a Parquet row group past the limit of {MAX_ROW_GROUP_BYTES >> 30} GB.")
    validate_unpacked_size(root, packed_bytes, sum(sizes))
    validate_free_space(root, directory, sum(sizes))


def _iterate_rows(shard: Any) -> Iterator[tuple[JsonObject, JsonObject]]:
    """Yield each row's embedded files under the keys `images` and `masks`, and its other fields with named classes."""
    schema = shard.schema_arrow
    features = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features", {})
    file_columns = [field.name for field in schema if re.match(r"(struct<.*bytes: )?(large_)?binary", str(field.type))]
    named_columns = [name for name in file_columns if name.lower() in _IMAGE_COLUMNS]
    image_columns = named_columns or [name for name in file_columns if not _MASK_COLUMN.fullmatch(name)]
    mask_columns = [name for name in file_columns if name not in image_columns and _MASK_COLUMN.fullmatch(name)]
    if len(image_columns) != 1 or len(mask_columns) > 1:
        raise ValueError(f"it needs one column of embedded images and at most one of masks, but has {schema.names}")
    directories = dict(zip((*image_columns, *mask_columns), ("images", "masks")))
    # In a list, a name such as `tench, Tinca tinca` stays one class.
    delimited_columns = [name for name in schema.names if _has_delimiters(features.get(name))]
    for batch in shard.iter_batches(_BATCH_ROW_COUNT, use_threads=False):
        for row in batch.to_pylist():
            fields = {name: _name_classes(row[name], features.get(name)) for name in row if name not in file_columns}
            fields |= {name: [fields[name]] for name in delimited_columns if fields[name] is not None}
            yield {directory: row[name] for name, directory in directories.items()}, fields


def _has_delimiters(feature: Any) -> bool:
    return isinstance(feature, dict) and any(re.search(r"[,;| ]", name) for name in feature.get("names", ()))


def _name_classes(value: Any, feature: Any) -> Any:
    """Replace the ids of each `ClassLabel` feature with names, at any depth. The id -1 means unlabeled."""
    if isinstance(feature, list) and feature:
        return _name_classes(value, feature[0])
    if not isinstance(feature, dict):
        return value
    if "_type" in feature and "feature" in feature:
        return _name_classes(value, feature["feature"])
    if isinstance(value, list):
        return [_name_classes(element, feature) for element in value]
    if isinstance(value, dict):
        return {name: _name_classes(field, feature.get(name)) for name, field in value.items()}
    if feature.get("_type") == "ClassLabel" and isinstance(value, int):
        return feature["names"][value] if 0 <= value < len(feature["names"]) else None
    return value


def _write_row(directory: Path, index: int, embedded_files: JsonObject, fields: JsonObject) -> int:
    """Write a row's files and append its fields to metadata.jsonl. Returns the number of bytes written."""
    byte_count = 0
    file_names = {}
    for subdirectory, cell in embedded_files.items():
        content = (cell["bytes"] if isinstance(cell, dict) else cell) or b""
        # Images are decoded by content. The suffix only tells the mask reader whether a file is lossy.
        file_names[subdirectory] = f"{subdirectory}/{index}{'.jpg' if content.startswith(_JPEG_MAGIC) else '.png'}"
        (directory / subdirectory).mkdir(parents=True, exist_ok=True)
        byte_count += (directory / file_names[subdirectory]).write_bytes(content)
    if fields:
        with (directory / "metadata.jsonl").open("a", encoding="utf-8") as file:
            byte_count += file.write(json.dumps(fields | {"file_name": file_names["images"]}, default=str) + "\n")
    return byte_count
