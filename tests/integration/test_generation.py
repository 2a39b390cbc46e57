"""GANs trained on images of known colors."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from fastapi.testclient import TestClient
from PIL import Image

import striate
from striate.data.loading import load_dataset
from striate.server.app import create_app
from tests.support.cli_in_process import invoke_cli, invoke_cli_json
from tests.support.images import CLASS_COLORS, write_color_classes


@pytest.fixture(scope="module")
def gan(color_dataset, tmp_path_factory):
    out = tmp_path_factory.mktemp("models") / "gan"
    return striate.train(color_dataset, task="generate", size=28, epochs=120, batch=24, augment="none", out=out)


@pytest.fixture(scope="module")
def exported_gan(gan, tmp_path_factory):
    return striate.load(gan.export(tmp_path_factory.mktemp("exports") / "gan.onnx").path)


@pytest.mark.parametrize(("label", "color"), CLASS_COLORS.items())
def test_samples_have_the_color_of_their_class(gan, label, color):
    dominant_channels = gan.generate(20, label=label).mean(axis=(1, 2)).argmax(axis=1)
    assert (dominant_channels == np.argmax(color)).mean() > 0.9


def test_evaluate_scores_the_test_split(gan, color_dataset):
    metrics = gan.evaluate(color_dataset)
    assert (metrics.scored_on, metrics.images) == ("test", 30)
    assert metrics.frechet > 0


@pytest.mark.parametrize("text", ["Samples over time", "Memorization check", "not Inception FID"])
def test_report_shows_samples_and_caveats(gan, text):
    assert text in gan.report.read_text()


def test_history_counts_passes_over_the_images(gan):
    assert gan.history[-1].epoch == pytest.approx(120, abs=0.1)


def test_manifest_holds_no_sample_images(gan):
    assert "data:image" not in (gan.path / "model.json").read_text()


def test_generate_does_not_import_torch(gan):
    program = "import sys, striate; striate.load(sys.argv[1]).generate(70, 3, out='a'); print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", program, gan.path], text=True) == "False\n"
    assert len(list(Path("a").iterdir())) == 70


def test_generate_command_writes_the_images_of_its_seed(gan):
    (result,) = invoke_cli_json("generate", gan.path, "--count", 4, "--seed", 3, "--out", "samples")
    for path, expected in zip(result["files"], gan.generate(70, 3)[:4], strict=True):
        with Image.open(path) as image:
            np.testing.assert_allclose(np.asarray(image, int), expected, atol=1)


def test_seeds_give_different_images(gan):
    assert (gan.generate(4, 3) != gan.generate(4, 4)).mean() > 0.5


def test_interpolation_passes_through_the_samples(gan):
    np.testing.assert_allclose(gan.generate(21, interpolate=True)[::10].astype(int), gan.generate(3), atol=1)


def test_interpolation_is_gradual(gan):
    images = gan.generate(21, interpolate=True).astype(int)
    assert np.abs(np.diff(images, axis=0)).mean() < np.abs(np.diff(images[::10], axis=0)).mean() / 3


def test_server_returns_a_png(gan):
    with TestClient(create_app(gan)) as client:
        assert client.get("/generate?count=9&label=red").content.startswith(b"\x89PNG")


@pytest.mark.parametrize(("query", "status_code"), [("count=1", 200), ("count=9999", 422), ("label=x", 422)])
def test_server_validates_the_query(gan, query, status_code):
    with TestClient(create_app(gan)) as client:
        assert client.get(f"/generate?{query}").status_code == status_code


def test_predict_command_points_to_generate(gan, color_dataset):
    assert "Use `generate`" in invoke_cli("predict", gan.path, color_dataset, expected_status=2).stderr


def test_to_torch_matches_the_graph(gan):
    noise = np.random.default_rng(0).standard_normal((3, 64), np.float32)
    classes = np.eye(3, dtype=np.float32)
    with torch.no_grad():
        images = gan.to_torch()(torch.tensor(noise), torch.tensor(classes))
    expected = gan.runtime.get_onnx_backend().run(noise=noise, classes=classes)["images"]
    np.testing.assert_allclose(255 * images.permute(0, 2, 3, 1).numpy(), expected, atol=0.6)


def test_export_holds_only_the_generator_and_the_fingerprints(exported_gan):
    assert set(exported_gan.runtime.artifact.file_readers) == {"model.onnx", "seen.safetensors"}


def test_export_says_that_evaluate_needs_the_directory(exported_gan, color_dataset):
    with pytest.raises(striate.UnsupportedOperationError, match="model's directory"):
        exported_gan.evaluate(color_dataset)


def test_int8_export_is_refused(gan):
    with pytest.raises(striate.InvalidParameterError, match="int8 does not apply"):
        gan.export("gan.onnx", int8=True)


def test_discriminator_serves_as_a_backbone(gan, tmp_path):
    model = striate.train(write_color_classes(tmp_path / "colors", 10, seed=5), net=gan.path)
    assert "discriminator" in model.manifest.training.method
    assert model.scores.accuracy > 0.9


def test_unlabeled_clusters_are_sampled_in_their_proportions():
    rng = np.random.default_rng(0)
    images = [rng.normal(40 if index % 4 else 215, 8, (28, 28)).astype(np.uint8) for index in range(640)]
    model = striate.train(images, task="generate", epochs=16, augment="none")
    samples = model.generate(400, seed=3)
    assert (samples.mean(axis=(1, 2, 3)) > 128).mean() == pytest.approx(0.25, abs=0.06)
    np.testing.assert_array_equal(model.generate(5, seed=3), samples[:5])


@pytest.mark.parametrize(("subdirectory", "labels"), [(".", "none"), ("train/red", None)])
def test_labels_are_optional(color_dataset, subdirectory, labels):
    dataset = load_dataset(color_dataset / subdirectory, task="generate", labels=labels)
    assert {sample.labels for sample in dataset.samples} == {()}


def test_three_identical_images_give_a_model_without_a_metric():
    model = striate.train(np.zeros((3, 9, 9), np.uint8), task="generate", epochs=2)
    assert model.classes == []
    assert model.scores.frechet is None
    assert model.generate(2).shape == (2, 28, 28, 3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"size": 128}, r"size must be in \[28, 64\] for a GAN, got 128"),
        ({"net": "resnet18"}, "net does not apply to a GAN"),
        ({"time": 0.1}, "cannot be met"),
    ],
)
def test_invalid_option_is_refused(color_dataset, options, message):
    with pytest.raises(striate.InvalidParameterError, match=message):
        striate.train(color_dataset, task="generate", **options)
