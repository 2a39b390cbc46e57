"""Exports of classifiers: the documented use, the checksum, int8 and the runtime-only install."""

import re
import subprocess
import sys
import tomllib
from importlib import metadata
from pathlib import Path

import numpy as np
import onnx
import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import striate
from striate.inference.backend import OnnxBackend
from tests.support.cli import run_cli
from tests.support.images import load_digits, make_image

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def export_path(classifier, tmp_path_factory):
    return Path(classifier.export(tmp_path_factory.mktemp("export") / "model.onnx").path)


def negate_logit_scale(graph):
    model = onnx.load_from_string(graph)
    tensor = next(tensor for tensor in model.graph.initializer if tensor.name.endswith(("slope", "logit_scale")))
    tensor.CopyFrom(onnx.numpy_helper.from_array(-onnx.numpy_helper.to_array(tensor), tensor.name))
    return model.SerializeToString()


def test_export_is_verified_on_the_training_datas_test_split(classifier):
    result = classifier.export("m.onnx")
    assert (result.agreement, result.images, result.checked_on) == (1, 30, "unseen image")


def test_documented_example_agrees_with_the_model(classifier, color_dataset, export_path):
    page = (ROOT / "docs/deployment.md").read_text(encoding="utf-8")
    example = re.search(r"```python\n(import json.*?)```", page, re.DOTALL)[1]
    image_path = color_dataset / "test/blue/1-0.jpg"
    output = subprocess.check_output([sys.executable, "-c", example, image_path], cwd=export_path.parent, text=True)
    label, confidence = output.split()
    assert label == "blue"
    assert float(confidence) == pytest.approx(classifier.predict(image_path).confidence, abs=1e-3)


def test_export_knows_its_training_images(color_dataset, export_path):
    with pytest.raises(striate.StriateError, match="trained on all"):
        striate.load(export_path).evaluate(color_dataset / "train")


def test_existing_file_is_not_replaced(classifier, export_path):
    with pytest.raises(FileExistsError, match="overwrite=True"):
        classifier.export(export_path)


def test_zeroed_weights_fail_the_checksum(export_path):
    content = bytearray(export_path.read_bytes())
    largest_tensor = max(onnx.load(export_path).graph.initializer, key=lambda tensor: len(tensor.raw_data))
    start = content.index(largest_tensor.raw_data)
    content[start : start + 1000] = bytes(1000)
    Path("damaged.onnx").write_bytes(content)
    with pytest.raises(striate.StriateError, match="damaged"):
        striate.load("damaged.onnx")


def test_export_is_valid_onnx_and_survives_resaving(export_path):
    model = onnx.load(export_path)
    onnx.checker.check_model(model)
    onnx.save(model, "resaved.onnx")
    assert striate.load("resaved.onnx").classes == ["blue", "green", "red"]


@pytest.mark.parametrize("has_data", [True, False])
def test_faulty_float_graph_is_not_written(classifier, has_data, monkeypatch, tmp_path):
    if not has_data:
        monkeypatch.setenv("STRIATE_CACHE", str(tmp_path))
    monkeypatch.setattr("striate.export.exporter.dequantize_matmuls", negate_logit_scale)
    with pytest.raises(striate.ExportError, match="unseen images" if has_data else "stock photos"):
        classifier.export("m.onnx")
    assert not Path("m.onnx").exists()


@pytest.mark.parametrize("int8", [False, True])
def test_default_backbone_export_is_batch_invariant(default_classifier, int8):
    images, labels = (values[500:] for values in load_digits(700))
    result = default_classifier.export("m.onnx", int8=int8, data=(images, labels))
    predictor = default_classifier.create_predictor()
    pixels = np.stack([predictor.get_pixels(predictor.load_input(image)) for image in images[:7]])
    backend = OnnxBackend(Path("m.onnx").read_bytes())
    probabilities = backend.run(pixels=pixels)["probabilities"]
    np.testing.assert_allclose(probabilities, backend(pixels)["probabilities"], atol=1e-5)
    np.testing.assert_allclose(probabilities, default_classifier.runtime.backend(pixels)["probabilities"], atol=0.05)
    assert (result.bytes < 50e6) == int8


def test_int8_uses_the_fastest_recipe(classifier):
    assert classifier.export("m.onnx", int8=True).recipe == "int8 convolutions"


def test_int8_falls_back_to_a_safer_recipe(classifier, monkeypatch):
    monkeypatch.setattr("striate.graphs.quantization.quantize_static", lambda graph, *_: negate_logit_scale(graph))
    assert "int8 weights" in classifier.export("m.onnx", int8=True).recipe


def test_int8_is_refused_if_no_recipe_keeps_the_accuracy(classifier, monkeypatch):
    monkeypatch.setattr("striate.graphs.quantization.quantize_static", lambda graph, *_: negate_logit_scale(graph))
    monkeypatch.setattr("striate.graphs.quantization.quantize_weights", negate_logit_scale)
    with pytest.raises(striate.ExportError, match=r"0\.0% against 100\.0% in float32"):
        classifier.export("m.onnx", int8=True)
    assert not Path("m.onnx").exists()


@pytest.mark.parametrize("command", ["predict", "evaluate"])
def test_runtime_dependency_group_is_enough(classifier, color_dataset, command):
    pending_requirements = tomllib.loads((ROOT / "pyproject.toml").read_text())["dependency-groups"]["runtime"]
    installed_names = {"striate"}
    while pending_requirements:
        requirement = Requirement(pending_requirements.pop())
        if not requirement.marker or requirement.marker.evaluate({"extra": ""}):
            installed_names.add(canonicalize_name(requirement.name))
            pending_requirements += metadata.requires(requirement.name) or []
    absent_modules = [
        module
        for module, distributions in metadata.packages_distributions().items()
        if installed_names.isdisjoint(map(canonicalize_name, distributions)) and module not in sys.stdlib_module_names
    ]
    assert "torch" in absent_modules
    program = f"import sys; sys.modules.update(dict.fromkeys({absent_modules})); import striate.__main__"
    arguments = [command, classifier.path, color_dataset]
    result = subprocess.run([sys.executable, "-c", program, *arguments], capture_output=True, text=True)
    expected = run_cli(*arguments)
    assert (result.stderr, result.stdout) == (expected.stderr, expected.stdout)


def test_export_keeps_the_training_sets_value_range(tiny_backbone):
    def make_deep_image(seed, gain):
        return (np.asarray(make_image(seed).convert("L")) * gain).astype(np.uint16)

    images = [make_deep_image(seed, 0.8 if seed < 8 else 15.0) for seed in range(16)]
    model = striate.train(images, ["dim"] * 8 + ["bright"] * 8, net=tiny_backbone)
    exported = striate.load(model.export("m.onnx", data=(images, ["dim"] * 8 + ["bright"] * 8)).path)
    assert exported.manifest.preprocessing.value_range == (0, 4095)
    assert [exported.predict(make_deep_image(99, gain)).label for gain in (0.8, 15.0)] == ["dim", "bright"]
