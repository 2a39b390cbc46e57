"""A released model decodes images as it did in training, where a new model decodes them differently."""

import imagecodecs
import numpy as np
import pytest
from fastapi.testclient import TestClient
from PIL import Image

import striate
from striate.serialization import from_json, to_json
from striate.server.app import create_app
from striate.transforms.preprocessing import Preprocessing
from tests.support.codecs import encode_tiff
from tests.support.images import encode_image, make_image

PIXELS = np.asarray(make_image(0, color=(190, 60, 60)))


def make_white_drawing():
    samples = np.full((64, 64, 4), 255, np.uint8)
    samples[8:, :, 3] = 0
    return encode_image(Image.fromarray(samples)), np.full((64, 64, 3), 255, np.uint8)


def make_near_infrared():
    samples = np.dstack([PIXELS, np.full(PIXELS.shape[:2], 51, np.uint8)])
    content = encode_tiff(samples, photometric="rgb", extrasamples=["unassalpha"])
    return content, np.rint(0.2 * PIXELS + 0.8 * 255).astype(np.uint8)


def make_no_data():
    samples = (PIXELS[..., 0] / 255).astype(np.float32)
    samples[:8] = -9999
    return encode_tiff(samples, extratags=[(42113, "s", 0, "-9999")]), np.uint8(255) * (samples >= 0)


def make_deep_jpeg2000():
    coarse_pixels = PIXELS // 16
    return bytes(imagecodecs.jpeg2k_encode(coarse_pixels * np.uint16(256), reversible=True)), coarse_pixels


@pytest.fixture
def model(format2_directory):
    return striate.load(format2_directory / "models/classify-finetuned")


@pytest.mark.parametrize("make_case", [make_white_drawing, make_near_infrared, make_no_data, make_deep_jpeg2000])
def test_prediction_uses_the_released_pixels(model, make_case):
    content, released_pixels = make_case()
    assert model.predict(content).probabilities == model.predict(released_pixels).probabilities
    preprocessing = Preprocessing(32)
    assert (
        preprocessing.apply(preprocessing.decode(content)) != preprocessing.apply(preprocessing.decode(released_pixels))
    ).any()


def test_export_keeps_the_decoder_version(model, tmp_path):
    exported = striate.load(model.export(tmp_path / "model.onnx").path)
    content, released_pixels = make_white_drawing()
    assert exported.predict(content).probabilities == exported.predict(released_pixels).probabilities


def test_server_uses_the_released_pixels(model):
    content, released_pixels = make_white_drawing()
    with TestClient(create_app(model), base_url="http://localhost") as client:
        response = client.post("/predict", files={"file": ("drawing.png", content)})
    assert response.json()["probabilities"] == model.predict(released_pixels).to_json()["probabilities"]


def test_new_preprocessing_stores_the_latest_version():
    assert from_json(Preprocessing, to_json(Preprocessing(32))).decoder_version == 2
