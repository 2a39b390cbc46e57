import sys

import pytest
from PIL import Image

from striate.data.containers import parquet
from striate.data.loading import load_dataset
from striate.errors import DatasetError, MissingDependencyError
from tests.support.datasets import get_boxes, get_labels
from tests.support.images import encode_image, write_images
from tests.support.parquet import write_shard

CLASS_LABEL = {"_type": "ClassLabel", "names": ["cat", "dog"]}


def test_shards_give_named_classes_and_splits(tmp_path):
    write_shard(tmp_path / "data/train-00000-of-00002.parquet", [{"label": 1}], {"label": CLASS_LABEL})
    write_shard(tmp_path / "data/train-00001-of-00002.parquet", [{"label": 0}], {"label": CLASS_LABEL})
    write_shard(tmp_path / "data/test-00000-of-00001.parquet", [{"label": 0}, {"label": -1}], {"label": CLASS_LABEL})
    samples = [(sample.split, *sample.labels) for sample in load_dataset(tmp_path).samples]
    assert samples == [("test", "cat"), ("train", "dog"), ("train", "cat")]


@pytest.mark.parametrize(
    "feature",
    [
        {"_type": "Sequence", "feature": {"category": CLASS_LABEL}},
        {"category": {"_type": "List", "feature": CLASS_LABEL}},
    ],
)
def test_objects_give_boxes_with_named_classes(tmp_path, feature):
    row = {"objects": {"bbox": [[10, 8, 4, 2]], "category": [1]}}
    dataset = load_dataset(write_shard(tmp_path / "train.parquet", [row], {"objects": feature}))
    assert get_boxes(dataset) == [("dog", (10, 8, 14, 10))]


def test_second_image_column_gives_masks(tmp_path):
    mask = Image.new("L", (24, 16))
    mask.paste(255, (2, 2, 12, 12))
    write_shard(tmp_path / "train.parquet", [{"annotation": {"bytes": encode_image(mask), "path": None}}])
    assert load_dataset(tmp_path).task == "segment"


def test_illustration_beside_the_shards_is_not_the_data(tmp_path):
    write_shard(write_images(tmp_path, "assets/logo.png") / "data/train-00000-of-00001.parquet", [{"label": "cat"}])
    assert get_labels(load_dataset(tmp_path)) == [("cat",)]


def test_class_name_with_commas_stays_one_class(tmp_path):
    feature = {"_type": "ClassLabel", "names": ["crane, bird", "crane, machine"]}
    path = write_shard(tmp_path / "train.parquet", [{"label": 0}, {"label": 1}], {"label": feature})
    assert get_labels(load_dataset(path)) == [("crane, bird",), ("crane, machine",)]


def test_rewritten_shard_is_unpacked_again(tmp_path):
    load_dataset(write_shard(tmp_path / "train.parquet", [{"label": "cat"}]))
    assert get_labels(load_dataset(write_shard(tmp_path / "train.parquet", [{"label": "horse"}]))) == [("horse",)]


def test_several_configurations_require_a_choice(tmp_path):
    for name in ("full", "cropped"):
        write_shard(tmp_path / name / "train.parquet", [{"label": "cat"}])
    with pytest.raises(DatasetError, match="both cropped/ and full/"):
        load_dataset(tmp_path)


@pytest.mark.parametrize("limit_name", ["MAX_ROW_COUNT", "MAX_ROW_GROUP_BYTES"])
def test_shard_past_a_limit_is_rejected(tmp_path, monkeypatch, limit_name):
    monkeypatch.setattr(parquet, limit_name, 1)
    with pytest.raises(DatasetError, match="past the limit"):
        load_dataset(write_shard(tmp_path / "train.parquet", [{"label": "cat"}, {"label": "dog"}]))


def test_missing_pyarrow_names_the_extra(tmp_path, monkeypatch):
    path = write_shard(tmp_path / "train.parquet", [{"label": "cat"}])
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(MissingDependencyError, match=r"striate\[parquet\]"):
        load_dataset(path)
