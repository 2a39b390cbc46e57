import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from striate.errors import TrainingError
from striate.features import extraction
from striate.features.extraction import extract_features, open_extractor
from striate.models.weights_source import resolve_weights
from striate.transforms.preprocessing import Preprocessing
from tests.support.images import make_image, save_image

PREPROCESSING = Preprocessing(32)


@pytest.fixture(scope="module")
def extractor(tiny_backbone):
    return open_extractor(resolve_weights(tiny_backbone), 32, "cpu", 1)


@pytest.fixture
def image_paths(tmp_path, cache_directory):
    return [save_image(make_image(seed, (32, 32)), tmp_path / f"{seed}.bmp") for seed in range(5)]


def compute_features(extractor, seeds):
    return extractor.backend(np.stack([make_image(seed, (32, 32)) for seed in seeds]))["features"]


def test_rerun_computes_only_new_content(extractor, image_paths, tmp_path):
    extract_features(image_paths, PREPROCESSING, extractor, "")
    image_paths[0] = image_paths[0].rename(tmp_path / "renamed.bmp")
    status = image_paths[1].stat()
    save_image(make_image(8, (32, 32)), image_paths[1])
    os.utime(image_paths[1], ns=(status.st_atime_ns, status.st_mtime_ns))
    image_paths.append(save_image(make_image(9, (32, 32)), tmp_path / "new.bmp"))
    result = extract_features(image_paths, PREPROCESSING, extractor, "")
    assert result.cache_hit_count == 4
    np.testing.assert_array_equal(result.entries["output"], compute_features(extractor, [0, 8, 2, 3, 4, 9]))


def test_cache_is_specific_to_extractor_and_preprocessing(extractor, image_paths):
    extract_features(image_paths, PREPROCESSING, extractor, "")
    assert extract_features(image_paths, PREPROCESSING, replace(extractor, cache_key="other"), "").cache_hit_count == 0
    assert extract_features(image_paths, Preprocessing(32, "crop"), extractor, "").cache_hit_count == 0


def test_unreadable_file_is_recorded(extractor, image_paths):
    image_paths[3].unlink()
    assert list(extract_features(image_paths, PREPROCESSING, extractor, "").errors) == [3]


def test_file_that_was_readable_before_is_named(extractor, image_paths):
    image_paths[3].unlink()
    with pytest.raises(TrainingError, match=r"3\.bmp changed or disappeared"):
        extract_features(image_paths, PREPROCESSING, extractor, "", require_readable=True)


def test_unwritable_cache_costs_only_time(extractor, image_paths, cache_directory, tiny_backbone):
    cache_directory.write_text("a file in place of the directory")
    reopened = open_extractor(resolve_weights(tiny_backbone), 32, "cpu", 1)
    result = extract_features(image_paths, PREPROCESSING, reopened, "")
    np.testing.assert_array_equal(result.entries["output"], compute_features(extractor, range(5)))


def test_large_batches_are_split_so_that_every_core_decodes(extractor, cache_directory, monkeypatch):
    batch_sizes = []

    class RecordingBackend:
        batch_size = 128

        def __call__(self, pixels):
            batch_sizes.append(len(pixels))
            return {"features": np.zeros((len(pixels), extractor.feature_count))}

    monkeypatch.setattr(extraction, "get_cpu_count", lambda: 4)
    images = [np.full((8, 8), level, np.uint8) for level in range(64)]
    extract_features(images, PREPROCESSING, replace(extractor, backend=RecordingBackend()), "")
    assert batch_sizes == [16] * 4


def test_two_ranks_extract_as_one(extractor, image_paths, monkeypatch):
    """Threads stand in for processes. The two high-bit-depth images go to different ranks."""
    image_paths[3].unlink()
    sources = [*image_paths, np.full((8, 8), 900, np.uint16), np.full((8, 8), 4000, np.uint16)]
    sources += [make_image(seed) for seed in range(3)]  # These are large enough to have keypoints.
    expected = extract_features(sources, PREPROCESSING, extractor, "", select_value_range=True)
    local = threading.local()
    group = SimpleNamespace(barrier=threading.Barrier(2, timeout=60), values=[None, None])

    def all_gather(value):
        group.values[local.rank] = value
        group.barrier.wait()
        values = list(group.values)
        group.barrier.wait()
        return values

    def extract_as_rank(rank):
        local.rank = rank
        return extract_features(sources, PREPROCESSING, replace(extractor, cache_key=""), "", select_value_range=True)

    monkeypatch.setattr(extraction, "get_rank", lambda: local.rank)
    monkeypatch.setattr(extraction, "get_world_size", lambda: 2)
    monkeypatch.setattr(extraction, "all_gather_bytes", all_gather)
    monkeypatch.setattr(extraction, "all_gather_json", all_gather)
    with ThreadPoolExecutor(2) as executor:
        for result in executor.map(extract_as_rank, range(2)):
            assert result.entries.tobytes() == expected.entries.tobytes()
            assert result.appearances.tobytes() == expected.appearances.tobytes()
            assert result.errors == expected.errors
            assert result.preprocessing.value_range == (0, 4095)


def test_cached_backbone_opens_without_torch_or_onnx(extractor, tiny_backbone):
    program = """
import sys
from striate.features.extraction import open_extractor
from striate.models.weights_source import resolve_weights
open_extractor(resolve_weights(sys.argv[1]), 32, "auto", 1)
print({"torch", "onnx"} & set(sys.modules))
"""
    result = subprocess.run([sys.executable, "-c", program, tiny_backbone], capture_output=True, text=True, check=True)
    assert (result.stdout, result.stderr) == ("set()\n", "")
