"""The directories in the cache that hold unpacked data sets.

unpacked/<hash of the source's path>/<hash of its version>/
"""

import os
import re
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

import xxhash

from striate.environment import get_cache_directory
from striate.errors import DatasetError

UNPACKED_DIRECTORY = "unpacked"
MAX_UNPACKED_BYTES = 50 * 10**9
# Beyond `MIN_SUSPICIOUS_BYTES`, a higher ratio of unpacked to packed size is taken for a decompression bomb.
MAX_COMPRESSION_RATIO = 100
MIN_SUSPICIOUS_BYTES = 10**9


def unpack_once(source: Path, version: object, unpack: Callable[[Path], None]) -> Path:
    """Return the directory that holds the content of `source`, calling `unpack` if it does not exist yet.

    The directory appears only when it is complete, and replaces those of other versions of `source`.

    Args:
        source: The archive or directory that is unpacked.
        version: A value whose `repr` changes whenever the content of `source` does.
        unpack: Writes the content into the empty directory that it receives.
    """
    source_directory = get_cache_directory() / UNPACKED_DIRECTORY / _hash_value(source.resolve())
    directory = source_directory / _hash_value(version)
    if directory.is_dir():
        return directory
    source_directory.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=source_directory, ignore_cleanup_errors=True) as temporary_directory:
        partial_directory = Path(temporary_directory) / "content"
        partial_directory.mkdir()
        unpack(partial_directory)
        try:
            partial_directory.rename(directory)
        except OSError:
            # Another process may have finished first.
            if not directory.is_dir():
                raise
    for path in source_directory.iterdir():
        if path != directory and re.fullmatch(r"[0-9a-f]{16}", path.name):
            shutil.rmtree(path, ignore_errors=True)
    return directory


def validate_unpacked_size(source: Path, packed_bytes: int, unpacked_bytes: int) -> None:
    """Raise `DatasetError` if `unpacked_bytes` is past the limit on size or on the compression ratio."""
    if unpacked_bytes > MAX_UNPACKED_BYTES:
        raise DatasetError(f"{source} unpacks past the limit of {MAX_UNPACKED_BYTES // 10**9} GB. Unpack it yourself.")
    if unpacked_bytes > max(MIN_SUSPICIOUS_BYTES, MAX_COMPRESSION_RATIO * packed_bytes):
        raise DatasetError(f"{source} unpacks past the limit of {MAX_COMPRESSION_RATIO} times its size.")


def validate_free_space(source: Path, directory: Path, unpacked_bytes: int) -> None:
    """Raise `DatasetError` if the disk of `directory` has less than `unpacked_bytes` free."""
    free_bytes = shutil.disk_usage(directory).free
    if unpacked_bytes > free_bytes:
        raise DatasetError(
            f"{source} unpacks to {unpacked_bytes / 1e6:,.0f} MB, but the cache {get_cache_directory()} has "
            f"{free_bytes / 1e6:,.0f} MB free. Set STRIATE_CACHE to a directory on a larger disk."
        )


def _hash_value(value: object) -> str:
    return xxhash.xxh3_64_hexdigest(os.fsencode(repr(value)))
