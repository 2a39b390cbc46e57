import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from striate.structures.boxes import clip_boxes, compute_box_areas
from striate.structures.masks import IGNORE_INDEX, CroppedMask
from striate.transforms.augmentation import adjust_colors
from striate.transforms.augmentation_parameters import PhotometricParameters
from striate.transforms.preprocessing import Preprocessing
from striate.transforms.window_augmentation import FILL_COLOR, sample_window_augmentation
from tests.support.images import make_image

GEOMETRIC_NAMES = ("scale", "translate", "hflip", "vflip")
WINDOW_SIZE = (160, 128)


def sample_augmentation(seed, original_size, input_size, names=GEOMETRIC_NAMES, **options):
    rng = np.random.default_rng(seed)
    return sample_window_augmentation(
        rng, names, original_size=original_size, input_size=input_size, window_size=WINDOW_SIZE, **options
    )


@st.composite
def draw_scene(draw):
    """Return a white rectangle on black, its box, and an augmentation."""
    width = draw(st.integers(60, 500))
    height = draw(st.integers(60, 500))
    box = (width // 5, height // 4, width // 2, height // 2)
    image = Image.new("RGB", (width, height))
    image.paste("white", box)
    input_size = Preprocessing(draw(st.integers(64, 400)), "area").get_input_size(image.size)
    return image, np.array([box]), sample_augmentation(draw(st.integers(0, 10**6)), image.size, input_size)


def assert_box_surrounds_pixels(boxes, foreground):
    box = clip_boxes(boxes, WINDOW_SIZE)[0]
    foreground_box = Image.fromarray(foreground).getbbox()
    if (box[2:] - box[:2]).min() > 3:
        assert foreground_box == pytest.approx(box, abs=1.6)
    elif foreground_box is not None:
        assert np.subtract(foreground_box[2:], foreground_box[:2]).min() <= 4


@given(draw_scene())
def test_box_surrounds_its_object(scene):
    image, boxes, augmentation = scene
    assert_box_surrounds_pixels(augmentation.apply_to_boxes(boxes), augmentation.apply_to_image(image)[..., 0] > 128)


@given(draw_scene())
def test_class_map_moves_with_the_box(scene):
    image, boxes, augmentation = scene
    class_map = augmentation.apply_to_class_map(image.convert("L").point(lambda level: level // 255))
    assert_box_surrounds_pixels(augmentation.apply_to_boxes(boxes), class_map == 1)


@pytest.mark.parametrize("seed", range(8))
def test_instance_mask_lands_on_its_pixels(seed):
    pixels = np.zeros((100, 120), bool)
    pixels[30:70, 40:80] = np.tri(40, dtype=bool)
    mask = CroppedMask.from_array(pixels)
    augmentation = sample_augmentation(seed, (120, 100), (128, 96))
    window = Image.fromarray(augmentation.apply_to_image(Image.fromarray(pixels).convert("RGB"))[..., 0])
    box = augmentation.apply_to_boxes(np.array([mask.box]))[0]
    expected = np.asarray(window.resize((16, 16), Image.Resampling.BOX, tuple(box)), int)
    assert np.abs(augmentation.apply_to_mask(mask, box, 16) - expected).mean() < 12


def test_outside_of_the_image_is_filled_and_ignored():
    augmentation = sample_augmentation(0, (64, 64), (64, 64))
    is_filled = (augmentation.apply_to_image(Image.new("RGB", (64, 64))) == FILL_COLOR).all(axis=2)
    is_ignored = augmentation.apply_to_class_map(Image.new("L", (64, 64))) == IGNORE_INDEX
    assert 0.5 < is_filled.mean() < 0.95
    np.testing.assert_array_equal(is_ignored, is_filled)


def test_class_map_stride_reduces_resolution():
    augmentation = sample_augmentation(0, (64, 64), (64, 64))
    assert augmentation.apply_to_class_map(Image.new("L", (64, 64)), stride=2).shape == (64, 80)


def test_reduction_is_antialiased():
    stripes = Image.fromarray(np.tile(np.uint8([0, 255]), (400, 250))).convert("RGB")
    window = sample_augmentation(0, stripes.size, WINDOW_SIZE, names=()).apply_to_image(stripes)
    assert window[:, 2:-2].std() < 5


@pytest.mark.parametrize("seed", range(8))
def test_lookup_table_matches_the_batch_implementation(seed):
    image = make_image(seed, WINDOW_SIZE)
    augmentation = sample_augmentation(seed, WINDOW_SIZE, WINDOW_SIZE, names=["colour"])
    batch = torch.tensor(np.asarray(image)).permute(2, 0, 1)[None].double()
    parameters = augmentation.photometric_parameters
    batch_parameters = PhotometricParameters(gamma=torch.tensor(parameters.gamma), gain=torch.tensor(parameters.gain))
    expected = adjust_colors(batch, batch_parameters)[0].permute(1, 2, 0).numpy()
    assert np.abs(augmentation.apply_to_image(image) - expected).max() <= 0.5


def test_one_window_in_five_is_grayscale():
    image = Image.new("RGB", WINDOW_SIZE, "red")
    augmentations = (sample_augmentation(seed, WINDOW_SIZE, WINDOW_SIZE, ["grey"]) for seed in range(200))
    is_gray = [np.ptp(augmentation.apply_to_image(image)[0, 0]) == 0 for augmentation in augmentations]
    assert np.mean(is_gray) == pytest.approx(0.2, abs=0.08)


def test_most_windows_of_a_large_image_contain_a_crop_center():
    box = np.array([[2998, 998, 3002, 1002]])
    visible_count = 0
    for seed in range(100):
        augmentation = sample_augmentation(seed, (4000, 4000), (2000, 2000), crop_centers=[np.array([[3000, 1000]])])
        visible_count += compute_box_areas(clip_boxes(augmentation.apply_to_boxes(box), WINDOW_SIZE))[0] > 0
    assert 55 < visible_count < 85
