import numpy as np
import pandas as pd
import pytest

from striate.data.loading import load_dataset
from striate.errors import DatasetError, InvalidParameterError
from tests.support.datasets import count_problem_paths, get_labels
from tests.support.images import make_image, write_images

PATHS = ["a.png", "b.png", "c.png"]


def make_frame(**columns):
    return pd.DataFrame({"path": PATHS} | columns, index=[9, 4, 4])


@pytest.mark.parametrize(
    "columns",
    [
        {"label": ["x", "y", "x"], "split": ["train", "Validation", "test"], "patient_id": [1, 2, 3]},
        {"breed": ["x", "y", "x"], "width": [5, 6, 7], "is_valid": [False, True, False]},
        {"cat": [1, 0, 1], "dog": [0, 1, 1]},
        {"tags": ["x;y", "y", "x"]},
        {"caption": ["A cat, asleep.", "A dog.", "A bird."], "split": ["train", "val", "test"]},
    ],
)
def test_columns_are_read_as_in_a_csv_file(tmp_path, columns):
    frame = make_frame(**columns)
    frame.to_csv(write_images(tmp_path, *PATHS) / "labels.csv", index=False)
    expected = load_dataset(tmp_path)
    dataset = load_dataset(frame.assign(path=[tmp_path / path for path in PATHS]))
    assert dataset.samples == expected.samples
    assert (dataset.task, dataset.is_multilabel) == (expected.task, expected.is_multilabel)


@pytest.mark.parametrize("convert", [lambda image: image, np.asarray])
def test_image_column_may_hold_in_memory_images(convert):
    frame = pd.DataFrame({"label": ["x", "y"], "pixels": pd.Series([convert(make_image(seed)) for seed in range(2)])})
    dataset = load_dataset(frame)
    assert [(sample.name, sample.labels) for sample in dataset.samples] == [("#0", ("x",)), ("#1", ("y",))]
    assert np.array_equal(dataset.samples[1].source, make_image(1))


@pytest.mark.parametrize("options", [{"label_column": "Color"}, {"labels": "color"}, {"labels": ["r", "g", "b"]}])
def test_labels_can_be_chosen(options):
    frame = make_frame(label=["x", "y", "z"], color=["r", "g", "b"])
    assert get_labels(load_dataset(frame, **options)) == [("r",), ("g",), ("b",)]


@pytest.mark.parametrize("group", ["site", ["a", "b", "c"], r"(\w)\.png"])
def test_group_is_a_column_a_sequence_or_a_pattern(group):
    dataset = load_dataset(make_frame(label=["x", "y", "x"], site=["a", "b", "c"]), group=group)
    assert [sample.group for sample in dataset.samples] == ["a", "b", "c"]


def test_cells_may_hold_lists_of_labels():
    dataset = load_dataset(make_frame(tags=[["a, b", "c"], [], ["c"]]))
    assert get_labels(dataset) == [("a, b", "c"), (), ("c",)]


def test_cells_may_hold_indicator_rows():
    frame = make_frame(label=list(np.eye(4, dtype=int)[:3]))
    assert get_labels(load_dataset(frame)) == [("0",), ("1",), ("2",)]


def test_rows_with_the_same_path_are_merged():
    frame = pd.DataFrame({"image": ["a.png", "a.png"], "text": ["a cat", "one cat"]})
    (sample,) = load_dataset(frame, task="caption").samples
    assert sample.annotation.sentences == ("a cat", "one cat")


@pytest.mark.parametrize("dtype", ["float64", "Int64", "category"])
def test_rows_with_missing_cells_are_reported(dtype):
    frame = pd.DataFrame({"path": ["a.png", "b.png", None], "label": pd.Series([1, None, 2], dtype=dtype)})
    dataset = load_dataset(frame)
    assert get_labels(dataset) == [("1",)]
    assert count_problem_paths(dataset) == {"missing_file": 1, "unlabelled": 1}


def test_generation_needs_no_label_column():
    assert get_labels(load_dataset(make_frame(), task="generate")) == [()] * 3


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({}, "no label column"),
        ({"breed": list("xyz"), "color": list("rgb")}, "'breed', 'color'.*label_column"),
        ({"label": [{"x": 1}] * 3}, "holds JSON"),
        ({"label": [[10, 20, 50, 60]] * 3}, "holds coordinates"),
    ],
)
def test_unusable_label_columns_are_rejected(columns, message):
    with pytest.raises(DatasetError, match=message):
        load_dataset(make_frame(**columns))


def test_unknown_label_column_lists_the_columns():
    with pytest.raises(InvalidParameterError, match=r"no column 'kind'.*'path', 'label'"):
        load_dataset(make_frame(label=list("xyz")), labels="kind")
