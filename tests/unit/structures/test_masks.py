import numpy as np
from hypothesis import example, given
from hypothesis.extra.numpy import arrays
from pycocotools import mask as coco_mask

from striate.structures.masks import CroppedMask


@given(arrays(bool, (7, 9)))
@example(np.zeros((7, 9), bool))
@example(np.ones((7, 9), bool))
def test_rle_matches_pycocotools(pixels):
    rle = CroppedMask.from_array(pixels).to_rle((9, 7))
    assert coco_mask.frPyObjects(rle, 7, 9) == coco_mask.encode(np.asfortranarray(pixels, np.uint8))


@given(arrays(bool, (7, 9)))
def test_cropping_keeps_every_pixel(pixels):
    mask = CroppedMask.from_array(pixels)
    left, top, right, bottom = mask.box
    np.testing.assert_array_equal(mask.to_array(), pixels[top:bottom, left:right])
    assert mask.area == pixels.sum()
