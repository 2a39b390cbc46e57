import json

import pytest

from striate.data.loading import load_dataset
from striate.errors import DatasetError
from tests.support.datasets import get_problem_paths
from tests.support.images import write_images, write_text


def write_labeled_images(root, *paths):
    write_images(root, *paths)
    for path in paths:
        write_text(root / path.replace("images/", "labels/").replace(".png", ".txt"), "0 0.5 0.5 0.5 0.5")


def write_yaml(path, /, **fields):
    return write_text(
        path, "".join(f"{key}: {json.dumps(value)}\n" for key, value in ({"names": ["car"]} | fields).items())
    )


def get_splits_by_stem(dataset):
    return {sample.source.stem: sample.split for sample in dataset.samples}


@pytest.fixture
def folds(tmp_path):
    write_labeled_images(tmp_path, *(f"images/{stem}.png" for stem in "abcd"))
    for stem in "abc":
        write_text(tmp_path / f"{stem}.lst", f"./images/{stem}.png\n")
    write_text(tmp_path / "train.txt", "./images/d.png\n")
    write_yaml(tmp_path / "fold_0.yaml", train="a.lst", val="b.lst", test="c.lst")
    write_yaml(tmp_path / "fold_1.yaml", train="b.lst", val="a.lst", test="c.lst")
    return tmp_path


def test_given_yaml_selects_its_own_lists(folds):
    dataset = load_dataset(folds / "fold_1.yaml")
    assert get_splits_by_stem(dataset) == {"a": "val", "b": "train", "c": "test"}
    assert get_problem_paths(dataset, "unlisted") == ["images/d.png"]


def test_directory_with_conflicting_yaml_files_is_rejected(folds):
    with pytest.raises(DatasetError, match=r"fold_0\.yaml and fold_1\.yaml declare different splits"):
        load_dataset(folds)


def test_directory_lists_override_directory_names(tmp_path):
    write_labeled_images(tmp_path, "north/images/a.png", "val/images/b.png", "train/images/c.png", "east/images/d.png")
    write_yaml(tmp_path / "data.yaml", train=["north/images", "val/images"], val="train/images")
    assert get_splits_by_stem(load_dataset(tmp_path)) == {"a": "train", "b": "train", "c": "val"}


@pytest.mark.parametrize("is_absolute", [False, True])
def test_path_locates_data_outside_the_directory_of_the_yaml(tmp_path, is_absolute):
    write_labeled_images(tmp_path / "cars", "images/fit/a.png", "images/check/b.png")
    root_path = str(tmp_path / "cars") if is_absolute else "../cars"
    dataset = load_dataset(
        write_yaml(tmp_path / "config/x.yaml", path=root_path, train="images/fit", val="images/check")
    )
    assert (dataset.name, get_splits_by_stem(dataset)) == ("cars", {"a": "train", "b": "val"})


def test_splits_may_lie_in_unrelated_directories(tmp_path):
    write_labeled_images(tmp_path, "north/images/a.png", "south/images/b.png", "east/images/c.png")
    path = write_yaml(tmp_path / "config/x.yaml", train="../north/images", val=str(tmp_path / "south/images"))
    dataset = load_dataset(path)
    assert (get_splits_by_stem(dataset), dataset.problems) == ({"a": "train", "b": "val"}, ())


def test_roboflow_parent_prefix_stays_inside_the_export(tmp_path):
    write_labeled_images(tmp_path, "export/train/images/a.png", "export/valid/images/b.png", "train/images/c.png")
    path = write_yaml(
        tmp_path / "export/data.yaml", train="../train/images", val="../valid/images", test="../test/images"
    )
    assert get_splits_by_stem(load_dataset(path)) == {"a": "train", "b": "val"}


def test_yaml_inside_a_copied_directory_applies_to_the_copy(tmp_path):
    for name in ("original", "copy"):
        write_labeled_images(tmp_path / name, "images/fit/a.png", "images/check/b.png")
    write_yaml(tmp_path / "copy/x.yaml", path=str(tmp_path / "original"), train="images/fit", val="images/check")
    assert get_splits_by_stem(load_dataset(tmp_path / "copy")) == {"a": "train", "b": "val"}


def test_image_in_two_splits_is_not_scored(tmp_path):
    write_labeled_images(tmp_path, "images/a.png")
    assert load_dataset(write_yaml(tmp_path / "x.yaml", train="images", val="images")).split_sizes == {"train": 1}


def test_yaml_with_only_a_class_count_gives_splits(tmp_path):
    write_labeled_images(tmp_path, "images/fit/a.png", "images/check/b.png")
    path = write_text(tmp_path / "x.yaml", "nc: 1\ntrain: images/fit\nvalidation: images/check\n")
    assert get_splits_by_stem(load_dataset(path)) == {"a": "train", "b": "val"}


@pytest.mark.parametrize("training_paths", ["absent", ["images", "absent"]])
def test_missing_training_path_is_rejected(tmp_path, training_paths):
    write_labeled_images(tmp_path, "images/a.png")
    with pytest.raises(DatasetError, match="absent"):
        load_dataset(write_yaml(tmp_path / "x.yaml", train=training_paths))


@pytest.mark.parametrize("data", [".", "data.yaml"])
def test_listed_image_that_does_not_exist_is_reported(tmp_path, data):
    write_labeled_images(tmp_path, "images/a.png")
    write_text(tmp_path / "a.lst", "./images/a.png\n./images/b.png\n")
    write_yaml(tmp_path / "data.yaml", train="a.lst")
    assert get_problem_paths(load_dataset(tmp_path / data), "missing_file") == ["a.lst: ./images/b.png"]
