import csv
import json

import numpy as np
import pytest

from striate.data.loading import load_dataset
from striate.errors import DatasetError
from tests.support.datasets import get_boxes, get_instances, get_labels, get_problem_paths, get_splits
from tests.support.images import write_sized_images, write_text

SIZE = (200, 100)
IMAGE_SIZE = {"original_width": 200, "original_height": 100}
RECTANGLE = {"x": 50, "y": 20, "width": 10, "height": 40, "rectanglelabels": ["car"]}
BOX = (100, 20, 120, 60)


def make_result(value, **fields):
    return {"from_name": "label", "to_name": "image", "value": value} | IMAGE_SIZE | fields


def make_task(*results, image="/data/upload/1/0123abcd-a.png"):
    return {"data": {"photo": image}, "annotations": [{"result": results}]}


def load_export(root, *tasks, **options):
    write_text(write_sized_images(root, SIZE, "a.png", "b c.png") / "export.json", json.dumps(tasks))
    return load_dataset(root, **options)


@pytest.mark.parametrize(
    ("value", "box"),
    [
        (RECTANGLE, BOX),
        (RECTANGLE | {"rotation": 90}, (60, 20, 100, 40)),
        ({"points": [[0, 0], [50, 0], [50, 50]], "polygonlabels": ["car"]}, (0, 0, 100, 50)),
        ({"x": 50, "y": 50, "radiusX": 10, "radiusY": 10, "ellipselabels": ["car"]}, (80, 40, 120, 60)),
    ],
)
def test_percentages_become_pixels(tmp_path, value, box):
    assert get_boxes(load_export(tmp_path, make_task(make_result(value)))) == [("car", box)]


def test_brush_mask_is_the_alpha_channel(tmp_path):
    header = f"{4 * 3 * 2:032b}{7:05b}" + "".join(f"{bit_count - 1:04b}" for bit_count in (3, 4, 8, 16))
    transparent_pixel = f"100{3:03b}{0:08b}"
    literal_pixel = f"000{3:03b}" + "".join(f"{value:08b}" for value in (0, 0, 0, 255))
    bits = header + transparent_pixel + literal_pixel + f"101{7:04b}{255:08b}" + 2 * transparent_pixel
    run_lengths = np.packbits(list(map(int, bits))).tolist()
    result = make_result({"rle": run_lengths, "brushlabels": ["car"]}, original_width=3, original_height=2)
    write_text(write_sized_images(tmp_path, (3, 2), "a.png") / "export.json", json.dumps([make_task(result)]))
    (instance,) = get_instances(load_dataset(tmp_path))
    assert instance.to_mask().to_array().tolist() == [[0, 1, 1], [1, 0, 0]]


def test_region_and_labels_with_one_id_are_one_object(tmp_path):
    geometry = {"x": 50, "y": 20, "width": 10, "height": 40}
    task = make_task(make_result(geometry, id="r"), make_result(geometry | {"labels": ["car"]}, id="r"))
    assert get_boxes(load_export(tmp_path, task)) == [("car", BOX)]


@pytest.mark.parametrize("url", ["/data/local-files/?d=photos/b%20c.png", "https://host/b%20c.png?token=1"])
def test_url_finds_its_image(tmp_path, url):
    assert list(get_splits(load_export(tmp_path, make_task(make_result(RECTANGLE), image=url)))) == ["b c.png"]


def test_skipped_task_and_its_predictions_are_not_used(tmp_path):
    skipped_task = {
        "data": {"photo": "b c.png"},
        "annotations": [{"result": [], "was_cancelled": True}],
        "predictions": [{"result": [make_result(RECTANGLE)]}],
    }
    dataset = load_export(tmp_path, make_task(make_result(RECTANGLE)), skipped_task)
    assert get_problem_paths(dataset, "unlabelled") == ["b c.png"]


def test_ground_truth_annotation_takes_precedence(tmp_path):
    task = make_task(make_result(RECTANGLE | {"rectanglelabels": ["bus"]}))
    task["annotations"].insert(0, {"result": [make_result(RECTANGLE)], "ground_truth": True})
    assert get_boxes(load_export(tmp_path, task)) == [("car", BOX)]


def test_several_choice_controls_require_a_choice(tmp_path):
    task = make_task(*(make_result({"choices": [f"{name} 1"]}, from_name=name) for name in ("weather", "road")))
    with pytest.raises(DatasetError, match=r"'road', 'weather'.*label_column"):
        load_export(tmp_path, task)
    assert get_labels(load_dataset(tmp_path, label_column="road")) == [("road 1",)]


def test_json_min_export_gives_regions(tmp_path):
    task = {"image": "a.png", "label": [RECTANGLE | IMAGE_SIZE], "annotation_id": 1}
    assert get_boxes(load_export(tmp_path, task)) == [("car", BOX)]


def test_json_min_export_gives_choices(tmp_path):
    bookkeeping = {"annotator": 1, "annotation_id": 1, "created_at": "2025", "lead_time": 1.5}
    tasks = [{"image": "a.png", "kind": "x"}, {"image": "b c.png", "kind": {"choices": ["x", "y"]}}]
    assert get_labels(load_export(tmp_path, *(task | bookkeeping for task in tasks))) == [("x",), ("x", "y")]


@pytest.mark.parametrize(
    ("cell", "task", "labels"),
    [
        (json.dumps([RECTANGLE | IMAGE_SIZE]), "detect", ("car",)),
        ("car", "classify", ("car",)),
        (json.dumps({"choices": ["car", "red, dark"]}), "classify", ("car", "red, dark")),
    ],
)
def test_csv_export_gives_regions_or_choices(tmp_path, cell, task, labels):
    write_sized_images(tmp_path, SIZE, "a.png")
    with (tmp_path / "export.csv").open("w", newline="") as file:
        header = ["annotation_id", "annotator", "answer", "created_at", "id", "image", "lead_time"]
        csv.writer(file).writerows([header, [7, 1, cell, "2025", 9, "/data/upload/1/0123abcd-a.png", 1.5]])
    dataset = load_dataset(tmp_path)
    assert (dataset.task, get_labels(dataset)) == (task, [labels])


def test_damaged_csv_cell_costs_only_its_image(tmp_path):
    cell = json.dumps([RECTANGLE | IMAGE_SIZE])
    with (write_sized_images(tmp_path, SIZE, "a.png", "b.png") / "export.csv").open("w", newline="") as file:
        csv.writer(file).writerows([["image", "label"], ["a.png", cell], ["b.png", cell[:-9]]])
    dataset = load_dataset(tmp_path)
    assert (get_boxes(dataset), get_problem_paths(dataset, "bad_annotation")) == ([("car", BOX)], ["b.png"])
