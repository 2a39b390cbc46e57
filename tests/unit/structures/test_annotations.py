import numpy as np
from PIL import Image
from pycocotools import mask as coco_mask

from striate.io.orientation import Orientation
from striate.structures.annotations import InstanceAnnotation, ObjectAnnotations, SemanticMask
from striate.structures.mask_encoding import MaskEncoding
from striate.structures.masks import IGNORE_INDEX
from tests.support.images import save_image


def make_rectangle(label, x0, x1, **options):
    return InstanceAnnotation(label, (x0, 0, x1, 1), ((x0, 0, x1, 0, x1, 1, x0, 1),), **options)


def test_polygon_mask_matches_pycocotools():
    polygon = (16, 12, 112, 24, 64, 84)
    annotations = ObjectAnnotations((128, 96), (InstanceAnnotation("a", (16, 12, 112, 84), (polygon,)),))
    expected = coco_mask.frPyObjects([list(polygon)], 96, 128)
    actual = coco_mask.encode(np.asfortranarray(annotations.to_class_map(["background", "a"])))
    assert coco_mask.iou([actual], expected, [0])[0, 0] > 0.98


def test_mask_without_segmentation_is_the_box():
    mask = InstanceAnnotation("a", (2, 3, 7, 5)).to_mask()
    assert mask.box == (2, 3, 7, 5)
    assert mask.area == 10


def test_small_objects_cover_large_ones():
    annotations = ObjectAnnotations((5, 1), (make_rectangle("small", 1, 2), make_rectangle("large", 0, 4)))
    assert annotations.to_class_map(["background", "small", "large"]).tolist() == [[2, 1, 2, 2, 0]]


def test_crowd_and_box_only_objects_are_ignored():
    instances = (make_rectangle("a", 0, 1, is_crowd=True), InstanceAnnotation("a", (1, 0, 2, 1)))
    class_map = ObjectAnnotations((3, 1), instances).to_class_map(["background", "a"])
    assert class_map.tolist() == [[IGNORE_INDEX, IGNORE_INDEX, 0]]


def test_rename_classes_keeps_unmapped_labels():
    annotations = ObjectAnnotations((3, 1), (make_rectangle("a", 0, 1), make_rectangle("b", 1, 2)))
    assert [instance.label for instance in annotations.rename_classes({"a": "c"}).instances] == ["c", "b"]


def test_semantic_mask_is_renamed_and_oriented(tmp_path):
    path = save_image(Image.fromarray(np.uint8([[0, 9]])), tmp_path / "mask.png")
    mask = SemanticMask((1, 2), path, MaskEncoding({0: "a", 9: "b"}), Orientation(True, False, False))
    assert mask.rename_classes({"b": "c"}).to_class_map(["a", "c"]).tolist() == [[0], [1]]
