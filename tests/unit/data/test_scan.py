import threading

import numpy as np
import pytest
from PIL import Image

from striate.data.scan import Encoder, scan_images
from striate.transforms.preprocessing import Preprocessing
from tests.support.images import encode_image, make_image, save_image

PREPROCESSING = Preprocessing(16)
MEAN_ENCODER = Encoder(lambda pixels: pixels.mean(axis=(1, 2)), np.dtype((np.float32, 3)), batch_size=2)


class MemoryCache:
    def __init__(self):
        self.values = {}

    def get(self, key):
        return self.values.get(key)

    def put(self, key, value):
        self.values[key] = value


class ScanAbortedError(Exception):
    pass


def make_uniform_image(value, dtype=np.uint8):
    return np.full((16, 16), value, dtype)


def scan_means(sources, preprocessing=PREPROCESSING, **options):
    return scan_images(sources, preprocessing, MEAN_ENCODER, **options)


def test_outputs_are_in_input_order():
    result = scan_means([make_uniform_image(value) for value in range(25)])
    assert result.entries["output"][:, 0].tolist() == list(range(25))


def test_empty_scan_has_no_entries():
    assert len(scan_images([], PREPROCESSING).entries) == 0


def test_every_source_type_gives_the_same_coefficients(tmp_path):
    image = make_image(0)
    sources = [save_image(image, tmp_path / "a.png"), encode_image(image), image, np.asarray(image)]
    coefficients = scan_images(sources, PREPROCESSING).entries["fingerprint"]["coefficients"]
    assert len(np.unique(coefficients, axis=0)) == 1


def test_unreadable_images_are_recorded_and_skipped(tmp_path):
    result = scan_means([b"not an image", make_uniform_image(7), tmp_path / "missing.jpg", make_uniform_image(9)])
    assert sorted(result.errors) == [0, 2]
    assert result.readable_entries["output"][:, 0].tolist() == [7, 9]
    assert result.select_readable("abcd") == ["b", "d"]


def test_truncated_lazy_pil_image_is_an_error(tmp_path):
    path = tmp_path / "truncated.png"
    path.write_bytes(encode_image(make_image(0))[:200])
    with Image.open(path) as image:
        assert list(scan_images([image], PREPROCESSING).errors) == [0]


def test_cached_entries_equal_computed_entries():
    sources = [encode_image(make_image(seed)) for seed in range(5)]
    cache = MemoryCache()
    first = scan_means(sources, cache=cache)
    second = scan_means(sources, cache=cache)
    assert (first.cache_hit_count, second.cache_hit_count) == (0, 5)
    assert second.entries.tobytes() == first.entries.tobytes()


def test_edited_file_misses_the_cache(tmp_path):
    cache = MemoryCache()
    for value in (10, 200):
        path = save_image(Image.fromarray(make_uniform_image(value)), tmp_path / "a.png")
        assert scan_means([path], cache=cache).entries["output"][0, 0] == value


def test_cached_entry_of_another_length_is_recomputed():
    cache = MemoryCache()
    scan_images([make_uniform_image(5)], PREPROCESSING, cache=cache)
    assert scan_means([make_uniform_image(5)], cache=cache).entries["output"][0, 0] == 5


def test_one_value_range_is_fitted_to_all_high_bit_depth_images():
    sources = [make_uniform_image(819, np.uint16), make_uniform_image(30), make_uniform_image(4095, np.uint16)]
    result = scan_means(sources, fit_value_range=Preprocessing.fit_value_range)
    assert result.preprocessing.value_range == (0, 4095)
    assert result.entries["output"][:, 0].tolist() == [51, 30, 255]


def test_cache_key_includes_the_value_range():
    cache = MemoryCache()
    for high, expected in ((4095, 51), (819, 255)):
        result = scan_means([make_uniform_image(819, np.uint16)], Preprocessing(16, value_range=(0, high)), cache=cache)
        assert result.entries["output"][0, 0] == expected


def test_progress_counts_deferred_images_once():
    sources = [make_uniform_image(1000, np.uint16), *(make_uniform_image(value) for value in range(4))]
    calls = []
    scan_means(sources, fit_value_range=Preprocessing.fit_value_range, on_progress=lambda *counts: calls.append(counts))
    assert calls == [(1, 5), (3, 5), (4, 5), (5, 5)]


def test_progress_callback_aborts_the_scan_and_joins_its_workers(monkeypatch):
    def abort_scan(finished_count, total_count):
        raise ScanAbortedError

    monkeypatch.setattr("striate.data.scan.get_cpu_count", lambda: 2)
    cache = MemoryCache()
    threads_before = set(threading.enumerate())
    with pytest.raises(ScanAbortedError):
        scan_means([make_uniform_image(value) for value in range(200)], cache=cache, on_progress=abort_scan)
    assert set(threading.enumerate()) <= threads_before
    assert 2 <= len(cache.values) < 200
