"""A sorted table from bucket digests to small values, each of which can be read only with its bucket's digest."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from striate.data.audit.buckets import compute_bucket_digests, compute_probe_digests

POINTS_PER_CHUNK = 256
KEY_DTYPE = np.dtype("<u8")


@dataclass(frozen=True, eq=False)
class BucketIndex:
    """Finds the values stored for the points near a query point.

    Attributes:
        keys: The first bytes of each bucket's digest, as sorted uint64. Sorting hides which rows share an image.
        encrypted_values: uint8 of shape (keys, value size): each value XOR the digest's next bytes, up to 24 of them.
    """

    keys: np.ndarray
    encrypted_values: np.ndarray

    @classmethod
    def from_points(cls, points: np.ndarray, isolation: np.ndarray, values: np.ndarray) -> Self:
        """Store each element of the structured array `values` in the buckets from `compute_bucket_digests`."""
        value_bytes = values.view(np.uint8).reshape(-1, values.itemsize)
        key_chunks = [np.empty(0, KEY_DTYPE)]
        value_chunks = [value_bytes[:0]]
        for chunk in _iterate_chunks(len(points)):
            point_indices, digests = compute_bucket_digests(points[chunk], isolation[chunk])
            key_chunks.append(truncate_digests(digests))
            value_chunks.append(_apply_cipher(value_bytes[chunk][point_indices], digests))
        return cls._from_chunks(key_chunks, value_chunks)

    def merge(self, other: BucketIndex) -> Self:
        """Return an index with the rows of both."""
        return self._from_chunks([self.keys, other.keys], [self.encrypted_values, other.encrypted_values])

    def query(self, points: np.ndarray, value_dtype: np.dtype) -> tuple[np.ndarray, np.ndarray]:
        """Return a point index and a decrypted value for each distinct value in the buckets near each point."""
        hit_dtype = np.dtype([("point_index", np.intp), ("value", np.uint8, value_dtype.itemsize)])
        hit_chunks = [np.empty(0, hit_dtype)]
        for chunk in _iterate_chunks(len(points) if len(self.keys) else 0):
            point_indices, digests = compute_probe_digests(points[chunk])
            probe_indices, rows = self._find_rows(truncate_digests(digests))
            hits = np.empty(len(rows), hit_dtype)
            hits["point_index"] = chunk.start + point_indices[probe_indices]
            hits["value"] = _apply_cipher(self.encrypted_values[rows], digests[probe_indices])
            # A copy usually hits its original in several tables.
            hit_chunks.append(np.unique(hits.view(f"V{hit_dtype.itemsize}")).view(hit_dtype))
        hits = np.concatenate(hit_chunks)
        return hits["point_index"], np.frombuffer(hits["value"].tobytes(), value_dtype)

    def _find_rows(self, query_keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the indices into `query_keys` and into `keys` of every equal pair."""
        order = np.argsort(query_keys)  # Sorted queries make the binary search cache-friendly.
        starts = np.searchsorted(self.keys, query_keys[order])
        is_present = self.keys.take(starts, mode="clip") == query_keys[order]
        query_indices = order[is_present]
        starts = starts[is_present]
        counts = np.searchsorted(self.keys, query_keys[query_indices], side="right") - starts
        offsets = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
        return np.repeat(query_indices, counts), np.repeat(starts, counts) + offsets

    @classmethod
    def _from_chunks(cls, key_chunks: list[np.ndarray], value_chunks: list[np.ndarray]) -> Self:
        keys = np.concatenate(key_chunks)
        order = np.argsort(keys, kind="stable")
        return cls(keys[order], np.concatenate(value_chunks)[order])


def truncate_digests(digests: np.ndarray) -> np.ndarray:
    """Return the first 8 bytes of each digest from `hash_rows`, as uint64."""
    return digests.view(KEY_DTYPE)[:, 0].copy()


def _apply_cipher(values: np.ndarray, digests: np.ndarray) -> np.ndarray:
    """Encrypt or decrypt rows of bytes with the part of their digests that is not stored."""
    return values ^ digests[:, KEY_DTYPE.itemsize : KEY_DTYPE.itemsize + values.shape[1]]


def _iterate_chunks(point_count: int) -> Iterator[slice]:
    return (slice(start, start + POINTS_PER_CHUNK) for start in range(0, point_count, POINTS_PER_CHUNK))
