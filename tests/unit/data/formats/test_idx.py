import gzip

import numpy as np
import pytest

from striate.data.loading import load_dataset
from striate.errors import DatasetError

IMAGES = np.arange(3 * 4 * 5, dtype=np.uint8).reshape(3, 4, 5)
IMAGE_HEADER = np.array([2051, 3, 4, 5], ">u4").tobytes()
LABEL_HEADER = np.array([2049, 3], ">u4").tobytes()


@pytest.fixture
def root(tmp_path):
    for prefix in ("train", "t10k"):
        (tmp_path / f"{prefix}-images-idx3-ubyte.gz").write_bytes(gzip.compress(IMAGE_HEADER + IMAGES.tobytes()))
        (tmp_path / f"{prefix}-labels-idx1-ubyte").write_bytes(LABEL_HEADER + bytes([7, 0, 7]))
    return tmp_path


def test_images_labels_and_splits_are_read(root):
    dataset = load_dataset(root)
    assert dataset.split_sizes == {"train": 3, "test": 3}
    assert dataset.samples[2].labels == ("7",)
    assert np.array_equal(dataset.samples[2].source, IMAGES[2])
    assert not dataset.problems


def test_truncated_file_is_rejected(root):
    (root / "train-labels-idx1-ubyte").write_bytes(LABEL_HEADER)
    with pytest.raises(DatasetError, match="not a complete IDX"):
        load_dataset(root)


def test_labels_are_optional_only_for_generation(root):
    (root / "train-labels-idx1-ubyte").unlink()
    assert len(load_dataset(root, task="generate").samples) == 6
    with pytest.raises(DatasetError, match="train-labels-idx1-ubyte is missing"):
        load_dataset(root)
