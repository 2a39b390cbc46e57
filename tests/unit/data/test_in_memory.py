import numpy as np
import pandas as pd
import pytest
import torch

from striate.data.classes import collect_classes
from striate.data.loading import load_dataset
from striate.errors import InvalidParameterError
from tests.support.datasets import get_labels, get_problem_paths
from tests.support.images import write_images

IMAGES = [np.zeros((8, 8), np.uint8)] * 3
MATRIX_TYPES = [list, np.array, torch.tensor, pd.DataFrame, lambda rows: list(torch.tensor(rows).float())]


def test_paths_give_the_same_samples_as_class_directories(tmp_path):
    expected = load_dataset(write_images(tmp_path, "a/1.png", "b/2.png")).samples
    assert load_dataset([tmp_path / "a/1.png", str(tmp_path / "b/2.png")], labels=["a", "b"]).samples == expected


def test_length_mismatch_is_rejected():
    with pytest.raises(InvalidParameterError, match="2 images but 1 labels"):
        load_dataset(np.zeros((2, 8, 8)), labels=[0])


def test_single_letters_that_differ_in_case_are_two_classes():
    assert collect_classes(load_dataset(IMAGES[:2], labels=["A", "a"]).samples) == ["A", "a"]


@pytest.mark.parametrize("convert", MATRIX_TYPES)
def test_one_hot_rows_are_single_labels(convert):
    dataset = load_dataset(IMAGES, labels=convert([[0, 0, 1], [1, 0, 0], [0, 1, 0]]))
    assert get_labels(dataset) == [("2",), ("0",), ("1",)]
    assert not dataset.is_multilabel


@pytest.mark.parametrize("convert", MATRIX_TYPES)
def test_multi_hot_rows_are_multilabel(convert):
    dataset = load_dataset(IMAGES, labels=convert([[0, 1, 1], [0, 0, 0], [1, 0, 0]]))
    assert get_labels(dataset) == [("1", "2"), (), ("0",)]
    assert dataset.is_multilabel


def test_label_frame_columns_name_the_classes():
    labels = pd.get_dummies(pd.Series(["dog", "cat", "dog"]))
    assert get_labels(load_dataset(IMAGES, labels=labels)) == [("dog",), ("cat",), ("dog",)]


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ([[0, 1], [1], [0]], [("0", "1"), ("1",), ("0",)]),
        ([[0, 1], [1, 2], [0, 2]], [("0", "1"), ("1", "2"), ("0", "2")]),
        ([[0], [1], [0]], [("0",), ("1",), ("0",)]),
        ([{0, 1}] * 3, [("0", "1")] * 3),
    ],
    ids=["ragged", "other ids", "one column", "sets"],
)
def test_other_nested_labels_are_class_ids(labels, expected):
    assert get_labels(load_dataset(IMAGES, labels=labels)) == expected


def test_probabilities_are_rejected():
    with pytest.raises(InvalidParameterError, match="Convert probabilities"):
        load_dataset(IMAGES, labels=[[0.2, 0.8]] * 3)


@pytest.mark.parametrize("missing", [None, float("nan"), np.float32("nan"), pd.NA, pd.NaT, np.datetime64("NaT", "s")])
def test_missing_values_are_neither_classes_nor_groups(missing):
    dataset = load_dataset(IMAGES, labels=["a", missing, "b"], group=["p", "q", missing])
    assert [(sample.labels, sample.group) for sample in dataset.samples] == [(("a",), "p"), (("b",), None)]
    assert get_problem_paths(dataset, "unlabelled") == ["#1"]


def test_whole_floats_name_the_same_class_as_integers():
    assert get_labels(load_dataset(IMAGES, labels=pd.Series([1, None, 2]))) == [("1",), ("2",)]


def test_series_are_read_by_position(tmp_path):
    frame = pd.DataFrame({"path": ["a.png", "b.png"], "label": ["x", "y"], "site": [7, 8]}, index=[5, 0])
    dataset = load_dataset(frame["path"], labels=frame["label"], group=frame["site"])
    assert [(sample.name, sample.labels, sample.group) for sample in dataset.samples] == [
        ("a.png", ("x",), "7"),
        ("b.png", ("y",), "8"),
    ]


def test_labels_are_captions_for_the_caption_task():
    dataset = load_dataset(IMAGES, labels=["a cat", ["a dog", "one dog"], None], task="caption")
    assert [sample.annotation.sentences for sample in dataset.samples] == [("a cat",), ("a dog", "one dog")]


def test_spatial_task_is_rejected():
    with pytest.raises(InvalidParameterError, match="needs a directory"):
        load_dataset(IMAGES, labels=[0, 1, 0], task="detect")
