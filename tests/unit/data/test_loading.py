import numpy as np
import pytest

from striate.data.audit.audit import check_dataset
from striate.data.loading import load_dataset
from striate.errors import DatasetError, InvalidParameterError, PathNotFoundError, use_flag_syntax
from tests.support.datasets import get_labels, get_problem_paths
from tests.support.images import encode_image, make_image, write_images, write_text
from tests.support.scenes import format_coco, format_voc

OBJECTS = [("x", (0, 0, 4, 4))]


@pytest.mark.parametrize(
    ("file_name", "text", "expected_task"),
    [
        ("boxes.json", format_coco({"1.png": ((16, 16), [(*OBJECTS[0], {"segmentation": []})])}, {"x": 1}), "detect"),
        ("a/1.xml", format_voc((16, 16), OBJECTS), "detect"),
        ("a/1.txt", "0 0.5 0.5 0.1 0.1\n", "detect"),
        ("a/1.txt", "0 0.1 0.1 0.5 0.1 0.3 0.4\n", "instances"),
        ("a/1.txt", "a dog in the snow", "caption"),
        ("captions.txt", "image,caption\n1.png,a dog\n", "caption"),
        ("labels.csv", "image,label,caption\n1.png,dog,a dog\n2.png,cat,a cat\n", "classify"),
    ],
)
def test_annotations_take_precedence_over_class_directories(tmp_path, file_name, text, expected_task):
    write_images(tmp_path, "a/1.png", "b/2.png")
    write_text(tmp_path / file_name, text)
    assert load_dataset(tmp_path).task == expected_task
    assert len(load_dataset(tmp_path, task="classify").samples) == 2


def test_task_without_its_annotations_names_the_available_task(tmp_path):
    write_text(write_images(tmp_path, "1.png") / "1.xml", format_voc((16, 16), OBJECTS))
    with use_flag_syntax(), pytest.raises(DatasetError, match=r"--task caption needs captions.*--task detect"):
        load_dataset(tmp_path, task="caption")


def test_unknown_task_is_rejected(tmp_path):
    with pytest.raises(InvalidParameterError, match=r"task must be one of classify, .*got 'sort'"):
        load_dataset(tmp_path, task="sort")


def test_directory_without_images_is_rejected(tmp_path):
    with pytest.raises(DatasetError, match="holds no images"):
        load_dataset(tmp_path)


def test_missing_labels_path_is_rejected(tmp_path):
    with pytest.raises(PathNotFoundError, match=r"absent\.csv"):
        load_dataset(write_images(tmp_path, "a/1.png"), labels="absent.csv")


def test_ignore_is_rejected_for_classification(tmp_path):
    with pytest.raises(InvalidParameterError, match="ignore applies to masks and boxes"):
        load_dataset(write_images(tmp_path, "a/1.png"), ignore="a")


def test_class_count_is_limited():
    with pytest.raises(DatasetError, match="limit of 5,000"):
        load_dataset(np.zeros((5001, 1, 1)), labels=range(5001))


def test_images_are_read_by_content(tmp_path):
    (tmp_path / "a.jpg").write_bytes(encode_image(make_image(0), "WEBP"))
    assert len(check_dataset(load_dataset(tmp_path)).samples) == 1


def test_home_directory_is_expanded(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    write_images(tmp_path, "photos/1.png")
    write_text(tmp_path / "labels.csv", "image,label\n1.png,cat\n")
    assert get_labels(load_dataset("~/photos", labels="~/labels.csv")) == [("cat",)]
    assert load_dataset(["~/photos/1.png"], labels=["cat"]).samples[0].source == tmp_path / "photos/1.png"


def test_group_pattern_reports_unmatched_images(tmp_path):
    dataset = load_dataset(write_images(tmp_path, "a/p1_x.png", "a/p2_x.png", "b/other.png"), group=r"(p\d)_")
    assert [sample.group for sample in dataset.samples] == ["p1", "p2", None]
    assert get_problem_paths(dataset, "no_group") == ["b/other.png"]


@pytest.mark.parametrize(
    ("paths", "labels", "expected"),
    [
        (["a/1.png", "b/2.png"], None, [("a",), ("b",)]),
        (["a/1.png", "b/2.png"], "none", [(), ()]),
        (["1.png", "2.png"], None, [(), ()]),
        (["train/1.png", "test/2.png"], None, [(), ()]),
    ],
)
def test_generation_uses_labels_only_where_they_exist(tmp_path, paths, labels, expected):
    dataset = load_dataset(write_images(tmp_path, *paths), task="generate", labels=labels)
    assert get_labels(dataset) == expected
    assert not dataset.is_multilabel
