import numpy as np
import pytest
from PIL import Image

from striate.errors import ImageError
from striate.io.decode import decode_image
from striate.serialization import from_json, to_json
from striate.transforms.preprocessing import Preprocessing
from tests.support.images import make_image

LEVELS = np.asarray(make_image(0, (32, 32)), np.float32)


def preprocess(source, preprocessing):
    return preprocessing.apply(decode_image(source)).astype(int)


def test_single_pixel_is_enlarged():
    assert preprocess(Image.new("RGB", (1, 1), "red"), Preprocessing(32)).shape == (32, 32, 3)


def test_squash_keeps_the_ends_of_a_panorama():
    panorama = Image.new("RGB", (2000, 100))
    panorama.paste("white", (0, 0, 150, 100))
    assert (preprocess(panorama, Preprocessing(32))[:, 0] > 250).all()


def test_center_crop_matches_torchvision():
    from torchvision.transforms import InterpolationMode, functional

    image = make_image(4, (333, 250))
    expected = functional.center_crop(functional.resize(image, 235, InterpolationMode.BICUBIC), 224)
    assert np.abs(preprocess(image, Preprocessing(224, "crop", 0.95)) - np.asarray(expected)).max() <= 1


@pytest.mark.parametrize(
    ("preprocessing", "expected"),
    [(Preprocessing(128, "area"), (256, 64)), (Preprocessing(128, "scale", scale=0.5), (192, 64))],
)
def test_input_size_keeps_aspect_ratio_to_the_stride(preprocessing, expected):
    assert preprocessing.get_input_size((400, 100)) == expected


def test_stored_form():
    preprocessing = Preprocessing(32, "crop", 0.9, "bilinear", (0, 4095), 2)
    stored = {
        "size": 32,
        "fit": "crop",
        "crop_fraction": 0.9,
        "interpolation": "bilinear",
        "value_range": [0, 4095],
        "scale": 2,
        "decoder_version": 2,
    }
    assert to_json(preprocessing) == stored
    assert from_json(Preprocessing, stored) == preprocessing


def test_dim_image_is_scaled_by_the_range_of_its_set():
    dim, bright = (np.full((32, 32), level, np.uint16) for level in (161, 3800))
    preprocessing = Preprocessing(32).fit_value_range([decode_image(image).sample_range for image in (dim, bright)])
    assert preprocessing.value_range == (0, 4095)
    assert (preprocess(dim, preprocessing) == 10).all()


@pytest.mark.parametrize(
    ("samples", "high"),
    [
        (LEVELS / 255, 255),
        (LEVELS / 255, 4095),
        (LEVELS / 4095, 65535),
        (LEVELS, 1),
        (LEVELS.astype(np.int64), 1),
        (np.pad(LEVELS[..., 0], 40), 1),
    ],
)
def test_scale_mismatch_names_both_ranges(samples, high):
    with pytest.raises(ImageError, match=f"to {samples.max():g}, but the model was trained on values from 0 to {high}"):
        preprocess(samples, Preprocessing(32, value_range=(0, high)))


@pytest.mark.parametrize(
    ("samples", "high"),
    [
        pytest.param(LEVELS * 0, 255, id="black"),
        pytest.param((LEVELS > 128).astype(np.float32), 255, id="dark whole numbers"),
        pytest.param(LEVELS / 50, 255, id="dark fractions"),
        pytest.param((LEVELS > 128).astype(np.uint16), 4095, id="dark integers"),
        pytest.param(np.full(LEVELS.shape, 4095, np.uint16), 1023, id="saturated integers"),
        pytest.param(LEVELS / 100, 1, id="overexposed"),
        pytest.param(np.where(LEVELS.max() == LEVELS, 900, LEVELS / 255), 1, id="hot pixel"),
    ],
)
def test_dark_and_saturated_images_are_accepted(samples, high):
    expected = (samples / high * 255).clip(0, 255)
    assert np.abs(preprocess(samples, Preprocessing(32, value_range=(0, high))) - expected).max() < 0.51


def test_dark_training_image_is_accepted_after_saving():
    dark = LEVELS / 300
    fitted = Preprocessing(32, "area").fit_value_range([decode_image(image).sample_range for image in (dark, LEVELS)])
    loaded = from_json(Preprocessing, to_json(fitted))
    assert preprocess(dark, loaded).max() == 1
    assert preprocess(dark, loaded.for_audit).max() == 1
