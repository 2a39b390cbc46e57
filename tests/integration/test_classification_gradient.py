"""Classifiers that are trained by gradient descent, through the public interface."""

from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import torch
from PIL import Image, ImageDraw, ImageOps
from torch import nn

import striate
from tests.support.classification import (
    SMALL_NETWORK,
    assert_backends_agree,
    compute_max_difference,
    read_network_weights,
)
from tests.support.cli import run_cli_json
from tests.support.images import CLASS_COLORS, load_digits, make_image


class UserNetwork(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(3, 8, 3)
        self.output = nn.Linear(8, 3)

    def forward(self, images):
        return self.output(self.conv(images).relu().mean((2, 3)))


class BranchingNetwork(UserNetwork):
    def forward(self, images):
        scores = super().forward(images)
        return scores if images.std() > 0.1 else -scores


class UnsupportedOperatorNetwork(UserNetwork):
    def forward(self, images):
        return super().forward(torch.fft.fft2(images).abs())


class MistracedNetwork(UserNetwork):
    """Its graph differs from it only once it has been trained, so no check before training can tell."""

    is_trained = False

    def forward(self, images):
        self.is_trained |= self.training and torch.is_grad_enabled()
        scores = super().forward(images)
        return -scores if self.is_trained and torch.jit.is_tracing() else scores


@pytest.mark.parametrize("options", [{}, {"optimizer": "sgd"}, {"loss": "mse", "lr": 3e-3}])
def test_scratch_training_learns_digits(options):
    images, labels = load_digits(1000)
    model = striate.train(images[:800], labels[:800], scratch=True, epochs=15, **options)
    assert model.scores.scored_on == "val"
    assert "best epoch" in model.scores.chose
    assert model.evaluate(images[800:], labels[800:]).accuracy > 0.85
    assert len(model.history) == 15
    assert "hflip" not in model.manifest.training.augmentations


@pytest.mark.parametrize(
    "name", ["mlp", "lenet5", "resnet20", "stn+lenet5", "tanh,conv8k5,l2pool,conv16k1,stochpool,sigmoid,dense32"]
)
def test_small_network_fits_digits_and_its_graph_equals_torch(name):
    images, labels = load_digits(300)
    model = striate.train(images, labels, net=name, size=16, epochs=12, augment="none", lr=5e-3)
    assert np.mean([prediction.label for prediction in model.predict(images)] == labels.astype(str)) > 0.85
    assert_backends_agree(model, images[:5], tolerance=1e-4)


def test_network_without_weights_logs_that_it_trains_from_scratch(color_dataset, capsys):
    striate.train(color_dataset, net="lenet5", epochs=1)
    assert "trains from scratch" in capsys.readouterr().err


def test_each_epoch_is_reported_with_a_validation_metric(color_dataset):
    records = []
    model = striate.train(color_dataset, net="conv4,gap", size=8, epochs=2, on_epoch_end=records.append)
    assert [(record.epoch, record.val_metric) for record in records] == [
        (1, "balanced accuracy"),
        (2, "balanced accuracy"),
    ]
    assert model.history == records


def test_only_unfrozen_weights_and_statistics_change(color_dataset, tiny_backbone):
    model = striate.train(color_dataset, net=tiny_backbone, unfreeze=1, epochs=3)
    initial_weights = safetensors.numpy.load_file(Path(tiny_backbone) / "model.safetensors")
    weights = read_network_weights(model.path)
    changed_keys = [key for key in weights if not np.array_equal(initial_weights[key], weights[key])]
    assert {key.split(".")[0] for key in changed_keys} == {"layer4", "fc"}


def test_cached_and_uncached_training_agree(color_dataset, tiny_backbone, monkeypatch):
    monkeypatch.setenv("STRIATE_PRECISION", "float32")
    options = {"net": tiny_backbone, "unfreeze": 2, "epochs": 4, "optimizer": "sgd", "lr": 1e-3}
    striate.train(color_dataset, out="cached", **options)
    monkeypatch.setenv("STRIATE_CACHE_GB", "0")
    striate.train(color_dataset, out="uncached", **options)
    assert compute_max_difference(read_network_weights("cached"), read_network_weights("uncached")) < 1e-3


def test_classes_that_mirror_each_other_are_not_flipped():
    def draw_letter(seed):
        generator = np.random.default_rng(seed)
        image = Image.new("L", (28, 28), 220)
        ImageDraw.Draw(image).text(generator.uniform((4, 0), (12, 5)), "b", int(generator.integers(60)), font_size=20)
        return ImageOps.mirror(image) if seed % 2 else image

    model = striate.train([draw_letter(seed) for seed in range(240)], ["b", "d"] * 120, scratch=True, epochs=12)
    assert model.scores.accuracy > 0.95
    assert "hflip" not in model.manifest.training.augmentations


def test_flip_invariant_classes_are_flipped(color_dataset):
    assert "hflip" in striate.train(color_dataset, scratch=True, size=16, epochs=10).manifest.training.augmentations


def test_ensemble_has_distinct_members():
    images, labels = load_digits(700)
    model = striate.train(images[:600], labels[:600], net=SMALL_NETWORK, epochs=10, ensemble=2)
    assert compute_max_difference(read_network_weights(model.path, 0), read_network_weights(model.path, 1)) > 0.01
    assert striate.load(model.path).evaluate(images[600:], labels[600:]).accuracy > 0.8


@pytest.fixture(scope="module")
def parent_model(tmp_path_factory):
    return striate.train(*load_digits(600), net=SMALL_NETWORK, epochs=15, out=tmp_path_factory.mktemp("models") / "a")


def test_fine_tuning_a_saved_model_keeps_its_output_layer_and_fingerprints(parent_model):
    images, labels = load_digits(900)
    model = striate.train(images[600:], labels[600:], net=str(parent_model.path), epochs=1, lr=1e-5)
    assert model.scores.accuracy > 0.8
    with pytest.raises(striate.DatasetError, match="trained on all"):
        model.evaluate(images[:600], labels[:600])


def test_saved_model_serves_as_a_frozen_backbone_and_passes_on_its_fingerprints(parent_model):
    images, labels = load_digits(900)
    model = striate.train(images[600:], labels[600:] % 2, net=parent_model)
    assert model.scores.accuracy > 0.9
    assert model.classes == ["0", "1"]
    metrics = striate.train(images, labels, net=model).scores
    assert (metrics.accuracy, metrics.left_out) == (None, 900)


def test_holdout_excludes_the_images_of_the_starting_model(parent_model):
    metrics = striate.train(*load_digits(900), net=parent_model, epochs=1).scores
    assert metrics.left_out == 600
    assert metrics.images < 60


@pytest.mark.parametrize("image_count", [2, 9, 17])
def test_image_count_need_not_fill_the_batches(image_count):
    colors = list(CLASS_COLORS.values())
    labels = [index % 2 for index in range(image_count)]
    images = [make_image(seed, color=colors[label]) for seed, label in enumerate(labels)]
    model = striate.train(images, labels, net="bn,conv4s2,gap", size=8, epochs=30, batch=8)
    assert model.predict(images[1]).label == "1"


def test_one_class_is_refused():
    with pytest.raises(striate.DatasetError, match="at least 2 classes"):
        striate.train([make_image(0), make_image(1)], ["cat", "cat"], scratch=True)


def test_divergence_saves_no_model(monkeypatch):
    monkeypatch.setattr("striate.training.stage_clock.StageClock.is_checkpoint_due", lambda self: False)
    with pytest.raises(striate.TrainingError, match="no longer finite"):
        striate.train(
            *load_digits(200), net="conv8,dense32", optimizer="sgd", loss="mse", lr=1e6, epochs=5, out="model"
        )
    assert not list(Path().iterdir())


def test_divergence_after_a_checkpoint_advises_a_restart(monkeypatch, capsys):
    monkeypatch.setattr("striate.training.stage_clock.StageClock.is_checkpoint_due", lambda self: True)
    network = nn.Sequential(nn.AdaptiveAvgPool2d(4), nn.Flatten(), nn.Linear(48, 10))
    records = []
    network.register_forward_hook(lambda module, inputs, outputs: outputs * torch.nan if len(records) > 1 else outputs)
    with pytest.raises(striate.TrainingError, match="no longer finite"):
        striate.train(*load_digits(200), net=network, epochs=5, out="model", on_epoch_end=records.append)
    messages = capsys.readouterr().err
    assert "To start again" in messages
    assert "To continue" not in messages


def test_overflow_in_mixed_precision_falls_back_to_float32(monkeypatch, capsys):
    class OverflowingLinear(nn.Linear):
        def forward(self, features):
            return super().forward(features) * (torch.inf if torch.is_autocast_enabled("cpu") else 1)

    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: True)
    network = nn.Sequential(nn.Flatten(), OverflowingLinear(192, 10))
    model = striate.train(*load_digits(300), net=network, epochs=10, device="cpu")
    assert "float32" in capsys.readouterr().err
    assert model.scores.accuracy > 0.7


@pytest.fixture(scope="module")
def user_model(color_dataset, tmp_path_factory):
    torch.manual_seed(0)
    return striate.train(
        color_dataset, net=UserNetwork(), size=16, epochs=20, out=tmp_path_factory.mktemp("models") / "a"
    )


def test_user_module_predicts_without_its_code(user_model, color_dataset):
    assert run_cli_json("evaluate", user_model.path, color_dataset)[0]["accuracy"] > 0.9


def test_user_module_is_required_for_gradcam(user_model):
    with pytest.raises(striate.InvalidParameterError, match="module="):
        user_model.explain(make_image(0))
    assert user_model.explain(make_image(0), module=UserNetwork()).arrays[0].shape == (14, 14)


def test_user_module_with_the_wrong_output_count_is_refused(color_dataset):
    with pytest.raises(striate.InvalidParameterError, match="3 classes"):
        striate.train(color_dataset, net=nn.Sequential(UserNetwork(), nn.Linear(3, 2)))


@pytest.mark.parametrize(
    ("network_type", "message"), [(BranchingNetwork, "control flow"), (UnsupportedOperatorNetwork, "fft")]
)
def test_unexportable_module_is_refused_before_training(color_dataset, network_type, message):
    records = []
    with pytest.raises(striate.ExportError, match=message):
        striate.train(color_dataset, net=network_type(), size=16, epochs=1, on_epoch_end=records.append)
    assert not records


def test_oversized_ensemble_is_refused_before_training(color_dataset, monkeypatch):
    # One member has 99 float32 parameters.
    monkeypatch.setattr("striate.models.weights.MAX_ONNX_WEIGHT_BYTES", 1000)
    records = []
    with pytest.raises(striate.ExportError, match="GB"):
        striate.train(color_dataset, net="conv3,gap", size=8, epochs=1, ensemble=4, on_epoch_end=records.append)
    assert not records


def test_graph_that_differs_from_the_trained_network_is_not_saved(color_dataset):
    with pytest.raises(striate.ExportError, match="does not match"):
        striate.train(color_dataset, net=MistracedNetwork(), size=16, epochs=1, out="model")
    assert not Path("model").exists()
