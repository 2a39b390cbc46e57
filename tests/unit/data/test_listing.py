from hypothesis import given
from hypothesis import strategies as st

from striate.data.listing import list_directory, natural_sort_key
from tests.support.images import write_images, write_text


@given(st.lists(st.integers(0, 10**6), unique=True))
def test_natural_order_is_numeric_order(numbers):
    names = [f"class {number}" for number in numbers]
    assert sorted(names, key=natural_sort_key) == [f"class {number}" for number in sorted(numbers)]


def test_annotations_named_like_licenses_are_listed(tmp_path):
    write_images(tmp_path, "license_plate_1.jpg")
    for name in ("LICENSE-MIT", "licenses.csv", "README.dataset.txt", "license_plate_1.txt", "license_plates.csv"):
        write_text(tmp_path / name, "text")
    assert list_directory(tmp_path).other_files == ["license_plate_1.txt", "license_plates.csv"]


def test_saved_models_are_not_listed(tmp_path):
    write_images(tmp_path, "cat/1.png", "run/preview.png")
    write_text(tmp_path / "run/model.json", "{}")
    write_text(tmp_path / "run/model.onnx", "")
    assert list_directory(tmp_path).images == ["cat/1.png"]
