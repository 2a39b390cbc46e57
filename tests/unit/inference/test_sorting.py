from pathlib import Path
from types import SimpleNamespace

import pytest

from striate.inference.prediction import SpecialCategory
from striate.inference.sorting import ImageSorter
from tests.support.images import make_image, save_image


def make_prediction(category):
    return SimpleNamespace(error=None, value_range=None, get_categories=lambda: [category])


def sort_one_image_per_category(classes, categories):
    """Return the directory name that each category gets."""
    sorter = ImageSorter(Path("sorted"), classes)
    for index, category in enumerate(categories):
        sorter.copy_image(make_prediction(category), save_image(make_image(index), Path(f"{index}.png")))
    return [path.parent.name for path in sorted(Path("sorted").glob("*/*"), key=lambda path: path.name)]


@pytest.mark.parametrize("classes", [["<5mm", ">5mm"], ["a/b", "a_b", "a:b"], ["x" * 80 + "1", "x" * 80 + "2"]])
def test_classes_never_share_a_directory(classes):
    assert len(set(sort_one_image_per_category(classes, classes))) == len(classes)


def test_directory_does_not_depend_on_prediction_order():
    assert sort_one_image_per_category(["<5mm", ">5mm"], [">5mm"]) == ["_5mm-2"]


def test_legal_class_name_is_kept():
    categories = [SpecialCategory.NO_OBJECTS, "nothing"]
    assert sort_one_image_per_category(["nothing"], categories) == ["nothing-2", "nothing"]


def test_class_name_cannot_leave_the_output_directory():
    assert len(sort_one_image_per_category(["../x"], ["../x"])) == 1


def test_same_name_gets_a_number_unless_the_content_is_equal():
    sorter = ImageSorter(Path("sorted"), ["cat"])
    for directory, seed in (("a", 0), ("b", 1), ("c", 0)):
        sorter.copy_image(make_prediction("cat"), save_image(make_image(seed), Path(directory, "same.png")))
    assert sorted(path.name for path in Path("sorted/cat").iterdir()) == ["same-2.png", "same.png"]
