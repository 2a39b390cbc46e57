import csv
import json

import pytest

from striate.data.loading import load_dataset
from striate.errors import DatasetError
from tests.support.datasets import get_boxes, get_labels, get_problem_paths
from tests.support.images import write_images, write_text

RECTANGLE = {"name": "rect", "x": 1, "y": 2, "width": 3, "height": 4}


def make_entry(shape=RECTANGLE, **attributes):
    regions = [{"shape_attributes": shape, "region_attributes": attributes}]
    return {"filename": "a.png", "size": 9, "regions": regions, "file_attributes": {}}


def load_export(root, content, **options):
    write_text(write_images(root, "a.png") / "via.json", json.dumps(content))
    return load_dataset(root, **options)


@pytest.mark.parametrize(
    ("shape", "box"),
    [
        (RECTANGLE, (1, 2, 4, 6)),
        ({"name": "polygon", "all_points_x": [1, 9, 5], "all_points_y": [2, 2, 8]}, (1, 2, 9, 8)),
        ({"name": "polyline", "all_points_x": [1, 9, 5, 2], "all_points_y": [2, 2, 8, 3]}, (1, 2, 9, 8)),
        ({"name": "circle", "cx": 8, "cy": 7, "r": 2}, (6, 5, 10, 9)),
        ({"name": "ellipse", "cx": 8, "cy": 8, "rx": 4, "ry": 1, "theta": 1.5708}, (7, 4, 9, 12)),
    ],
)
def test_shape_gives_its_box(tmp_path, shape, box):
    assert get_boxes(load_export(tmp_path, {"a.png9": make_entry(shape, animal="cat")})) == [("cat", box)]


def test_open_polyline_is_not_an_object(tmp_path):
    with pytest.raises(DatasetError, match="only points and lines"):
        load_export(tmp_path, [make_entry({"name": "polyline", "all_points_x": [1, 5, 9], "all_points_y": [2, 8, 2]})])


def test_project_file_with_checkbox_attribute_is_read(tmp_path):
    project = {"_via_settings": {}, "_via_img_metadata": {"a.png9": make_entry(animal={"cat": True, "dog": False})}}
    assert get_labels(load_export(tmp_path, project)) == [("cat",)]


def test_version_1_regions_without_attributes_are_one_class(tmp_path):
    entry = make_entry()
    entry["regions"] = dict(enumerate(entry["regions"]))
    assert get_labels(load_export(tmp_path, {"a.png9": entry})) == [("object",)]


def test_several_attributes_require_a_choice(tmp_path):
    with pytest.raises(DatasetError, match=r"'animal', 'pose'.*task='detect'.*label_column"):
        load_export(tmp_path, {"a.png9": make_entry(animal="cat", pose="left")})
    assert get_labels(load_dataset(tmp_path, task="detect", label_column="pose")) == [("left",)]


def test_file_attribute_is_a_class(tmp_path):
    dataset = load_export(tmp_path, {"a.png9": make_entry() | {"regions": [], "file_attributes": {"animal": "cat"}}})
    assert (dataset.task, get_labels(dataset)) == ("classify", [("cat",)])


def test_csv_export_is_read(tmp_path):
    header = "filename file_size file_attributes region_count region_id region_shape_attributes region_attributes"
    with (write_images(tmp_path, "a.png") / "via.csv").open("w", newline="") as file:
        csv.writer(file).writerows(
            [header.split(), ["a.png", 9, "{}", 1, 0, json.dumps(RECTANGLE), '{"animal":"cat","pose":undefined}']]
        )
    assert get_boxes(load_dataset(tmp_path)) == [("cat", (1, 2, 4, 6))]


def test_damaged_csv_cell_costs_only_its_region(tmp_path):
    header = ["filename", "file_attributes", "region_shape_attributes", "region_attributes"]
    with (write_images(tmp_path, "a.png") / "via.csv").open("w", newline="") as file:
        csv.writer(file).writerows([header, ["a.png", "{}", "{", "{}"], ["a.png", "{}", json.dumps(RECTANGLE), "{}"]])
    dataset = load_dataset(tmp_path)
    assert (get_boxes(dataset), get_problem_paths(dataset, "bad_annotation")) == ([("object", (1, 2, 4, 6))], ["a.png"])
