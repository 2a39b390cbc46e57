"""The training stages that dense tasks share: validation, resuming, missing files, time budgets and devices."""

import signal
import subprocess
import time
from contextlib import nullcontext
from pathlib import Path

import pytest
import torch

import striate
from striate.models import random_state
from striate.models.device import Device
from striate.tasks.dense import stages, train
from striate.tasks.dense.feature_maps import ViewFeatureCache
from striate.tasks.dense.run import DenseRun
from tests.support.cli import build_command
from tests.support.scenes import write_scenes

OPTIONS = {"size": 64, "epochs": 2}


def write_dataset(root):
    write_scenes(root / "train", 8, "voc")
    write_scenes(root / "val", 3, "voc", seed=1)
    return root


@pytest.fixture
def dataset(tmp_path):
    return write_dataset(tmp_path / "data")


@pytest.fixture(scope="module")
def fine_tuned_model(tiny_backbone, tmp_path_factory):
    root = tmp_path_factory.mktemp("reference")
    return striate.train(write_dataset(root / "data"), net=tiny_backbone, out=root / "model", unfreeze=1, **OPTIONS)


def get_losses(model, stage=None):
    return [record.loss for record in model.history if stage in (None, record.stage)]


def test_both_stages_report_a_validation_metric(fine_tuned_model):
    stage_metrics = [(record.stage, record.val_metric) for record in fine_tuned_model.history]
    assert stage_metrics == [("head", "mAP50")] * 2 + [("backbone", "mAP50")] * 2


def test_validation_does_not_change_training(dataset, tiny_backbone, fine_tuned_model, monkeypatch):
    monkeypatch.setattr(DenseRun, "render_validation_views", lambda *_: [])
    model = striate.train(dataset, net=tiny_backbone, unfreeze=1, **OPTIONS)
    assert get_losses(model) == get_losses(fine_tuned_model)
    assert model.scores == fine_tuned_model.scores


def test_frozen_backbone_accepts_epochs(dataset, tiny_backbone):
    model = striate.train(dataset, net=tiny_backbone, unfreeze="none", **OPTIONS)
    assert [(record.stage, record.epoch) for record in model.history] == [("head", 1), ("head", 2)]


def test_missing_validation_image_is_skipped_and_named(dataset, tiny_backbone):
    image_path = dataset / "val/images/0.png"
    model = striate.train(dataset, net=tiny_backbone, on_epoch_end=lambda _: image_path.unlink(True), **OPTIONS)
    assert (model.scores.images, model.scores.unreadable) == (2, ["val/images/0.png"])


def test_missing_training_image_leaves_a_resumable_run(dataset, tiny_backbone, fine_tuned_model, monkeypatch):
    options = OPTIONS | {"net": tiny_backbone, "unfreeze": 1, "out": "model"}
    image_path = dataset / "train/images/3.png"
    content = image_path.read_bytes()
    with monkeypatch.context() as patch:
        # As in a data set that is too large for the cache of decoded images.
        patch.setattr("striate.tasks.dense.views.IMAGE_CACHE_BYTES", 0)
        patch.setattr("striate.tasks.dense.views.MIN_CACHED_IMAGES", 0)
        with pytest.raises(striate.TrainingError, match=r"3\.png"):
            striate.train(dataset, on_epoch_end=lambda _: image_path.unlink(True), **options)
    image_path.write_bytes(content)

    computed_slots = []
    monkeypatch.setattr(
        ViewFeatureCache, "fill_slots", lambda _, slots, view_indices: computed_slots.extend(slots) or []
    )
    records = []
    model = striate.train(dataset, resume=True, on_epoch_end=records.append, **options)

    assert computed_slots == []
    assert {record.stage for record in records} == {"backbone"}
    assert get_losses(model) == pytest.approx(get_losses(fine_tuned_model))


def test_terminated_run_resumes_to_the_same_model(dataset, tiny_backbone, capsys):
    arguments = ["train", dataset, "--net", tiny_backbone, "--size", 64, "--epochs", 60, "--out", "model"]
    with subprocess.Popen(build_command(*arguments), stderr=subprocess.DEVNULL) as process:
        while not Path("model.unfinished/head.safetensors").exists() and process.poll() is None:
            time.sleep(0.02)
        process.send_signal(signal.SIGTERM)

    resumed_model = striate.train(dataset, out="model", resume=True)

    assert "Resuming from" in capsys.readouterr().err
    expected_model = striate.train(dataset, net=tiny_backbone, size=64, epochs=60)
    assert resumed_model.scores.map == pytest.approx(expected_model.scores.map)


def test_budget_below_the_fixed_cost_is_refused(dataset, tiny_backbone):
    with pytest.raises(striate.InvalidParameterError, match="cannot be met"):
        striate.train(dataset, net=tiny_backbone, time="1s")


def test_budget_is_refused_for_a_slow_backbone(dataset, tiny_backbone, monkeypatch):
    monkeypatch.setattr(stages.GradientStages, "_fit_standardization", lambda _: 100.0)
    with pytest.raises(striate.InvalidParameterError, match="cannot be met"):
        striate.train(dataset, net=tiny_backbone, size=64, time="10m")


def test_cache_shrinks_when_the_machine_is_slower_than_measured(dataset, tiny_backbone, monkeypatch):
    monkeypatch.setattr(stages, "MAX_FILL_OVERRUN", 0)
    model = striate.train(dataset, net=tiny_backbone, size=64, time="10m", epochs=4, unfreeze="none")
    # The plan was one pass over 32 views, and the first part of the cache holds 8.
    assert [record.epoch for record in model.history] == [1, 2, 3, 4]


def test_long_budget_selects_between_both_stages(dataset, tiny_backbone):
    model = striate.train(dataset, net=tiny_backbone, time="10h", **OPTIONS)
    assert model.scores.chose == "between 2 models"
    assert model.scores.map >= model.manifest.training.other_candidates[0].score


def test_accelerator_path_matches_the_cpu_path(dataset, tiny_backbone, fine_tuned_model, monkeypatch):
    class SimulatedAccelerator(Device):
        is_cpu = False

    monkeypatch.setattr(train, "select_device", lambda _: SimulatedAccelerator(torch.device("cpu")))
    monkeypatch.setattr(random_state, "_seed_accelerator", lambda *_: nullcontext())
    model = striate.train(dataset, net=tiny_backbone, unfreeze=1, batch=4, **OPTIONS)
    assert get_losses(model, "head") == pytest.approx(get_losses(fine_tuned_model, "head"), rel=0.1)
    assert model.evaluate(dataset / "val").map == pytest.approx(model.scores.map, abs=0.01)
