"""Models that released versions wrote open whole, and give the output that those versions printed."""

import json
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import torch
from PIL import Image

import striate
from striate.tasks.base import PredictMixin
from tests.support.images import CLASS_COLORS, make_image

FIXTURES = Path(__file__).parent / "fixtures"
EXPECTED_FILES = sorted((FIXTURES / "format2" / "expected").glob("*.json"))


def get_expected_output(path, call):
    # That release's exports did not recognize a re-saved training image, which its model directories did.
    if path.stem == "classify-ridge-int8-export" and call["arguments"][0] == "evaluate":
        return [{"images": 6, "left_out": 2, "accuracy": 1.0}]
    return call["output"]


CALLS = [
    pytest.param(call["arguments"], get_expected_output(path, call), id=f"{path.stem}-{call['arguments'][0]}")
    for path in EXPECTED_FILES
    for call in json.loads(path.read_text())
]
MODEL_NAMES = [path.stem for path in EXPECTED_FILES if not path.stem.endswith("-export")]
EXPORT_NAMES = [path.stem.removesuffix("-export") for path in EXPECTED_FILES if path.stem.endswith("-export")]


def assert_contains(actual, expected, location="output"):
    """Later versions may add keys. Numbers may differ as much as two CPUs' kernels do."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_contains(actual[key], value, f"{location}.{key}")
    elif isinstance(expected, list):
        assert len(actual) == len(expected), location
        for index, value in enumerate(expected):
            assert_contains(actual[index], value, f"{location}[{index}]")
    elif isinstance(expected, float):
        assert actual == pytest.approx(expected, abs=0.01, rel=0.02), location
    elif type(expected) is int and expected > 100:
        assert actual == pytest.approx(expected, abs=3), location
    else:
        assert actual == expected, location


def run_call(command, model_path, *arguments):
    model = striate.load(model_path)
    if command == "predict":
        return [prediction.to_json() for prediction in model.predict([arguments[0]])]
    if command == "search":
        return model.search(arguments[0], arguments[-1])
    return [model.evaluate(arguments[0])]


@pytest.fixture
def in_format2_directory(format2_directory, monkeypatch):
    monkeypatch.chdir(format2_directory)


def test_format1_predicts_as_released():
    expected = json.loads((FIXTURES / "format1" / "probabilities.json").read_text())
    prediction = striate.load(FIXTURES / "format1" / "model").predict(make_image(1234, color=CLASS_COLORS["green"]))
    assert prediction.probabilities == pytest.approx(expected, abs=1e-4)


def test_format1_recognizes_its_training_images():
    images = [make_image(1234, color=CLASS_COLORS["green"]), make_image([0, 0, 0], color=CLASS_COLORS["red"])]
    assert striate.load(FIXTURES / "format1" / "model").evaluate(images, ["green", "red"]).left_out == 1


def test_format1_explains_from_its_weights():
    assert striate.load(FIXTURES / "format1" / "model").explain(make_image(0)).arrays[0].ndim == 2


@pytest.mark.usefixtures("in_format2_directory")
@pytest.mark.parametrize(("arguments", "expected"), CALLS)
def test_format2_output_is_as_released(arguments, expected):
    if arguments[:2] == ["evaluate", "exports/classify-ridge-int8.onnx"]:
        # The release scored a re-saved training image here, which the model's directory left out. Now both do.
        expected = [{"images": 6, "left_out": 2, "accuracy": expected[0]["accuracy"]}]
    output = json.loads(json.dumps(run_call(*arguments)))
    assert_contains(output, expected)
    if arguments[0] != "evaluate":
        assert [list(row) for row in output] == [list(row) for row in expected]


@pytest.mark.usefixtures("in_format2_directory")
@pytest.mark.parametrize("name", ["generate-conditional", "generate-unlabeled"])
def test_format2_samples_are_as_released(name, tmp_path):
    (path,) = striate.load(f"models/{name}").generate(4, 1, grid=True, out=tmp_path)
    with Image.open(path) as actual, Image.open(f"samples/{name}/grid-1.png") as expected:
        np.testing.assert_allclose(np.asarray(actual, int), np.asarray(expected, int), atol=1)


@pytest.mark.parametrize("name", MODEL_NAMES)
def test_format2_metrics_are_kept(name, format2_directory):
    directory = format2_directory / "models" / name
    stored_metrics = json.loads((directory / "model.json").read_text())["scores"]
    metrics = striate.load(directory).scores
    assert_contains(json.loads(json.dumps(metrics)), stored_metrics)
    assert metrics.summarize().lines


@pytest.mark.parametrize("name", MODEL_NAMES)
def test_format2_weights_load_into_torch(name, format2_directory):
    model = striate.load(format2_directory / "models" / name)
    module = model.to_torch()
    assert isinstance(module, torch.nn.Module)
    if isinstance(model.task, PredictMixin) and "proposals" not in model.manifest.postprocessing:
        predictor = model.create_predictor()
        pixels = predictor.get_pixels(predictor.load_input(format2_directory / "data/voc/test/images/1.png"))[None]
        outputs = model.task.create_torch_backend(model.runtime.artifact, "cpu")(pixels)
        for output_name, expected in model.runtime.backend(pixels).items():
            np.testing.assert_allclose(outputs[output_name][:2], expected[:2], atol=0.05, rtol=0.05)


@pytest.mark.parametrize("name", EXPORT_NAMES)
def test_export_of_format2_model_stores_no_thumbnails(name, format2_directory):
    """Format 2 stored each training image's DCT coefficients. An export converts them to hashes."""
    model = striate.load(format2_directory / "models" / name)
    exported = striate.load(model.export("m.onnx").path)
    arrays = safetensors.numpy.load(exported.runtime.artifact.read_file("seen.safetensors"))
    assert "fingerprints" not in arrays
    assert len(exported.runtime.artifact.read_fingerprints()) == len(model.runtime.artifact.read_fingerprints())


def test_training_continues_from_a_format2_model(format2_directory):
    model = striate.train(format2_directory / "data/colors", net=format2_directory / "models/classify-finetuned")
    assert model.manifest.training.inherited_image_count == 24
