import json

import pytest

from striate.data.classes import collect_classes
from striate.data.loading import load_dataset
from striate.errors import DatasetError
from tests.support.images import write_images, write_text
from tests.support.scenes import format_voc

IMAGES = [f"{label}/{label} photo_{index}.jpg" for label in ("cat", "dog") for index in range(3)]
NUMBERED_IMAGES = [f"{'ab'[index % 2]}/{index}.jpg" for index in range(6)]


def format_lines(template, images=IMAGES):
    return "".join(template.format(path=path, stem=path.removesuffix(".jpg")) + "\n" for path in images)


ANNOTATION_FILES = {
    "export.xml": "<set>" + format_lines('<image name="{path}"><box x="1"/></image>') + "</set>",
    "export.json": json.dumps([{"url": "https://host/" + path.replace(" ", "%20"), "tag": 1} for path in IMAGES]),
    "metadata.jsonl": format_lines('{{"file_name": "{path}", "label": "x"}}'),
    "faces.unknown": format_lines("{path}\n1\n10 20 30 40"),
    "boxes.txt": format_lines("https://host/{path} 10 20 30 40"),
    "meta/train.txt": format_lines("{stem}"),
    "index.txt": format_lines("7 {path}"),
    "folds.csv": "image,split\n" + format_lines("{path},test"),
}
HARMLESS_FILES = {
    "LICENSE.txt": format_lines("{path} 1 2 3 4"),
    "README.md": format_lines("* {path}: an example"),
    "ATTRIBUTION.txt": format_lines("{path}: Ann Lee"),
    "sources.txt": format_lines("{path} CC-BY by Ann Lee - https://host/1"),
    "photos.csv": "file,photographer,source,license\n" + format_lines("{path},Ann,Commons,CC0"),
    "photos.json": json.dumps([{"file": path, "author": "Ann", "license": "CC0"} for path in IMAGES]),
    "out.csv": "path,label,confidence\n" + format_lines("{path},dog,0.6"),
    "run.csv": "path,predicted\n" + format_lines("{path},dog"),
    "out.jsonl": format_lines('{{"path": "{path}", "label": "dog", "confidence": 0.6}}'),
    "sizes.csv": "image,width,height\n" + format_lines("{path},16,16"),
    "files.txt": format_lines("./{path}"),
    "hashes.txt": format_lines("0123456789abcdef" * 2 + "  {path}"),
    "notes.txt": format_lines("{path} is blurred, check it", IMAGES[:2]),
}


@pytest.mark.parametrize("file_name", ANNOTATION_FILES)
def test_unread_file_that_names_most_images_is_rejected(tmp_path, file_name):
    write_text(write_images(tmp_path, *IMAGES) / file_name, ANNOTATION_FILES[file_name])
    with pytest.raises(DatasetError, match=f"naming most of the images.*{file_name}.*labels='folders'"):
        load_dataset(tmp_path)


@pytest.mark.parametrize("options", [{"labels": "folders"}, {"task": "classify"}])
def test_explicit_option_overrides_the_check(tmp_path, options):
    write_text(write_images(tmp_path, *IMAGES) / "export.xml", ANNOTATION_FILES["export.xml"])
    assert collect_classes(load_dataset(tmp_path, **options).samples) == ["cat", "dog"]


@pytest.mark.parametrize("file_name", HARMLESS_FILES)
def test_attributions_predictions_and_listings_are_accepted(tmp_path, file_name):
    write_text(write_images(tmp_path, *IMAGES) / file_name, HARMLESS_FILES[file_name])
    assert collect_classes(load_dataset(tmp_path).samples) == ["cat", "dog"]


def test_numbers_in_a_log_do_not_name_numbered_images(tmp_path):
    write_text(write_images(tmp_path, *NUMBERED_IMAGES) / "epochs.json", json.dumps(list(range(10))))
    assert len(load_dataset(tmp_path).samples) == 6


@pytest.mark.parametrize(
    ("path_pattern", "text"),
    [
        ("label_2/{}.txt", "Car 0.00 0 -1.58 587.01 173.33 614.12 200.12"),
        ("ann/{}.jpg.json", '{"objects": []}'),
        ("truth/GT_{}.mat", "MATLAB"),
        ("points/{}_landmarks.pts", "1 2"),
    ],
)
def test_unread_file_per_image_is_rejected(tmp_path, path_pattern, text):
    write_images(tmp_path, *NUMBERED_IMAGES)
    for index in range(6):
        write_text(tmp_path / path_pattern.format(index), text)
    with pytest.raises(DatasetError, match=f"named after most of the images.*{path_pattern.format(0)}"):
        load_dataset(tmp_path)


def test_camera_sidecars_are_accepted(tmp_path):
    for path in NUMBERED_IMAGES:
        write_text(write_images(tmp_path, path) / path.replace(".jpg", ".xmp"), "<x:xmpmeta/>")
    assert len(load_dataset(tmp_path).samples) == 6


def test_single_class_beside_an_annotation_file_is_rejected(tmp_path):
    write_text(write_images(tmp_path, "1.jpg", "2.jpg") / "_annotations.coco.json", "")
    with pytest.raises(DatasetError, match=r"_annotations\.coco\.json.*one class"):
        load_dataset(tmp_path)


def test_stray_known_annotation_does_not_hide_the_unread_file(tmp_path):
    write_images(tmp_path, *IMAGES, "extra/1.jpg")
    write_text(tmp_path / "extra/1.xml", format_voc((16, 16), [("x", (1, 1, 5, 5))]))
    write_text(tmp_path / "metadata.jsonl", ANNOTATION_FILES["metadata.jsonl"])
    with pytest.raises(DatasetError, match=r"metadata\.jsonl.*only 1 of the images"):
        load_dataset(tmp_path)
