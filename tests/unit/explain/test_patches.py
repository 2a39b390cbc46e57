import numpy as np
import torch

from striate.explain.patches import TopPatches
from striate.models.receptive_field import GLOBAL_FIELD, ReceptiveField

PIXELS = np.zeros((8, 8, 3), np.uint8)
# A 3 x 3 convolution with a stride of 2 and a padding of 1.
FIELD = ReceptiveField(first=-1, last=1, stride=2)


def test_strongest_patches_are_kept_in_descending_order():
    top_patches = TopPatches([0], (FIELD, FIELD))
    for activation in (3, 11, 0, 7, 5, 9, 1, 10, 2, 8, 6, 4):
        top_patches.add_image(PIXELS, torch.full((1, 4, 4), float(activation)))
    assert [patch.image_index for patch in top_patches.get_patches()[0]] == [1, 7, 5, 9, 3, 10, 4, 11, 0]


def test_box_is_clipped_receptive_field_of_peak():
    feature_maps = torch.zeros(1, 4, 4)
    feature_maps[0, 0, 2] = 1
    top_patches = TopPatches([0], (FIELD, FIELD))
    top_patches.add_image(PIXELS, feature_maps)
    assert top_patches.get_patches()[0][0].box == (3, 0, 6, 2)


def test_global_receptive_field_covers_image():
    top_patches = TopPatches([0], (GLOBAL_FIELD, GLOBAL_FIELD))
    top_patches.add_image(PIXELS, torch.ones(1, 4, 4))
    assert top_patches.get_patches()[0][0].box == (0, 0, 8, 8)
