"""`check` with a report, and its count of objects."""

import base64
import io
import json
import re
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import striate
from striate.errors import InvalidParameterError, OutputExistsError
from tests.support.cli_in_process import invoke_cli_json
from tests.support.images import make_image, save_image, write_color_classes, write_images, write_text

GRAY_IMAGE = Image.new("RGB", (320, 320), (128, 128, 128))


def write_coco(root):
    """One image with a cat, a dog and a crowd of cats."""
    save_image(GRAY_IMAGE, root / "a.png")
    annotations = [
        {"image_id": 1, "category_id": category_id, "bbox": [left, 100, 60, 60], "iscrowd": is_crowd}
        for category_id, left, is_crowd in [(1, 20, 0), (2, 120, 0), (1, 220, 1)]
    ]
    document = {
        "images": [{"id": 1, "file_name": "a.png", "width": 320, "height": 320}],
        "categories": [{"id": 1, "name": "cat"}, {"id": 2, "name": "dog"}],
        "annotations": annotations,
    }
    return write_text(root / "coco.json", json.dumps(document)).parent


def make_report(root, tmp_path):
    striate.check(root, report=tmp_path / "report.html")
    return (tmp_path / "report.html").read_text()


def decode_figures(page):
    contents = re.findall(r'src="data:image/jpeg;base64,([^"]+)"', page)
    return [np.asarray(Image.open(io.BytesIO(base64.b64decode(content))), int) for content in contents]


@pytest.mark.parametrize(("ignore", "expected_count"), [(None, 2), ("dog", 1)])
def test_object_count_excludes_crowds_and_ignored_classes(tmp_path, ignore, expected_count):
    assert striate.check(write_coco(tmp_path), ignore=ignore).to_json()["object_count"] == expected_count


def test_object_count_is_null_for_classification(color_dataset):
    assert striate.check(color_dataset).to_json()["object_count"] is None


def test_boxes_are_drawn_at_their_coordinates(tmp_path):
    (figure,) = decode_figures(make_report(write_coco(tmp_path / "data"), tmp_path))
    saturation = np.ptp(figure[130], axis=1)
    assert (saturation[[20, 79, 120, 179]] > 60).all()
    assert (saturation[[50, 100, 220]] < 20).all()


def test_mask_is_drawn_beside_its_image(tmp_path):
    mask = np.zeros((320, 320), np.uint8)
    mask[:100] = 255
    save_image(GRAY_IMAGE, tmp_path / "data/images/a.png")
    save_image(Image.fromarray(mask), tmp_path / "data/masks/a.png")
    _, figure = decode_figures(make_report(tmp_path / "data", tmp_path))
    assert (np.ptp(figure[[50, 200], -50], axis=1) > 40).tolist() == [True, False]


def test_captions_are_shown_as_text(tmp_path):
    for name in "abc":
        write_images(tmp_path / "data", f"{name}.png")
        write_text(tmp_path / f"data/{name}.txt", f"A sign that says <script> in color {name}.")
    assert "says &lt;script&gt; in color b." in make_report(tmp_path / "data", tmp_path)


def test_each_class_has_examples_and_problems_are_listed(tmp_path):
    write_text(write_color_classes(tmp_path / "data", 2) / "red/broken.jpg", "no image")
    page = make_report(tmp_path / "data", tmp_path)
    assert re.findall("<h3>(.*)</h3>", page) == ["blue", "green", "red"]
    assert len(decode_figures(page)) == 6
    assert "red/broken.jpg" in page


def test_in_memory_images_without_classes_are_shown(tmp_path):
    striate.check([make_image(seed) for seed in range(3)], task="generate", report=tmp_path / "report.html")
    assert len(decode_figures((tmp_path / "report.html").read_text())) == 3


@pytest.mark.parametrize(("name", "error_type"), [("old.html", OutputExistsError), ("new.txt", InvalidParameterError)])
def test_report_path_is_validated_before_the_data_is_read(tmp_path, name, error_type):
    write_text(tmp_path / "old.html", "")
    with pytest.raises(error_type):
        striate.check(tmp_path / "missing", report=tmp_path / name)


def test_command_overwrites_a_report_and_prints_json(tmp_path):
    path = write_text(tmp_path / "old.html", "")
    (output,) = invoke_cli_json("check", write_coco(tmp_path / "data"), "--report", path, "--overwrite")
    assert output["object_count"] == 2
    assert "2 objects" in path.read_text()


def test_report_does_not_import_torch(tmp_path):
    script = "import sys, striate; striate.check(sys.argv[1], report='r.html'); assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", script, write_coco(tmp_path)], check=True)
