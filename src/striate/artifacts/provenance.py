"""Where a model's training data lies on this machine. The record is in the cache, since a model holds no such path."""

import contextlib
import os
from collections.abc import Callable
from pathlib import Path

import xxhash

from striate.artifacts.artifact import Artifact
from striate.data.dataset import Dataset
from striate.environment import get_cache_directory
from striate.errors import StriateError
from striate.io.files import write_atomic

PROVENANCE_DIRECTORY = "provenance"


def record_data_directory(artifact: Artifact, data_directory: Path) -> None:
    """Remember the directory that a saved model was trained from. A cache that cannot be written is not an error."""
    with contextlib.suppress(OSError):
        write_atomic(_get_record_path(artifact), os.fsencode(data_directory.resolve()))


def find_data_directory(artifact: Artifact) -> Path | None:
    """Return the directory that the model was trained from, if that was on this machine. The model may have moved."""
    try:
        return Path(os.fsdecode(_get_record_path(artifact).read_bytes()))
    except OSError:
        return None


def find_training_dataset(artifact: Artifact, read_dataset: Callable[[Path], Dataset]) -> Dataset | None:
    """Return the data set that the model was trained from, if it can still be read on this machine."""
    data_directory = find_data_directory(artifact)
    if data_directory:
        with contextlib.suppress(StriateError):
            return read_dataset(data_directory)
    return None


def _get_record_path(artifact: Artifact) -> Path:
    # The manifest of an export lists no checksums, so its content identifies it.
    identity = (
        artifact.read_graph() if artifact.is_export else repr(sorted(artifact.manifest.checksums.items())).encode()
    )
    return get_cache_directory() / PROVENANCE_DIRECTORY / xxhash.xxh3_128_hexdigest(identity)
