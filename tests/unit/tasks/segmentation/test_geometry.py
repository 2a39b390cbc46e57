import numpy as np
import pytest

from striate.tasks.segmentation.geometry import choose_mask_geometry, measure_classes
from striate.transforms.preprocessing import Preprocessing
from tests.support.dense import make_box_sample


@pytest.mark.parametrize(("object_size", "expected_mode"), [(14, "scale"), (500, "area")])
def test_small_objects_in_large_images_keep_their_resolution(object_size, expected_mode):
    class_map = np.zeros((2000, 3000), np.uint8)
    class_map[100 : 100 + object_size, 100 : 100 + object_size] = 1
    samples = [make_box_sample(b"", (3000, 2000), [])]
    preprocessing = choose_mask_geometry(samples, Preprocessing(64), measure_classes(class_map, 2), None).preprocessing
    assert preprocessing.resize_mode == expected_mode
    assert object_size * preprocessing.scale >= 11
