"""Damaged label files give samples or a `StriateError`. STRIATE_FUZZ_ROUNDS lengthens the search."""

import contextlib
import json
import os
import random
import struct

import pytest
from hypothesis import given
from hypothesis import strategies as st

from striate.data.classes import collect_classes
from striate.data.loading import load_dataset
from striate.errors import DatasetError, StriateError
from striate.structures.annotations import ObjectAnnotations, SemanticMask
from tests.support.images import make_image, save_image, write_text
from tests.support.mutation import mutate_bytes
from tests.support.scenes import draw_mask, format_coco, format_voc, format_yolo

ROUND_COUNT = int(os.environ.get("STRIATE_FUZZ_ROUNDS", 120))
SIZE = (24, 16)
OBJECTS = [("red", (2, 2, 9, 9)), ("blue", (11, 3, 20, 14))]
SEGMENTATIONS = [
    [[2, 2, 9, 2, 9, 9]],
    {"size": [16, 24], "counts": [35, 5, 11, 5, 328]},
    {"size": [16, 24], "counts": "S15;0m9"},
]
COCO_SCENES = {
    f"{index}.png": (SIZE, [(*OBJECTS[index % 2], {"segmentation": segmentation, "iscrowd": 0})])
    for index, segmentation in enumerate(SEGMENTATIONS)
}
COCO_CAPTIONS = {
    "images": [{"id": index, "file_name": f"{index}.png"} for index in range(3)],
    "annotations": [{"image_id": index, "caption": "a red disc"} for index in range(3)],
}
LABELME_SHAPES = [
    {"label": "red", "points": [[2, 2], [9, 2], [9, 9]], "shape_type": "polygon", "group_id": 1},
    {"label": "blue", "points": [[12, 8], [15, 8]], "shape_type": "circle"},
    {"label": "blue", "points": [[1, 1], [5, 8]], "shape_type": "rectangle"},
]


def make_sidecars(suffix, text):
    return {f"{index}{suffix}": text for index in range(3)}


VALID_FILES = {
    "voc": make_sidecars(".xml", format_voc(SIZE, OBJECTS))
    | {"ImageSets/Main/train.txt": "0\n1\n", "ImageSets/Main/val.txt": "2\n"},
    "coco": {"instances.json": format_coco(COCO_SCENES, {"red": 1, "blue": 5})},
    "yolo": make_sidecars(".txt", format_yolo(SIZE, OBJECTS, ["red", "blue"]) + "0 0.1 0.1 0.5 0.1 0.5 0.9\n")
    | {"data.yaml": "train: [images]\nval: val\nnames:\n  0: red\n  1: blue\n"},
    "labelme": make_sidecars(".json", json.dumps({"shapes": LABELME_SHAPES, "imageWidth": 24, "imageHeight": 16})),
    "table": {"labels.csv": 'filename,label,split,patient\n0.png,"a,b",train,1\n1.png,b,train,2\n2,a,val,3\n'},
    "indicator table": {"labels.tsv": "Title\nid\tcat\tdog\n0\t1\t0\n1\t0\t1\n2\t1\t1\n"},
    "tokens": {"a.token.txt": "".join(f"{index}.png#0\tA red disc, here .\n" for index in range(3))},
    "caption table": {"captions.txt": 'image,caption,split\n0.png,"a, b",train\n1.png,a c,train\n2.png,d,test\n'},
    "coco captions": {"captions.json": json.dumps(COCO_CAPTIONS)},
    "label map": {"labelmap.txt": "name,r,g,b\nback:0,0,0\n1 red\nblue,2,2,2\nother #ff0000\n"},
    "attribution": {"list.txt": "".join(f"{index}.png by Ann, CC-BY\n" for index in range(3))},
    "idx": {
        "train-images-idx3-ubyte": struct.pack(">4I", 0x803, 3, 4, 4) + bytes(48),
        "train-labels-idx1-ubyte": struct.pack(">2I", 0x801, 3) + bytes([0, 1, 2]),
    },
}
SPLICES = st.sampled_from(
    ["", "null", "[]", "{}", "-1", "1e999", "9" * 30, '"', "\0", "<", "\n", ",", "[[", "&a;", "*a"]
)


def write_dataset(root, format_name):
    """Return the content of each label file, by path."""
    for index in range(0 if format_name == "idx" else 3):
        save_image(make_image(index, SIZE), root / f"{index}.png")
        if format_name == "label map":
            mask = draw_mask(SIZE, OBJECTS, lambda object_index, _: object_index + 1)
            save_image(mask, root / f"{index}_mask.png")
    contents = {}
    for name, content in VALID_FILES[format_name].items():
        path = root / name
        contents[path] = content if isinstance(content, bytes) else content.encode()
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(contents[path])
    return contents


def assert_valid_or_rejected(root):
    with contextlib.suppress(StriateError):
        samples = load_dataset(root).samples
        for sample in samples:
            if isinstance(sample.annotation, ObjectAnnotations | SemanticMask):
                assert sample.annotation.to_class_map(collect_classes(samples)).shape == SIZE[::-1]
            for instance in getattr(sample.annotation, "instances", ()):
                x0, y0, x1, y1 = instance.box
                assert 0 <= x0 < x1 <= SIZE[0]
                assert 0 <= y0 < y1 <= SIZE[1]


@pytest.mark.parametrize("format_name", VALID_FILES)
def test_mutated_tokens_give_valid_samples_or_an_error(tmp_path, format_name):
    contents = write_dataset(tmp_path, format_name)
    assert len(load_dataset(tmp_path).samples) == 3
    rng = random.Random(0)
    for _ in range(ROUND_COUNT):
        path = rng.choice(list(contents))
        path.write_bytes(mutate_bytes(contents[path], rng))
        assert_valid_or_rejected(tmp_path)
        path.write_bytes(contents[path])


@pytest.mark.parametrize(
    ("format_name", "file_name"),
    [
        ("voc", "0.xml"),
        ("yolo", "0.txt"),
        ("yolo", "data.yaml"),
        ("labelme", "0.json"),
        ("coco", "instances.json"),
        ("caption table", "captions.txt"),
    ],
)
@given(edits=st.lists(st.tuples(st.floats(0, 1), st.integers(0, 6), SPLICES), min_size=1, max_size=2))
def test_spliced_text_gives_valid_samples_or_an_error(tmp_path_factory, format_name, file_name, edits):
    root = tmp_path_factory.mktemp("fuzz")
    text = write_dataset(root, format_name)[root / file_name].decode()
    for position, length, splice in edits:
        start = int(position * len(text))
        text = text[:start] + splice + text[start + length :]
    write_text(root / file_name, text)
    assert_valid_or_rejected(root)


def test_infinite_run_length_names_the_file(tmp_path):
    save_image(make_image(1, SIZE), tmp_path / "1.png")
    write_text(tmp_path / "instances.json", VALID_FILES["coco"]["instances.json"].replace("328", "Infinity"))
    with pytest.raises(DatasetError, match=r"instances\.json cannot be read"):
        load_dataset(tmp_path)
