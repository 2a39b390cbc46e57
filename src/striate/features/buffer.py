"""The per-run feature buffer: rows that are computed once and read in every epoch, in bounded memory."""

import math
import os
import shutil
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import IO

import numpy as np
from numpy.typing import DTypeLike

from striate.environment import get_cache_directory, get_cache_limit_bytes

MAX_IN_MEMORY_BYTES = 2**29
EMPTY_KEY = -1


@dataclass(frozen=True)
class RowSpec:
    """The shape and dtype of one array in a slot."""

    shape: tuple[int, ...]
    dtype: DTypeLike

    @property
    def byte_count(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize


def get_buffer_limit_bytes() -> int:
    """Return the size that one buffer may have: half the cache limit, and at most a third of the free disk space."""
    available_bytes = MAX_IN_MEMORY_BYTES
    with suppress(OSError), _open_anonymous_file():
        available_bytes = max(available_bytes, shutil.disk_usage(get_cache_directory()).free // 3)
    return min(get_cache_limit_bytes() // 2, available_bytes)


def get_buffer_capacity(row_specs: Sequence[RowSpec]) -> int:
    """Return how many slots of `row_specs` fit within `get_buffer_limit_bytes()`. It may be 0."""
    return get_buffer_limit_bytes() // sum(spec.byte_count for spec in row_specs)


class FeatureBuffer:
    """Slots of fixed-shape arrays, each with a key that says what the slot holds, such as the index of a view.

    Above `MAX_IN_MEMORY_BYTES` the arrays are mapped onto anonymous files in the cache directory, if it is writable.
    Threads may write different slots at the same time.

    Args:
        slot_count: Usually at most `get_buffer_capacity(row_specs)`.
        row_specs: One for each array in a slot, such as one per stride.

    Attributes:
        arrays: One array of shape (slot_count, *spec.shape) per spec. An empty slot's content is undefined.
        keys: int64 of shape (slot_count,). A key is non-negative, or `EMPTY_KEY`.
    """

    def __init__(self, slot_count: int, row_specs: Sequence[RowSpec]) -> None:
        byte_count = slot_count * sum(spec.byte_count for spec in row_specs)
        allocate = _allocate_mapped if byte_count > MAX_IN_MEMORY_BYTES else _allocate_in_memory
        self.arrays = tuple(allocate(slot_count, spec) for spec in row_specs)
        self.keys = np.full(slot_count, EMPTY_KEY, np.int64)

    def __len__(self) -> int:
        return len(self.keys)

    def find_stale_slots(self, slots: np.ndarray, keys: np.ndarray | int = 0) -> np.ndarray:
        """Return those of `slots` that are empty or hold another key. `keys` is one key, or one per slot."""
        return slots[self.keys[slots] != keys]

    def write(self, slots: np.ndarray | int, rows: Sequence[np.ndarray], keys: np.ndarray | int = 0) -> None:
        """Store one array per spec in one slot, or in several slots if each array has a leading axis for them."""
        self.keys[slots] = EMPTY_KEY  # A write that fails partway must not leave the old key on new rows.
        for array, values in zip(self.arrays, rows, strict=True):
            array[slots] = values
        self.keys[slots] = keys

    def read(self, slots: np.ndarray) -> list[np.ndarray]:
        """Return a copy of shape (len(slots), *spec.shape) per spec. Raises `KeyError` if a slot is empty."""
        is_empty = self.keys[slots] == EMPTY_KEY
        if is_empty.any():
            raise KeyError(f"Slot {slots[is_empty][0]} of the feature buffer is empty.")
        return [array[slots] for array in self.arrays]

    def fill(
        self, slots: np.ndarray, compute: Callable[[np.ndarray], Sequence[np.ndarray]], keys: np.ndarray | int = 0
    ) -> None:
        """Bring `slots` up to date with `keys`. If any is stale, `compute` is called once and returns their rows."""
        is_stale = self.keys[slots] != keys
        if is_stale.any():
            stale_slots = slots[is_stale]
            self.write(stale_slots, compute(stale_slots), np.broadcast_to(keys, slots.shape)[is_stale])


def _open_anonymous_file() -> IO[bytes]:
    """Open a file that has no name, so that not even a killed process leaves it behind."""
    directory = get_cache_directory()
    directory.mkdir(parents=True, exist_ok=True)
    return tempfile.TemporaryFile(dir=directory, buffering=0)


def _allocate_in_memory(slot_count: int, spec: RowSpec) -> np.ndarray:
    return np.empty((slot_count, *spec.shape), spec.dtype)


def _allocate_mapped(slot_count: int, spec: RowSpec) -> np.ndarray:
    with suppress(OSError), _open_anonymous_file() as file:
        # The space is reserved here, because a disk that fills under a mapped file kills the process with SIGBUS.
        if hasattr(os, "posix_fallocate"):
            os.posix_fallocate(file.fileno(), 0, slot_count * spec.byte_count)
        return np.memmap(file, spec.dtype, "r+", shape=(slot_count, *spec.shape))
    return _allocate_in_memory(slot_count, spec)
