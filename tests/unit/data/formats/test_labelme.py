import base64
import json

import numpy as np
from PIL import Image

from striate.data.loading import load_dataset
from tests.support.datasets import get_instances, get_labels, get_labels_by_stem
from tests.support.images import encode_image, write_images, write_text


def make_polygon(label, size):
    return {"label": label, "points": [[0, 0], [size, 0], [size, size], [0, size]], "shape_type": "polygon"}


def write_file(root, stem, shapes=(), flags=None):
    write_text(write_images(root, f"{stem}.png") / f"{stem}.json", json.dumps({"flags": flags, "shapes": shapes}))
    return root


def test_mask_shape_starts_at_its_first_point(tmp_path):
    pixels = [[1, 0, 1], [0, 1, 0]]
    mask = base64.b64encode(encode_image(Image.fromarray(np.uint8(pixels)))).decode()
    shape = {"label": "cat", "points": [[4, 5], [6, 6]], "shape_type": "mask", "mask": mask}
    (instance,) = get_instances(load_dataset(write_file(tmp_path, "a", [shape])))
    assert (instance.box, instance.to_mask().to_array().tolist()) == ((4, 5, 7, 7), pixels)


def test_flags_are_classes(tmp_path):
    for stem in ("cat", "dog", "__ignore__"):
        write_file(tmp_path, stem, flags={name: name == stem for name in ("__ignore__", "cat", "dog")})
    assert get_labels_by_stem(load_dataset(tmp_path)) == {"cat": ("cat",), "dog": ("dog",)}


def test_reserved_labels_are_not_classes(tmp_path):
    write_file(tmp_path, "a", [make_polygon("cat", 12), make_polygon("_background_", 8), make_polygon("__ignore__", 4)])
    dataset = load_dataset(tmp_path)
    assert get_labels(dataset) == [("cat",)]
    assert [instance.is_scored for instance in get_instances(dataset)] == [True, False]
    class_map = load_dataset(tmp_path, task="segment").samples[0].annotation.to_class_map(["background", "cat"])
    assert class_map.diagonal()[[2, 6, 10, 14]].tolist() == [255, 0, 1, 0]
