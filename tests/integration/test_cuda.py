"""Every task on a CUDA GPU. Skipped without one."""

import os
import socket
import subprocess
import sys

import numpy as np
import pytest
import safetensors.numpy
import torch

import striate
from striate.tasks.base import PredictMixin
from striate.tasks.registry import TASK_CLASSES, get_task
from tests.support.images import load_digits
from tests.support.tasks import TASK_CASES

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="requires a CUDA GPU")

PREDICTING_TASKS = [name for name in TASK_CLASSES if isinstance(get_task(name), PredictMixin)]
# Between ONNX Runtime on the CPU and torch on the GPU, for a float32 model and for an int8 one.
FLOAT32_TOLERANCE = 0.005
INT8_TOLERANCE = 0.05


class StopTraining(Exception):
    pass


@pytest.fixture(scope="module")
def train_on_cuda(tmp_path_factory, tiny_backbone):
    """Return a task's data and its model, from a run that was interrupted after one epoch and resumed."""
    results = {}

    def interrupt(record):
        raise StopTraining

    def train_once(name):
        if name not in results:
            root = tmp_path_factory.mktemp(name)
            data = TASK_CASES[name].write_dataset(root / "data")
            options = TASK_CASES[name].get_options(name, tiny_backbone) | {"device": "cuda", "out": root / "model"}
            with pytest.raises(StopTraining):
                striate.train(data, on_epoch_end=interrupt, **options)
            results[name] = data, striate.train(data, resume=True, **options)
        return results[name]

    return train_once


@pytest.mark.parametrize("name", TASK_CLASSES)
def test_task_trains_and_resumes(train_on_cuda, name):
    _, model = train_on_cuda(name)
    assert model.manifest.training.device.startswith("cuda")
    assert model.scores.primary_value is not None


@pytest.mark.parametrize("name", PREDICTING_TASKS)
def test_predictions_agree_with_the_cpu(train_on_cuda, name):
    data, model = train_on_cuda(name)
    image_path = next(path for path in sorted((data / "test").rglob("*")) if path.suffix in (".png", ".jpg"))
    predictors = [striate.load(model.path, device).create_predictor() for device in ("cuda", "cpu")]
    result, reference = (predictor.predict_comparable(predictor.load_input(image_path)) for predictor in predictors)
    comparison = result.compare(reference)
    assert comparison.agreement == pytest.approx(1, abs=FLOAT32_TOLERANCE)
    assert comparison.confidence_gap < FLOAT32_TOLERANCE


@pytest.mark.parametrize("name", TASK_CLASSES)
def test_metrics_agree_with_the_cpu(train_on_cuda, name):
    data, model = train_on_cuda(name)
    expected = model.evaluate(data).primary_value
    assert striate.load(model.path, "cuda").evaluate(data).primary_value == pytest.approx(
        expected, abs=FLOAT32_TOLERANCE
    )


@pytest.mark.parametrize("detector", ["rcnn", "fast-rcnn", "faster-rcnn"])
def test_region_detector_trains(detector, tiny_backbone, tmp_path):
    if detector != "faster-rcnn" and not hasattr(pytest.importorskip("cv2"), "ximgproc"):
        pytest.skip("requires selective search")
    data = TASK_CASES["detect"].write_dataset(tmp_path)
    epochs = None if detector == "rcnn" else 20
    model = striate.train(data, net=tiny_backbone, detector=detector, size=96, epochs=epochs, device="cuda")
    assert striate.load(model.path, "cuda").evaluate(data).map50 > 0.3


def test_backbone_of_a_detector_fine_tunes(tiny_backbone, tmp_path):
    data = TASK_CASES["detect"].write_dataset(tmp_path)
    model = striate.train(data, net=tiny_backbone, size=96, epochs=12, unfreeze="all", device="cuda")
    assert model.manifest.training.is_backbone_tuned


def test_int8_model_agrees_with_the_cpu(default_classifier):
    images = list(load_digits(700)[0][500:])
    on_cuda, on_cpu = (
        [list(prediction.probabilities.values()) for prediction in model.predict(images)]
        for model in (striate.load(default_classifier.path, "cuda"), default_classifier)
    )
    assert np.quantile(np.abs(np.subtract(on_cuda, on_cpu)).max(axis=1), 0.95) < INT8_TOLERANCE


def test_head_fitted_on_half_precision_features_holds_on_the_cpu():
    images, labels = load_digits(800)
    model = striate.train(images[:500], labels[:500], device="cuda")
    assert model.evaluate(images[500:], labels[500:]).accuracy > 0.8


@pytest.mark.parametrize("optimizer", ["adamw", "sgd"])
def test_scratch_training_learns_digits(optimizer):
    images, labels = load_digits(1000)
    model = striate.train(images[:800], labels[:800], scratch=True, epochs=15, optimizer=optimizer, device="cuda")
    assert model.evaluate(images[800:], labels[800:]).accuracy > 0.85


def test_training_leaves_the_cuda_state_alone():
    def get_state():
        return torch.cuda.get_rng_state().tolist(), torch.backends.cudnn.benchmark, torch.backends.cudnn.allow_tf32

    state_before = get_state()
    striate.train(*load_digits(100), net="conv8,dropout0.5,dense16", epochs=1, device="cuda")
    assert get_state() == state_before


def test_out_of_memory_splits_the_batch(capsys):
    """One batch of activations takes about 4 GB, and the process may use 1.5."""
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(1.5e9 / torch.cuda.get_device_properties(0).total_memory)
    try:
        striate.train(*load_digits(600), net="conv64,conv64,conv64,gap", size=128, batch=256, epochs=1, device="cuda")
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert "micro-batches" in capsys.readouterr().err


def test_two_processes_train_as_one(color_dataset, monkeypatch):
    """They share a GPU if there is only one."""
    monkeypatch.setenv("STRIATE_PRECISION", "float32")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    launcher = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    options = {"net": "conv8,maxpool,dense32", "epochs": 3, "optimizer": "sgd", "device": "cuda"}
    flags = [f"--{name}={value}" for name, value in options.items()]
    command = [sys.executable, *launcher, "-m", "striate", "train", color_dataset, *flags, "--out=two"]
    subprocess.run(command, check=True, timeout=200, env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"})
    striate.train(color_dataset, out="one", **options)
    weights, expected = (safetensors.numpy.load_file(f"{name}/model.safetensors") for name in ("two", "one"))
    assert max(np.abs(weights[key] - expected[key]).max() for key in expected if key.startswith("members.")) < 1e-3
