import pytest

from striate.data.loading import load_dataset
from tests.support.datasets import get_labels
from tests.support.images import write_images


@pytest.mark.parametrize("separator", [".", "_"])
def test_names_give_classes_beside_an_unlabeled_test_directory(tmp_path, separator):
    names = [f"train/{label}{separator}{index}.jpg" for label in ("cat", "dog") for index in range(2)]
    dataset = load_dataset(write_images(tmp_path, *names, "test1/1.jpg"))
    assert get_labels(dataset) == [("cat",), ("cat",), ("dog",), ("dog",)]


@pytest.mark.parametrize("prefixes", [("north_", "south_"), ("IMG.", "DSC.")])
def test_prefixes_in_one_directory_are_one_class(tmp_path, prefixes):
    write_images(tmp_path, *(f"{prefix}{index}.jpg" for prefix in prefixes for index in range(2)))
    assert set(get_labels(load_dataset(tmp_path))) == {(tmp_path.name,)}
