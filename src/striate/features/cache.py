"""The persistent feature cache: rows on disk, keyed by image content, under a size limit.

Each namespace has a directory of shards. A shard is written once under a unique name and never modified, so concurrent
processes need no locks. It holds a row count, an index of keys and checksums, and rows of equal length. A row that is
missing, evicted or damaged is a cache miss.
"""

import os
import threading
import time
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import xxhash
from numpy.typing import DTypeLike

from striate.environment import get_cache_directory, get_cache_limit_bytes
from striate.features.cache_layout import get_feature_directory
from striate.io.files import PARTIAL_SUFFIX, replace_atomically
from striate.logging import log_info

ROWS_PER_SHARD = 512
SHARD_SUFFIX = ".rows"
ROW_COUNT_BYTES = 4
INDEX_DTYPE = np.dtype([("key", "V16"), ("checksum", "<u8")])
# A partial file of this age belongs to a process that was killed.
MAX_PARTIAL_AGE_SECONDS = 3600


class _RowLocation(NamedTuple):
    shard_path: Path
    offset: int
    length: int
    checksum: int


class FeatureCache:
    """A thread-safe map from 16-byte content hashes to rows of bytes. As a context manager, it flushes on exit.

    `get` sees the rows that were on disk when the cache was opened. A cache that cannot be written costs only time.

    Args:
        namespace: Its `repr` identifies everything besides the image that determines a row: the decoder, the
            preprocessing, the weights, the backend and the precision.
    """

    def __init__(self, namespace: object) -> None:
        self._directory = get_feature_directory(namespace)
        self._limit_bytes = get_cache_limit_bytes()
        self._used_bytes = sum(status.st_size for _, status in self._iterate_all_shards())
        self._locations: dict[bytes, _RowLocation] = {}
        self._pinned_shards: set[Path] = set()
        self._pending_rows: dict[bytes, bytes] = {}
        self._is_writable = True
        self._lock = threading.Lock()
        for shard_path in self._directory.glob(f"*{SHARD_SUFFIX}"):
            with suppress(OSError, ValueError, ZeroDivisionError):
                self._locations.update(_read_shard_index(shard_path))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        with self._lock:
            self._flush()

    def get(self, key: bytes) -> bytes | None:
        """Return the row for `key`, or None. A shard that fails its checksum is deleted."""
        location = self._locations.get(key)
        if location is None:
            return None
        try:
            with location.shard_path.open("rb", buffering=0) as file:
                file.seek(location.offset)
                row = file.read(location.length)
            if _compute_checksum(key, row) != location.checksum:
                location.shard_path.unlink()
                return None
        except OSError:
            return None
        if location.shard_path not in self._pinned_shards:
            self._pinned_shards.add(location.shard_path)
            with suppress(OSError):
                os.utime(location.shard_path)  # Eviction is by modification time.
        return row

    def put(self, key: bytes, row: bytes) -> None:
        """Queue a row. It is written when `ROWS_PER_SHARD` are queued, or on exit."""
        with self._lock:
            self._pending_rows[key] = row
            if len(self._pending_rows) >= ROWS_PER_SHARD:
                self._flush()

    def get_or_compute(self, key: bytes, compute: Callable[[], np.ndarray], dtype: DTypeLike) -> np.ndarray:
        """Return the cached array for `key`, or compute and store it. It is flat, read-only and of type `dtype`."""
        row = self.get(key)
        if row is None:
            row = np.asarray(compute(), dtype).tobytes()
            self.put(key, row)
        return np.frombuffer(row, dtype)

    def _flush(self) -> None:
        rows_by_length: dict[int, dict[bytes, bytes]] = defaultdict(dict)
        for key, row in self._pending_rows.items():
            rows_by_length[len(row)][key] = row
        self._pending_rows = {}
        for rows in rows_by_length.values():
            if self._is_writable:
                self._write_shard(_encode_shard(rows))

    def _write_shard(self, content: bytes) -> None:
        shard_path = self._directory / f"{uuid.uuid4().hex}{SHARD_SUFFIX}"
        try:
            if self._used_bytes + len(content) > self._limit_bytes:
                self._evict_shards(self._limit_bytes - len(content))
            if self._used_bytes + len(content) <= self._limit_bytes:
                # The checksums detect a torn write, so there is no need to wait for fsync.
                with replace_atomically(shard_path) as temporary_path:
                    temporary_path.write_bytes(content)
                self._pinned_shards.add(shard_path)
                self._used_bytes += len(content)
        except OSError as error:
            self._is_writable = False
            log_info(
                f"Features are not being cached: {get_cache_directory()}: {error.strerror}. "
                "Set STRIATE_CACHE to a writable directory."
            )

    def _evict_shards(self, target_bytes: int) -> None:
        """Delete the least recently used shards of any namespace, except those that this instance read or wrote."""
        shards = sorted(self._iterate_all_shards(), key=lambda shard: shard[1].st_mtime)
        self._used_bytes = sum(status.st_size for _, status in shards)
        for shard_path, status in shards:
            if self._used_bytes > target_bytes and shard_path not in self._pinned_shards:
                shard_path.unlink(missing_ok=True)
                self._used_bytes -= status.st_size

    def _iterate_all_shards(self) -> Iterator[tuple[Path, os.stat_result]]:
        """Yield the shards of every namespace, and delete abandoned partial files on the way."""
        for path in self._directory.parent.glob("*/*"):
            with suppress(OSError):
                status = path.stat()
                if path.suffix == SHARD_SUFFIX:
                    yield path, status
                elif path.suffix == PARTIAL_SUFFIX and time.time() - status.st_mtime > MAX_PARTIAL_AGE_SECONDS:
                    path.unlink()


def _compute_checksum(key: bytes, row: bytes) -> int:
    return xxhash.xxh3_64_intdigest(key + row)


def _encode_shard(rows: Mapping[bytes, bytes]) -> bytes:
    index = np.array([(key, _compute_checksum(key, row)) for key, row in rows.items()], INDEX_DTYPE)
    return b"".join([len(rows).to_bytes(ROW_COUNT_BYTES, "little"), index.tobytes(), *rows.values()])


def _read_shard_index(shard_path: Path) -> dict[bytes, _RowLocation]:
    file_size = shard_path.stat().st_size
    with shard_path.open("rb") as file:
        row_count = int.from_bytes(file.read(ROW_COUNT_BYTES), "little")
        # A damaged count must not cause a huge allocation.
        index = np.frombuffer(file.read(min(row_count * INDEX_DTYPE.itemsize, file_size)), INDEX_DTYPE)
        rows_offset = file.tell()
    row_length = (file_size - rows_offset) // row_count
    entries = zip(index["key"].tolist(), index["checksum"].tolist(), strict=True)
    return {
        key: _RowLocation(shard_path, rows_offset + row_index * row_length, row_length, checksum)
        for row_index, (key, checksum) in enumerate(entries)
    }
