import os
import subprocess
import sys

import numpy as np
import pytest

from striate.features.cache import FeatureCache
from striate.features.cache_layout import get_cache_usage
from striate.io.files import PARTIAL_SUFFIX

pytestmark = pytest.mark.usefixtures("cache_directory")


def make_key(index):
    return index.to_bytes(16)


def make_row(index):
    return make_key(index) * 100


def fill_cache(namespace, indices):
    with FeatureCache(namespace) as cache:
        for index in indices:
            cache.put(make_key(index), make_row(index))


def test_rows_persist_within_their_namespace():
    fill_cache("a", range(3))
    assert FeatureCache("a").get(make_key(2)) == make_row(2)
    assert FeatureCache("b").get(make_key(2)) is None


def test_rows_may_differ_in_length():
    rows = {make_key(index): b"x" * index for index in range(4)}
    with FeatureCache("a") as cache:
        for key, row in rows.items():
            cache.put(key, row)
    assert {key: FeatureCache("a").get(key) for key in rows} == rows


def test_get_or_compute_computes_only_on_a_miss():
    with FeatureCache("a") as cache:
        computed = cache.get_or_compute(make_key(0), lambda: np.arange(4.0).reshape(2, 2), np.float16)
    restored = FeatureCache("a").get_or_compute(make_key(0), lambda: pytest.fail("recomputed"), np.float16)
    assert computed.tolist() == restored.tolist() == [0, 1, 2, 3]


def test_limit_evicts_oldest_shards_but_not_those_in_use(monkeypatch):
    monkeypatch.setenv("STRIATE_CACHE_GB", "0.002")
    fill_cache("old", range(512))
    fill_cache("new", range(3 * 512))
    assert get_cache_usage().feature_bytes <= 2e6
    assert FeatureCache("old").get(make_key(1)) is None
    assert FeatureCache("new").get(make_key(1)) == make_row(1)
    assert FeatureCache("new").get(make_key(1500)) is None


@pytest.mark.parametrize(
    "damage", [lambda data: data[:-900], lambda data: data[:-1] + b"!", lambda data: b"", lambda data: b"\xff" * 50]
)
def test_damaged_shard_is_a_miss(cache_directory, damage):
    fill_cache("a", range(3))
    (shard_path,) = cache_directory.glob("features/*/*")
    shard_path.write_bytes(damage(shard_path.read_bytes()))
    assert FeatureCache("a").get(make_key(2)) is None


def test_only_abandoned_partial_files_are_deleted(cache_directory):
    fill_cache("a", range(1))
    (directory,) = cache_directory.glob("features/*")
    (directory / f"active{PARTIAL_SUFFIX}").touch()
    (directory / f"abandoned{PARTIAL_SUFFIX}").touch()
    os.utime(directory / f"abandoned{PARTIAL_SUFFIX}", (0, 0))
    FeatureCache("a")
    assert [path.stem for path in directory.glob(f"*{PARTIAL_SUFFIX}")] == ["active"]


def test_unwritable_cache_is_reported_once(cache_directory, capsys):
    cache_directory.write_text("a file in place of the directory")
    fill_cache("a", range(1200))
    assert capsys.readouterr().err.count("Features are not being cached") == 1


def test_killed_concurrent_writers_leave_only_correct_rows():
    program = """
import sys
from striate.features.cache import FeatureCache
cache = FeatureCache("a")
for index in range(int(sys.argv[1]), 200_000, 2):
    cache.put(index.to_bytes(16), index.to_bytes(16) * 100)
    if index // 2 == 2000:
        print(flush=True)
"""
    writers = [subprocess.Popen([sys.executable, "-c", program, start], stdout=subprocess.PIPE) for start in "01"]
    for writer in writers:
        with writer:
            writer.stdout.readline()
            writer.kill()
    cache = FeatureCache("a")
    assert all(cache.get(make_key(index)) == make_row(index) for index in range(3000))
    assert all(cache.get(make_key(index)) in (None, make_row(index)) for index in range(3000, 50_000))
