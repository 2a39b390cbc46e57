import os
import unicodedata

import pytest

from striate.data.classes import collect_classes
from striate.data.loading import load_dataset
from striate.errors import DatasetError
from tests.support.datasets import count_problem_paths, get_labels, get_problem_paths
from tests.support.images import write_images, write_text


def get_assignments(dataset):
    return {sample.name: (sample.split, *sample.labels) for sample in dataset.samples}


def test_system_files_are_ignored(tmp_path):
    (tmp_path / "empty").mkdir()
    write_text(tmp_path / "README.md", "hello")
    system_files = [".DS_Store", "cat/._a.jpg", "__MACOSX/cat/a.jpg", ".ipynb_checkpoints/a.jpg", "cat/Thumbs.db"]
    dataset = load_dataset(write_images(tmp_path, "cat/a.JPG", "dog/b.jfif", *system_files))
    assert get_assignments(dataset) == {"cat/a.JPG": ("train", "cat"), "dog/b.jfif": ("train", "dog")}
    assert not dataset.problems


def test_every_other_file_is_used_or_reported(tmp_path):
    write_images(tmp_path, "cat/no-suffix", "dog/b.png", "loose.png")
    write_text(tmp_path / "dog/film.mp4", "not an image")
    dataset = load_dataset(tmp_path)
    assert set(get_assignments(dataset)) == {"cat/no-suffix", "dog/b.png"}
    assert get_problem_paths(dataset, "not_image") == ["dog/film.mp4"]
    assert get_problem_paths(dataset, "unlabelled") == ["loose.png"]


def test_wrappers_subdirectories_and_symlinks_are_followed(tmp_path):
    write_images(tmp_path, "data/zip/cat/2023/a.png", "data/zip/cat/b.png", "elsewhere/c.png")
    (tmp_path / "data/zip/dog").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "data/zip/cat/loop").symlink_to(tmp_path / "data/zip")
    (tmp_path / "data/zip/cat/up").symlink_to(tmp_path)
    assert get_assignments(load_dataset(tmp_path / "data")) == {
        "zip/cat/2023/a.png": ("train", "cat"),
        "zip/cat/b.png": ("train", "cat"),
        "zip/dog/c.png": ("train", "dog"),
    }


@pytest.mark.parametrize(
    "directories",
    [
        ("train", "val", "test"),
        ("Training", "Validation", "Testing"),
        ("train2017", "valid", "test2017"),
        ("seg_train/seg_train", "dev", "seg_test/seg_test"),
    ],
)
def test_split_directory_names_are_recognized(tmp_path, directories):
    write_images(tmp_path, *(f"{directory}/{label}/1.png" for directory in directories for label in "ab"))
    dataset = load_dataset(tmp_path)
    assignments = [get_assignments(dataset)[f"{directory}/b/1.png"] for directory in directories]
    assert assignments == [("train", "b"), ("val", "b"), ("test", "b")]
    assert " is test" in dataset.notes[0]


def test_splits_may_lie_inside_classes(tmp_path):
    dataset = load_dataset(write_images(tmp_path, "cat/train/1.png", "cat/test/2.png", "dog/train/3.png"))
    assert get_assignments(dataset)["cat/test/2.png"] == ("test", "cat")


def test_unlabeled_test_directory_is_not_a_class(tmp_path):
    dataset = load_dataset(write_images(tmp_path, "train/a/1.png", "train/b/1.png", "test/1.png"))
    assert collect_classes(dataset.samples) == ["a", "b"]
    assert get_problem_paths(dataset, "unlabelled") == ["test/1.png"]


def test_class_may_be_named_train(tmp_path):
    dataset = load_dataset(write_images(tmp_path, "train/1.png", "car/1.png"))
    assert get_assignments(dataset)["train/1.png"] == ("train", "train")


def test_train_directory_with_subdirectories_beside_a_class_is_ambiguous(tmp_path):
    with pytest.raises(DatasetError, match="a split or a class"):
        load_dataset(write_images(tmp_path, "train/1.png", "car/1.png", "train/steam/2.png"))


def test_class_names_stay_text_in_natural_order(tmp_path):
    names = ["1", "2", "007", "10", "a b", "猫"]
    dataset = load_dataset(write_images(tmp_path, *(f"{name}/1.png" for name in names)))
    assert collect_classes(dataset.samples) == names


def test_case_and_unicode_forms_are_unified_across_splits(tmp_path):
    decomposed_name = unicodedata.normalize("NFD", "café")
    write_images(tmp_path, "train/Cat/1.png", "train/café/1.png", "test/cat/1.png", f"test/{decomposed_name}/1.png")
    assert collect_classes(load_dataset(tmp_path).samples) == ["café", "Cat"]


def test_nested_copy_is_not_a_class(tmp_path):
    for directory in ("pets", "pets/pets"):
        write_images(tmp_path / directory, "cat/1.jpg", "dog/1.jpg")
    for original in tmp_path.glob("pets/*/1.jpg"):
        os.utime(original, (0, 0))
    dataset = load_dataset(tmp_path)
    assert get_labels(dataset) == [("cat",), ("dog",)]
    assert count_problem_paths(dataset) == {"nested_copy": 2}


def test_masks_inside_classes_are_not_samples(tmp_path):
    write_images(tmp_path, "cat/images/1.png", "cat/masks/1.png", "dog/2.png", "dog/2_mask.png", "mask/3.png")
    samples = load_dataset(tmp_path, task="classify").samples
    assert [sample.name for sample in samples] == ["cat/images/1.png", "dog/2.png", "mask/3.png"]
