import pytest

from striate.data.loading import load_dataset
from striate.errors import DatasetError
from tests.support.datasets import get_problem_paths, get_splits
from tests.support.images import write_images, write_text

IMAGES = ("images/cat/1.jpg", "images/cat/2.jpg", "images/dog/1.jpg", "images/dog/2.jpg")


def test_lists_split_class_directories(tmp_path):
    write_images(tmp_path, *IMAGES)
    write_text(tmp_path / "meta/train.txt", "cat/1\ndog/1\n")
    write_text(tmp_path / "meta/train.json", '{"cat": ["cat/1"], "dog": ["dog/1", "dog/2"]}')
    write_text(tmp_path / "meta/test.txt", "cat/2\n")
    dataset = load_dataset(tmp_path)
    assert get_splits(dataset) == dict(zip(IMAGES, ("train", "test", "train")))
    assert get_problem_paths(dataset, "unlisted") == [IMAGES[3]]


def test_lists_split_a_label_table(tmp_path):
    write_text(write_images(tmp_path, "a.png", "b.png") / "data.csv", "image,label\na.png,cat\nb.png,dog\n")
    write_text(tmp_path / "train_val_list.txt", "a.png\n")
    write_text(tmp_path / "test_list.txt", "b.png\n")
    assert get_splits(load_dataset(tmp_path)) == {"a.png": "train", "b.png": "test"}


def test_lists_of_several_folds_are_rejected(tmp_path):
    write_images(tmp_path, *IMAGES)
    for fold, (training_images, test_images) in enumerate([(IMAGES[::2], IMAGES[1::2]), (IMAGES[1::2], IMAGES[::2])]):
        write_text(tmp_path / f"train{fold}.txt", "\n".join(training_images))
        write_text(tmp_path / f"test{fold}.txt", "\n".join(test_images))
    with pytest.raises(DatasetError, match="several folds"):
        load_dataset(tmp_path)


def test_listed_image_that_does_not_exist_is_reported(tmp_path):
    write_text(write_images(tmp_path, *IMAGES) / "train.txt", "cat/1\ndog/1\ndog/9\n")
    assert get_problem_paths(load_dataset(tmp_path), "missing_file") == ["train.txt: dog/9"]


@pytest.mark.parametrize(
    ("file_name", "text"),
    [
        ("train_test_split.yaml", "train: [1, 2]\ntest: [2, 3]"),
        ("splits.json", '{"Training": ["cat/001_image.jpg", "002_image"], "test": ["003_image.jpg"]}'),
    ],
)
def test_mapping_file_gives_splits(tmp_path, file_name, text):
    images = ("cat/001_image.jpg", "dog/002_image.jpg", "dog/003_image.jpg")
    write_text(write_images(tmp_path, *images) / file_name, text)
    assert get_splits(load_dataset(tmp_path)) == dict(zip(images, ("train", "train", "test")))


def test_zero_based_indices_are_not_taken_for_names(tmp_path):
    write_images(tmp_path, "cat/1.jpg", "dog/2.jpg", "dog/3.jpg")
    write_text(tmp_path / "split.json", '{"train": [0, 1], "test": [2]}')
    assert set(get_splits(load_dataset(tmp_path)).values()) == {"train"}


def test_mapping_files_that_differ_are_rejected(tmp_path):
    write_text(write_images(tmp_path, *IMAGES) / "split_0.yaml", "train: [cat/1]\ntest: [cat/2]")
    write_text(tmp_path / "split_1.yaml", "train: [cat/2]\ntest: [cat/1]")
    with pytest.raises(DatasetError, match="declare different splits"):
        load_dataset(tmp_path)
