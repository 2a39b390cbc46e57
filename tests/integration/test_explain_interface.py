"""Files, errors, imports and side effects of `explain`, on the format-2 models."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import striate
from striate.errors import InvalidParameterError
from striate.io.decode import decode_image
from striate.tasks.classification.config import BinaryThreshold, PostprocessingConfig
from striate.tasks.classification.explain import METHODS, render_heatmap
from striate.tasks.classification.predict import ClassificationPredictor
from tests.support.cli_in_process import invoke_cli
from tests.support.images import make_image, save_image

RED_IMAGE = make_image(0, color=(200, 60, 60))


@pytest.fixture(scope="module")
def load_model(format2_directory):
    return lambda name: striate.load(format2_directory / "models" / f"classify-{name}")


@pytest.mark.parametrize("method", ["deconvnet", "filters", "features"])
def test_pictures_are_written_without_overwriting(load_model, method):
    model = load_model("finetuned")
    first_path, second_path = (model.explain(RED_IMAGE, method, out="out").files[0] for _ in range(2))
    assert first_path != second_path
    with Image.open(first_path) as picture:
        assert np.asarray(picture).std() > 5


def test_command_writes_heatmap_and_reports_unreadable_image(format2_directory):
    save_image(RED_IMAGE, Path("red.jpg"))
    Path("empty.jpg").touch()
    model_path = format2_directory / "models" / "classify-ridge-int8"
    output = invoke_cli("explain", model_path, "red.jpg", "empty.jpg", "--out", "heatmaps", expected_status=1)
    assert "raise the score of red" in output.stdout
    assert "empty.jpg" in output.stderr
    with Image.open("heatmaps/red-gradcam.png") as picture:
        assert picture.size == (512, 410)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"layer": "layer_2"}, "got 'layer_2'. Closest matches: layer2"),
        ({"layer": "fc"}, "layer must name a convolutional layer"),
        ({"label": "rde"}, "got 'rde'. Closest matches: red"),
        ({"method": "filters", "layer": "layer2"}, "layer must name a convolution for method='filters'"),
        ({"method": "maximise", "unit": 10_000}, "unit must be in"),
    ],
)
def test_invalid_option_value_is_refused(load_model, arguments, message):
    with pytest.raises(InvalidParameterError, match=message):
        load_model("finetuned").explain(RED_IMAGE, **arguments)


@pytest.mark.parametrize("name", ["multilabel", "one-class"])
def test_adversarial_requires_single_label_model(load_model, name):
    with pytest.raises(InvalidParameterError, match="requires a single-label model with at least 2 classes"):
        load_model(name).explain(RED_IMAGE, "adversarial")


def test_adversarial_takes_targets_from_class_directories(load_model):
    save_image(RED_IMAGE, Path("Blue/mislabeled.png"))
    explanation = load_model("ridge-int8").explain("Blue/mislabeled.png", "adversarial")
    assert explanation.notes[0] == "Accuracy on 1 image:"
    assert explanation.arrays[0][0].tolist() == [0, 0, 0, 0]


def test_one_class_model_explains_unfamiliarity(load_model):
    explanation = load_model("one-class").explain(RED_IMAGE, "occlusion")
    assert explanation.notes == ["image0: bright regions raise the unfamiliarity."]
    assert explanation.arrays[0].any()


def test_preview_heatmap_has_requested_size(load_model):
    predictor = ClassificationPredictor(load_model("ridge-int8").runtime)
    assert render_heatmap(predictor, decode_image(RED_IMAGE), 200).size == (200, 160)


def test_preview_heatmap_follows_binary_threshold(load_model):
    predictor = ClassificationPredictor(load_model("recall").runtime)
    pictures = []
    for class_index in (0, 1):
        # A threshold of 0 predicts this class whichever is more probable.
        predictor.postprocessing = PostprocessingConfig(binary_threshold=BinaryThreshold(class_index, 0))
        pictures.append(np.asarray(render_heatmap(predictor, decode_image(RED_IMAGE), 64)))
    assert not np.array_equal(*pictures)


def test_graph_methods_do_not_import_torch(format2_directory):
    script = (
        "import sys, numpy, striate\n"
        "model = striate.load(sys.argv[1])\n"
        "pixels = numpy.zeros((32, 32, 3), 'uint8')\n"
        "for method in ('occlusion', 'gradcam'):\n"
        "    model.explain(pixels, method)\n"
        "    print(method, sorted({'onnx', 'torch'} & set(sys.modules)))\n"
    )
    export_path = format2_directory / "exports" / "classify-ridge-int8.onnx"
    result = subprocess.run([sys.executable, "-c", script, export_path], capture_output=True, text=True, check=True)
    assert result.stdout.splitlines() == ["occlusion []", "gradcam ['onnx']"]


@pytest.mark.parametrize("method", METHODS)
def test_method_preserves_random_state_and_thread_count(load_model, method, monkeypatch):
    monkeypatch.setattr("striate.models.device.get_cpu_count", lambda: 1)
    thread_count = torch.get_num_threads()
    random_state = torch.get_rng_state()
    load_model("ensemble").explain(RED_IMAGE, method)
    assert torch.get_num_threads() == thread_count
    assert torch.equal(torch.get_rng_state(), random_state)


@pytest.mark.parametrize(
    "create_context",
    [torch.no_grad, torch.inference_mode, lambda: torch.autocast("cpu")],
    ids=["no_grad", "inference_mode", "autocast"],
)
def test_gradients_do_not_depend_on_callers_torch_mode(load_model, create_context):
    model = load_model("finetuned")
    (expected,) = model.explain(RED_IMAGE, "guided").arrays
    with create_context():
        (actual,) = model.explain(RED_IMAGE, "guided").arrays
    np.testing.assert_array_equal(actual, expected)
