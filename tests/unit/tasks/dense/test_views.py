from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from striate.data.dataset import AnnotationKind
from striate.errors import TrainingError
from striate.structures.annotations import SemanticMask
from striate.structures.mask_encoding import MaskEncoding
from striate.tasks.dense.geometry import InputGeometry
from striate.tasks.dense.views import AugmentedCropDataset
from striate.transforms.preprocessing import Preprocessing
from tests.support.dense import make_box_sample, make_scene_samples

GEOMETRY = InputGeometry(Preprocessing(110, "area"), (128, 96))


@given(st.integers(0, 10**6), st.integers(60, 500), st.integers(60, 500), st.integers(64, 400))
def test_target_box_encloses_its_augmented_object(view_index, width, height, input_size):
    box = (width // 5, height // 4, width // 2, height // 2)
    image = Image.new("RGB", (width, height))
    image.paste((255, 255, 255), box)
    geometry = InputGeometry(Preprocessing(input_size, "area"), (160, 128))
    augmentations = ("scale", "translate", "hflip", "vflip")
    samples = [make_box_sample(image, image.size, [box])]
    views = AugmentedCropDataset(samples, ["a"], geometry, AnnotationKind.BOXES, augmentations)

    pixels, target = views.render_view(view_index)

    painted_box = Image.fromarray(pixels[..., 0] > 128).getbbox()
    boxes = np.concatenate([target.boxes, target.ignored_boxes])
    if len(boxes) and (boxes[0, 2:] - boxes[0, :2]).min() > 3:
        assert painted_box == pytest.approx(boxes[0], abs=1.6)
    elif painted_box is not None:
        assert min(painted_box[2] - painted_box[0], painted_box[3] - painted_box[1]) <= 4


def test_every_image_occurs_once_per_pass():
    views = AugmentedCropDataset(make_scene_samples(5), ["a"], GEOMETRY, AnnotationKind.BOXES)
    assert sorted(views.get_sample_index(index) for index in range(5, 10)) == [0, 1, 2, 3, 4]


def test_object_of_an_unknown_class_is_ignored():
    target = AugmentedCropDataset(make_scene_samples(1), ["b"], GEOMETRY, AnnotationKind.BOXES).render_view(0).target
    assert (len(target.boxes), len(target.ignored_boxes)) == (0, 3)


def test_missing_mask_error_names_the_mask_file(tmp_path):
    annotation = SemanticMask((128, 96), tmp_path / "deleted-mask.png", MaskEncoding({0: "a"}))
    sample = replace(make_scene_samples(1)[0], annotation=annotation)
    with pytest.raises(TrainingError, match=r"deleted-mask\.png"):
        AugmentedCropDataset([sample], ["a"], GEOMETRY, AnnotationKind.SEMANTIC_MASKS).render_view(0)
