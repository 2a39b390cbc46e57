import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

from striate.data.listing import list_directory
from striate.data.loading import load_dataset
from striate.data.saved_predictions import find_saved_predictions
from striate.errors import DatasetError
from striate.io.prediction_record import RECORD_NAME, record_prediction
from striate.visualization.masks import make_palette_image
from tests.support.images import make_image, save_image, write_color_classes, write_text
from tests.support.scenes import write_scenes


def write_unrecorded_detections(directory):
    save_image(make_image(0), directory / "0.jpg", quality=88)
    write_text(directory / "classes.txt", "red\n")
    write_text(directory / "labels/0.txt", "0 0.5 0.5 0.2 0.2\n")
    images = [{"id": 1, "file_name": "0.png", "width": 128, "height": 96}]
    annotations = [{"id": 1, "image_id": 1, "category_id": 1, "bbox": [1, 1, 9, 9], "score": 0.9}]
    coco = {"info": {}, "images": images, "annotations": annotations, "categories": [{"id": 1, "name": "red"}]}
    write_text(directory / "coco.json", json.dumps(coco))


def write_unrecorded_masks(directory, quality=88):
    save_image(make_image(0), directory / "0.jpg", quality=quality)
    write_text(directory / "classes.txt", "background\nred\n")
    save_image(make_palette_image(np.eye(64, 80, dtype=np.uint8)), directory / "masks/0.png")


def write_unrecorded_captions(directory, quality=88):
    image = make_image(0)
    image.paste("white", (0, 0, 40, 10))
    save_image(image, directory / "0.jpg", quality=quality)
    write_text(directory / "0.txt", "a red disc\n")


def find_predictions(root):
    return find_saved_predictions(list_directory(root))


@pytest.mark.parametrize(
    ("write_predictions", "annotation_format"),
    [
        (write_unrecorded_detections, "voc"),
        (write_unrecorded_masks, "classes"),
        (write_unrecorded_captions, "captions"),
    ],
)
def test_unrecorded_predictions_are_skipped(write_predictions, annotation_format, tmp_path):
    write_scenes(tmp_path, 3, annotation_format)
    expected = load_dataset(tmp_path)
    write_predictions(tmp_path / "found")
    dataset = load_dataset(tmp_path)
    assert (dataset.samples, dataset.has_predicted_labels) == (expected.samples, False)


@pytest.mark.parametrize("write_annotations", [write_unrecorded_masks, write_unrecorded_captions])
def test_annotations_in_the_layout_of_predictions_are_read(write_annotations, tmp_path):
    write_annotations(tmp_path / "batch", quality=90)
    assert not find_predictions(tmp_path)


@pytest.mark.parametrize("labels", ["found", "found/labels", "found/coco.json"])
def test_unrecorded_predictions_given_as_labels_are_marked(labels, tmp_path):
    write_scenes(tmp_path, 3, "voc")
    write_unrecorded_detections(tmp_path / "found")
    assert load_dataset(tmp_path, labels=labels).has_predicted_labels


def test_empty_record_declares_that_there_are_no_predictions(tmp_path):
    write_unrecorded_masks(tmp_path / "found")
    (tmp_path / "found" / RECORD_NAME).touch()
    assert not find_predictions(tmp_path)


def test_unrecorded_copies_of_labeled_images_are_skipped_and_the_originals_are_not(tmp_path):
    write_color_classes(tmp_path / "photos", 2)
    shutil.copytree(tmp_path / "photos", tmp_path / "sorted", copy_function=shutil.copyfile)
    for path in (tmp_path / "photos").glob("*/*"):
        os.utime(path, (0, 0))
    assert {path.partition("/")[0] for path in find_predictions(tmp_path)} == {"sorted"}


def test_images_sorted_by_hand_from_a_flat_directory_are_read(tmp_path):
    write_color_classes(tmp_path / "sorted", 2)
    shutil.copytree(tmp_path / "sorted/red", tmp_path / "raw")
    for path in (tmp_path / "raw").iterdir():
        os.utime(path, (0, 0))
    assert not find_predictions(tmp_path)


def test_record_in_the_data_directory_hides_only_its_files(tmp_path):
    write_color_classes(tmp_path, 2)
    record_prediction(tmp_path, save_image(make_image(9), tmp_path / "red/new.png"))
    assert len(load_dataset(tmp_path).samples) == 6


def test_error_names_the_skipped_predictions():
    save_image(make_image(0), Path("data/0.png"))
    write_unrecorded_detections(Path("data/found"))
    with pytest.raises(DatasetError, match="Skipped 4 files that `predict` saved"):
        load_dataset("data", task="detect")
