import numpy as np
import pytest

from striate.features import buffer as buffer_module
from striate.features.buffer import FeatureBuffer, RowSpec, get_buffer_capacity

ROW_SPECS = [RowSpec((3,), np.int16), RowSpec((), np.float32)]


def compute_rows(slots):
    return [np.repeat(slots[:, None], 3, axis=1), slots / 2]


def test_read_returns_every_array_in_slot_order():
    buffer = FeatureBuffer(4, ROW_SPECS)
    buffer.fill(np.arange(4), compute_rows)
    assert [array.tolist() for array in buffer.read(np.array([3, 1]))] == [[[3, 3, 3], [1, 1, 1]], [1.5, 0.5]]


def test_fill_computes_only_empty_and_stale_slots():
    computed_slots = []

    def record_slots(slots):
        computed_slots.append(slots.tolist())
        return compute_rows(slots)

    buffer = FeatureBuffer(4, ROW_SPECS)
    buffer.fill(np.array([0, 1]), record_slots, keys=5)
    buffer.fill(np.array([0, 1]), record_slots, keys=5)
    buffer.fill(np.array([0, 1, 2]), record_slots, keys=np.array([5, 6, 7]))
    assert computed_slots == [[0, 1], [1, 2]]
    assert buffer.find_stale_slots(np.arange(4), np.array([5, 6, 8, 0])).tolist() == [2, 3]


def test_reading_an_empty_slot_raises():
    with pytest.raises(KeyError, match="Slot 2"):
        FeatureBuffer(4, ROW_SPECS).read(np.array([2]))


def test_failed_write_empties_the_slot():
    buffer = FeatureBuffer(1, ROW_SPECS)
    buffer.write(0, [np.zeros(3), 0])
    with pytest.raises(ValueError):
        buffer.write(0, [np.ones(3)], keys=1)
    assert buffer.find_stale_slots(np.array([0])).tolist() == [0]


def test_capacity_is_half_the_cache_limit(monkeypatch):
    monkeypatch.setenv("STRIATE_CACHE_GB", "0.001")
    assert get_buffer_capacity(ROW_SPECS) == 500_000 // 10


@pytest.mark.parametrize("is_writable", [True, False])
def test_large_buffer_is_memory_mapped_if_cache_is_writable(is_writable, cache_directory, monkeypatch):
    if not is_writable:
        cache_directory.write_text("a file in place of the directory")
    monkeypatch.setattr(buffer_module, "MAX_IN_MEMORY_BYTES", 10)
    buffer = FeatureBuffer(100, ROW_SPECS)
    buffer.write(np.arange(100), [7, 0])
    assert isinstance(buffer.arrays[0], np.memmap) == is_writable
    assert buffer.read(np.arange(100))[0].sum() == 2100
    assert list(cache_directory.glob("*")) == []
