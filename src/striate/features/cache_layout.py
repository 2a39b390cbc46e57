"""The subdirectories of the cache that hold recomputable data, with their size and their removal.

    features/<hash>/     shards of a `FeatureCache`
    backbones/<hash>/    a compiled backbone, or the model directory of a published network
    unpacked/<hash>/     the content of a zip archive or of Parquet files

Everything else is left alone, including `datasets/` and `provenance/`. `STRIATE_CACHE` may also name a directory that
other programs use.
"""

import re
import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import xxhash

from striate.data.containers.cache import UNPACKED_DIRECTORY
from striate.environment import get_cache_directory, get_cache_limit_bytes
from striate.serialization import json_field

FEATURES_DIRECTORY = "features"
BACKBONES_DIRECTORY = "backbones"
# Increment when compilation would produce a different graph from the same weights.
COMPILER_VERSION = 2

# In the legacy layout this directory also holds data sets and provenance records, so a backbone is recognized by file.
_LEGACY_DIRECTORY = "trunks"
_LEGACY_BACKBONE_FILES = ("trunk.json", "graph.onnx", "model.json")


@dataclass(frozen=True)
class CacheUsage:
    """The location and size of the cache. `limit_bytes` applies to features only."""

    directory: Path = json_field("folder")
    limit_bytes: int = json_field("cap_bytes")
    feature_bytes: int = json_field("features_bytes")
    backbone_bytes: int = json_field("trunks_bytes")
    unpacked_bytes: int = json_field("unpacked_bytes")


def get_feature_directory(namespace: object) -> Path:
    """Return the directory for the features that `repr(namespace)` identifies. It may not exist yet."""
    return get_cache_directory() / FEATURES_DIRECTORY / _hash_key(namespace)


def get_backbone_directory(*key: object) -> Path:
    """Return the directory for the compiled network that `repr(key)` identifies. It may not exist yet."""
    return get_cache_directory() / BACKBONES_DIRECTORY / _hash_key((COMPILER_VERSION, *key))


def get_cache_usage() -> CacheUsage:
    """Measure what `clear_cache` would delete."""
    return CacheUsage(
        directory=get_cache_directory(),
        limit_bytes=get_cache_limit_bytes(),
        feature_bytes=sum(map(_measure_directory, _list_entries(FEATURES_DIRECTORY))),
        backbone_bytes=sum(map(_measure_directory, _list_backbone_entries())),
        unpacked_bytes=sum(map(_measure_directory, _list_entries(UNPACKED_DIRECTORY))),
    )


def clear_cache() -> None:
    """Delete cached features, compiled backbones and unpacked data sets."""
    for directory in _list_entries(FEATURES_DIRECTORY) + _list_backbone_entries() + _list_entries(UNPACKED_DIRECTORY):
        shutil.rmtree(directory, ignore_errors=True)


def _hash_key(key: object) -> str:
    return xxhash.xxh3_64_hexdigest(repr(key).encode())


def _list_entries(subdirectory: str) -> list[Path]:
    paths = (get_cache_directory() / subdirectory).glob("*")
    return [path for path in paths if re.fullmatch(r"[0-9a-f]{16}", path.name)]


def _list_backbone_entries() -> list[Path]:
    legacy_entries = [
        directory
        for directory in _list_entries(_LEGACY_DIRECTORY)
        if any((directory / name).is_file() for name in _LEGACY_BACKBONE_FILES)
    ]
    return _list_entries(BACKBONES_DIRECTORY) + legacy_entries


def _measure_directory(directory: Path) -> int:
    byte_count = 0
    for path in directory.rglob("*"):
        with suppress(OSError):  # Another process may evict the file.
            byte_count += path.stat().st_size
    return byte_count
