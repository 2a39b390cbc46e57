"""Classifiers whose training is interrupted, or divided between two processes."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
from PIL import Image

import striate
from tests.support.classification import SMALL_NETWORK, compute_max_difference, read_network_weights
from tests.support.cli import build_command, run_cli
from tests.support.images import load_digits, make_image, save_image

RESUMED_OPTIONS = {"net": SMALL_NETWORK, "epochs": 60, "seed": 3}


@pytest.fixture(scope="module")
def digit_dataset(tmp_path_factory):
    root = tmp_path_factory.mktemp("digits")
    for index, (image, label) in enumerate(zip(*load_digits(500))):
        save_image(Image.fromarray(image), root / str(label) / f"{index}.png")
    return root


@pytest.fixture(scope="module")
def uninterrupted_weights(digit_dataset, tmp_path_factory):
    model = striate.train(digit_dataset, out=tmp_path_factory.mktemp("models") / "a", **RESUMED_OPTIONS)
    return read_network_weights(model.path)


def run_two_ranks(*arguments):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    launcher = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    result = subprocess.run(
        [sys.executable, *launcher, *build_command(*arguments)[1:]],
        capture_output=True,
        text=True,
        env=os.environ | ({"GLOO_SOCKET_IFNAME": "lo"} if sys.platform == "linux" else {}),
        timeout=200,
    )
    assert result.returncode == 0, result.stderr
    return result


@pytest.mark.skipif(os.name == "nt", reason="requires POSIX signals")
@pytest.mark.parametrize("signal_name", ["SIGKILL", "SIGINT"])
def test_resumed_run_equals_an_uninterrupted_one(digit_dataset, uninterrupted_weights, signal_name):
    arguments = [part for name, value in RESUMED_OPTIONS.items() for part in (f"--{name}", value)]
    command = build_command("train", digit_dataset, *arguments, "--out", "model")
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        while not Path("model.unfinished/member-0.safetensors").exists():
            assert process.poll() is None
            time.sleep(0.01)
        process.send_signal(signal.Signals[signal_name])
        assert ("--resume" in process.communicate()[1]) == (signal_name == "SIGINT")
    assert not Path("model").exists()
    with pytest.raises(striate.OutputExistsError, match="interrupted run"):
        striate.train(digit_dataset, out="model", **RESUMED_OPTIONS)
    with pytest.raises(striate.InvalidParameterError, match="epochs=60"):
        striate.train(digit_dataset, out="model", resume=True, epochs=41)
    assert "Resuming from" in run_cli("train", digit_dataset, "--out", "model", "--resume").stderr
    assert compute_max_difference(read_network_weights("model"), uninterrupted_weights) == 0


def test_resumed_run_keeps_the_flips_that_validation_enabled(color_dataset):
    def interrupt(record):
        if record.epoch == 9:
            raise KeyboardInterrupt

    options = {"scratch": True, "size": 16, "epochs": 12}
    with pytest.raises(KeyboardInterrupt):
        striate.train(color_dataset, out="resumed", on_epoch_end=interrupt, **options)
    model = striate.train(color_dataset, out="resumed", resume=True)
    striate.train(color_dataset, out="uninterrupted", **options)
    assert "hflip" in model.manifest.training.augmentations
    assert compute_max_difference(read_network_weights("resumed"), read_network_weights("uninterrupted")) == 0


def test_two_processes_train_the_weights_of_one(digit_dataset, monkeypatch):
    monkeypatch.setenv("STRIATE_PRECISION", "float32")
    network = "conv8,maxpool,dense32"
    run_two_ranks("train", digit_dataset, "--net", network, "--epochs", 3, "--optimizer", "sgd", "--out", "two")
    striate.train(digit_dataset, net=network, epochs=3, optimizer="sgd", out="one")
    assert compute_max_difference(read_network_weights("one"), read_network_weights("two")) < 1e-4


def test_two_processes_fit_the_head_of_one(color_dataset, tiny_backbone):
    # The generous budget changes nothing, but makes the ranks take their timing decisions together.
    options = ["--net", tiny_backbone, "--size", 80, "--unfreeze", "none", "--time", "1h"]
    result = run_two_ranks("train", color_dataset, *options, "--out", "two", "--json")
    model = striate.train(color_dataset, net=tiny_backbone, size=80)
    assert json.loads(result.stdout)["accuracy"] == model.scores.accuracy
    expected = model.predict(make_image(0)).probabilities
    assert striate.load("two").predict(make_image(0)).probabilities == pytest.approx(expected, abs=1e-4)
