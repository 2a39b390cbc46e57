"""Behavior that the object formats share."""

import json
import warnings

import numpy as np
import pytest
from PIL import Image, ImageOps
from pycocotools import mask as coco_mask

from striate.data.classes import get_dataset_classes
from striate.data.loading import load_dataset
from striate.errors import DatasetError, InvalidParameterError
from tests.support.datasets import count_problem_paths, get_boxes_by_file_name
from tests.support.images import make_image, save_image, write_text
from tests.support.scenes import format_coco, format_voc, format_yolo, make_scene

SIZE = (128, 96)
CLASS_NAMES = ["red", "blue"]
RED_BOX = (10, 20, 50, 60)
OBJECTS = [("red", RED_BOX)]


def write_scene_images(root, *paths):
    for index, path in enumerate(paths):
        save_image(make_image(index, SIZE), root / path)


def test_all_formats_give_the_same_boxes(tmp_path):
    formats = ("voc", "coco", "yolo", "labelme")
    objects_by_name = {}
    for index in range(5):
        image, objects = make_scene(index, object_count=index)
        objects_by_name[f"{index}.png"] = objects
        for format_name in formats:
            save_image(image, tmp_path / format_name / f"images/{index}.png")
        write_text(tmp_path / f"voc/annots/{index}.xml", format_voc(SIZE, objects))
        write_text(tmp_path / f"yolo/labels/{index}.txt", format_yolo(SIZE, objects, CLASS_NAMES))
        shapes = [{"label": label, "points": [box[2:], box[:2]], "shape_type": "rectangle"} for label, box in objects]
        write_text(tmp_path / f"labelme/images/{index}.json", json.dumps({"shapes": shapes}))
    write_text(tmp_path / "yolo/classes.txt", "red\nblue\n")
    scenes = {name: (SIZE, objects) for name, objects in objects_by_name.items()}
    write_text(tmp_path / "coco/a.json", format_coco(scenes, {"all": 0, "red": 3, "blue": 9}))

    datasets = [load_dataset(tmp_path / format_name) for format_name in formats]
    assert [dataset.task for dataset in datasets] == ["detect"] * 4
    assert [get_boxes_by_file_name(dataset) for dataset in datasets] == [objects_by_name] * 4
    voc_samples, coco_samples, yolo_samples = (
        [(sample.name, sample.labels, sample.split, sample.annotation) for sample in dataset.samples]
        for dataset in datasets[:3]
    )
    assert voc_samples == coco_samples == yolo_samples
    assert get_dataset_classes(datasets[1]) == CLASS_NAMES
    assert [dataset.has_fixed_class_ids for dataset in datasets] == [False, False, True, False]


def test_all_formats_give_the_same_polygons(tmp_path):
    vertices = [[16, 12], [112, 24], [64, 84]]
    polygon = np.ravel(vertices).tolist()
    write_scene_images(tmp_path, "coco/a.jpg", "yolo/a.jpg", "labelme/a.jpg")
    scenes = {"a.jpg": (SIZE, [("0", (16, 12, 112, 84), {"segmentation": [polygon]})])}
    write_text(tmp_path / "coco/all.json", format_coco(scenes, {"0": 1}))
    write_text(tmp_path / "yolo/a.txt", "0 " + " ".join(map(str, (np.array(vertices) / SIZE).ravel())))
    shape = {"label": "0", "points": vertices, "shape_type": "polygon"}
    write_text(tmp_path / "labelme/a.json", json.dumps({"shapes": [shape]}))

    datasets = [load_dataset(tmp_path / format_name) for format_name in ("coco", "yolo", "labelme")]
    assert {dataset.task for dataset in datasets} == {"instances"}
    assert len({dataset.samples[0].annotation for dataset in datasets}) == 1
    annotation = load_dataset(tmp_path / "coco", task="segment").samples[0].annotation
    class_map = annotation.to_class_map(["background", "0"])
    # pycocotools warns about its own use of `__array__`.
    with warnings.catch_warnings(action="ignore"):
        expected = coco_mask.decode(coco_mask.frPyObjects([polygon], 96, 128))[..., 0]
    assert (class_map != expected).sum() < 0.02 * class_map.sum()


def test_faulty_boxes_are_repaired_and_counted(tmp_path):
    write_scene_images(tmp_path, "a.jpg")
    boxes = [(5, 5, 5, 30), (100, 50, 133, 90), (40, 40, 10, 10), (10, 10, 40, 40)]
    write_text(tmp_path / "a.xml", format_voc(SIZE, [("x", box) for box in boxes]))
    dataset = load_dataset(tmp_path)
    assert get_boxes_by_file_name(dataset) == {"a.jpg": [("x", (100, 50, 128, 90)), ("x", (10, 10, 40, 40))]}
    assert count_problem_paths(dataset) == {"empty_box": 1, "clipped_box": 1, "swapped_corners": 1, "repeated_box": 1}


def test_few_missing_files_mean_background(tmp_path):
    write_scene_images(tmp_path, *(f"images/{index}.jpg" for index in range(8)), "test/9.jpg")
    for index in range(7):
        write_text(tmp_path / f"labels/{index}.txt", format_yolo(SIZE, OBJECTS if index else [], CLASS_NAMES))
    dataset = load_dataset(tmp_path)
    assert [len(sample.annotation.instances) for sample in dataset.samples] == [0, 1, 1, 1, 1, 1, 1, 0]
    assert count_problem_paths(dataset) == {"missing_annotation": 1, "unlabelled": 1}


def test_many_missing_files_are_rejected(tmp_path):
    write_scene_images(tmp_path, *(f"images/{index}.jpg" for index in range(8)))
    for index in range(3):
        write_text(tmp_path / f"labels/{index}.txt", format_yolo(SIZE, OBJECTS, CLASS_NAMES))
    with pytest.raises(DatasetError, match="5 of 8 images have no annotation file"):
        load_dataset(tmp_path)


@pytest.mark.parametrize("line", ["0 64 48 20 20", "5 0.5 0.5 0.1 0.1", "0 0.5 nan 0.1 0.1", "0 0.5 0.5"])
def test_damaged_file_skips_its_image(tmp_path, line):
    write_scene_images(tmp_path, *(f"{index}.jpg" for index in range(4)))
    write_text(tmp_path / "classes.txt", "red")
    for index in range(4):
        write_text(tmp_path / f"{index}.txt", format_yolo(SIZE, OBJECTS, CLASS_NAMES) if index else line)
    dataset = load_dataset(tmp_path)
    assert list(get_boxes_by_file_name(dataset)) == ["1.jpg", "2.jpg", "3.jpg"]
    (problem,) = dataset.problems
    assert problem.kind == "bad_annotation"
    assert "0.txt" in problem.message
    assert str(tmp_path) not in problem.message


@pytest.mark.parametrize("exif_orientation", [5, 6, 7, 8])
def test_boxes_follow_the_declared_frame_under_exif_rotation(tmp_path, exif_orientation):
    stored_image = Image.new("RGB", SIZE)
    stored_image.paste((255, 255, 255), RED_BOX)
    exif = Image.Exif()
    exif[0x0112] = exif_orientation
    with Image.open(save_image(stored_image, tmp_path / "a.png", exif=exif)) as image:
        upright_image = ImageOps.exif_transpose(image)
    for size, box in ((SIZE, RED_BOX), (upright_image.size, upright_image.getbbox())):
        write_text(tmp_path / "a.xml", format_voc(size, [("red", box)]))
        assert get_boxes_by_file_name(load_dataset(tmp_path)) == {"a.png": [("red", upright_image.getbbox())]}


def test_size_mismatch_states_both_sizes(tmp_path):
    write_scene_images(tmp_path, "a.jpg")
    write_text(tmp_path / "a.xml", format_voc((96, 128), OBJECTS))
    with pytest.raises(DatasetError, match=r"96 x 128.*128 x 96"):
        load_dataset(tmp_path)


def test_two_annotation_directories_require_a_choice(tmp_path):
    write_scene_images(tmp_path, "images/a.jpg")
    write_text(tmp_path / "boxes/labels/a.txt", "0 0.5 0.5 0.2 0.2")
    write_text(tmp_path / "shapes/labels/a.txt", "0 0.1 0.1 0.9 0.1 0.5 0.9")
    with pytest.raises(DatasetError, match="labels="):
        load_dataset(tmp_path)
    assert [load_dataset(tmp_path, labels=name).task for name in ("boxes", "shapes")] == ["detect", "instances"]


def test_ignored_class_is_kept_as_unscored_regions(tmp_path):
    write_scene_images(tmp_path, "a.jpg")
    write_text(tmp_path / "a.xml", format_voc(SIZE, [*OBJECTS, ("blue", (1, 1, 9, 9))]))
    (sample,) = load_dataset(tmp_path, ignore="blue").samples
    assert sample.labels == ("red",)
    assert [instance.is_scored for instance in sample.annotation.instances] == [True, False]
    with pytest.raises(InvalidParameterError, match="no such class"):
        load_dataset(tmp_path, ignore="green")
