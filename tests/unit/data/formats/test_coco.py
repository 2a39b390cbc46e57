import numpy as np
from hypothesis import given
from hypothesis.extra.numpy import arrays
from pycocotools import mask as coco_mask

from striate.data.formats.coco import parse_segmentation
from striate.data.loading import load_dataset
from striate.structures.masks import CroppedMask
from tests.support.images import write_images, write_text
from tests.support.scenes import format_coco

SIZE = (16, 16)


def test_categories_join_by_name_across_splits(tmp_path):
    write_images(tmp_path, "train/1.jpg", "valid/1.jpg")
    train_json = format_coco({"1.jpg": (SIZE, [("red", (1, 2, 5, 6))])}, {"red": 0, "blue": 1})
    val_objects = [("Red", (0, 0, 9, 9), {"iscrowd": 1}), ("blue", (5, 5, 9, 9))]
    val_json = format_coco({"1.jpg": (SIZE, val_objects)}, {"blue": 0, "Red": 5})
    write_text(tmp_path / "train/_annotations.coco.json", train_json)
    write_text(tmp_path / "valid/_annotations.coco.json", val_json)
    train_sample, val_sample = load_dataset(tmp_path).samples
    assert (train_sample.split, train_sample.labels, val_sample.split) == ("train", ("red",), "val")
    instances = val_sample.annotation.instances
    assert [(instance.label, instance.is_crowd) for instance in instances] == [("red", True), ("blue", False)]


@given(arrays(bool, (7, 9)))
def test_run_lengths_agree_with_pycocotools(pixels):
    reference = coco_mask.encode(np.asfortranarray(pixels, np.uint8))
    mask = CroppedMask.from_array(pixels)
    assert coco_mask.frPyObjects(mask.to_rle((9, 7)), 7, 9) == reference
    for segmentation in (mask.to_rle((9, 7)), reference | {"counts": reference["counts"].decode()}):
        assert parse_segmentation(segmentation, (9, 7)) == (mask if pixels.any() else None)
