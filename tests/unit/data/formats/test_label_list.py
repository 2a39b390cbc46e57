from striate.data.loading import load_dataset
from tests.support.datasets import get_labels
from tests.support.images import write_images, write_text


def test_lists_give_classes_and_splits(tmp_path):
    write_images(tmp_path, "images/a b.jpg", "images/c.jpg")
    write_text(tmp_path / "train.txt", "images/a b.jpg 0\n")
    write_text(tmp_path / "test.txt", "images/c.jpg\t1\n")
    samples = [(sample.name, sample.split, sample.labels) for sample in load_dataset(tmp_path).samples]
    assert samples == [("images/a b.jpg", "train", ("0",)), ("images/c.jpg", "test", ("1",))]


def test_matching_directories_name_the_class_ids(tmp_path):
    write_text(write_images(tmp_path, "cat/a.jpg", "dog/b.jpg") / "train.txt", "cat/a.jpg 1\ndog/b.jpg 0\n")
    assert get_labels(load_dataset(tmp_path)) == [("cat",), ("dog",)]


def test_class_list_names_the_class_ids(tmp_path):
    write_text(write_images(tmp_path, "a.jpg", "b.jpg") / "train.txt", "a.jpg 1\nb.jpg 0\n")
    write_text(tmp_path / "classes.txt", "dog\ncat\n")
    assert get_labels(load_dataset(tmp_path)) == [("cat",), ("dog",)]
