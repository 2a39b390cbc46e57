"""Kills, full disks, damaged caches and concurrent runs lose nothing. STRIATE_FAULT_ROUNDS sets the number of kills."""

import json
import os
import random
import shutil
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import pytest
from PIL import Image

import striate
from tests.support.cli import build_command
from tests.support.cli_in_process import invoke_cli
from tests.support.images import CLASS_COLORS, make_image

KILL_COUNT = int(os.environ.get("STRIATE_FAULT_ROUNDS", 2))
WRITING_COMMANDS = ["train", "predict", "evaluate", "export", "explain"]
OUTPUT_DIRECTORY = Path("out")
MAX_KILL_DELAY_SECONDS = 0.02


@pytest.fixture
def arguments(request, classifier, color_dataset, tiny_backbone):
    """A command that has already run once, and writes only under `OUTPUT_DIRECTORY`."""
    model = classifier.path
    arguments = {
        "train": ["train", color_dataset, "--net", tiny_backbone, "--out", "out/model", "--overwrite"],
        "predict": ["predict", model, color_dataset, "--out", "out/a.jsonl", "--overwrite", "--save", "out/sorted"],
        "evaluate": ["evaluate", model, color_dataset, "--report", "out/report.html", "--overwrite"],
        "export": ["export", model, "--out", "out/m.onnx", "--overwrite"],
        "explain": ["explain", model, color_dataset / "test/red", "--out", "out/heatmaps"],
    }[request.param]
    invoke_cli(*arguments)
    return arguments


def list_verified_outputs():
    """Return the visible output files, after asserting that each is complete."""
    paths = {
        path
        for path in OUTPUT_DIRECTORY.rglob("*")
        if path.is_file() and not any(part.startswith(".") or part.endswith(".unfinished") for part in path.parts)
    }
    for path in paths:
        if path.suffix in (".png", ".jpg"):
            with Image.open(path) as image:
                image.load()
        elif path.suffix == ".jsonl":
            assert len([json.loads(line) for line in path.read_text().splitlines()]) == 90
        elif path.suffix == ".html":
            assert path.read_text().rstrip().endswith("</html>")
        elif path.name in ("m.onnx", "model.json"):
            assert striate.load(path).predict(make_image(0, color=CLASS_COLORS["red"])).label == "red"
    return paths


def kill_after_write(arguments, directory, delay_seconds):
    """Start a command, and kill it `delay_seconds` after it first adds or removes an entry in `directory`."""
    modification_time = directory.stat().st_mtime_ns
    with subprocess.Popen(build_command(*arguments), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None and directory.stat().st_mtime_ns == modification_time:
            time.sleep(0.002)
        time.sleep(delay_seconds)
        process.kill()


@contextmanager
def limit_file_size(byte_count):
    """Make larger writes fail, as they do on a full disk."""
    resource = pytest.importorskip("resource")
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (byte_count, hard_limit))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, (soft_limit, hard_limit))


@pytest.mark.parametrize(
    ("arguments", "written_directory"),
    [("train", "out/model"), ("predict", "out"), ("evaluate", "out"), ("export", "out"), ("explain", "out/heatmaps")],
    indirect=["arguments"],
)
def test_kill_during_a_write_loses_nothing(arguments, written_directory):
    earlier_outputs = list_verified_outputs()
    rng = random.Random(0)
    for kill_index in range(KILL_COUNT):
        delay_seconds = rng.uniform(0, MAX_KILL_DELAY_SECONDS) if kill_index else 0
        kill_after_write(arguments, Path(written_directory), delay_seconds)
        assert list_verified_outputs() >= earlier_outputs
    invoke_cli(*arguments)
    assert list_verified_outputs() >= earlier_outputs


@pytest.mark.parametrize("arguments", WRITING_COMMANDS, indirect=True)
def test_full_disk_loses_nothing_and_names_the_output(arguments):
    earlier_outputs = list_verified_outputs()
    with limit_file_size(2000):
        message = invoke_cli(*arguments, expected_status=2).stderr.splitlines()[-1]
    assert f"out{os.sep}" in message
    assert "Free some space" in message
    assert ".partial" not in message
    assert list_verified_outputs() == earlier_outputs
    assert not list(OUTPUT_DIRECTORY.rglob("*.partial"))


@pytest.mark.parametrize("arguments", ["train", "predict", "explain"], indirect=True)
def test_concurrent_runs_both_finish_or_one_reports_the_lock(arguments):
    earlier_outputs = list_verified_outputs()
    processes = [subprocess.Popen(build_command(*arguments), stderr=subprocess.PIPE, text=True) for _ in range(2)]
    messages = [process.communicate()[1] for process in processes]
    failure_messages = [message for process, message in zip(processes, messages) if process.returncode != 0]
    assert len(failure_messages) <= 1
    assert all("Another run is writing" in message for message in failure_messages)
    assert list_verified_outputs() >= earlier_outputs


@pytest.mark.parametrize(
    "damage",
    [lambda content: b"", lambda content: content[: len(content) // 2], lambda content: content[:-99] + b"\1" * 99],
    ids=["emptied", "truncated", "overwritten"],
)
def test_damaged_cache_is_recomputed(damage, classifier, color_dataset, tiny_backbone, tmp_path, monkeypatch):
    monkeypatch.setenv("STRIATE_CACHE", str(tmp_path))
    striate.train(color_dataset, net=tiny_backbone)
    for path in [path for path in tmp_path.rglob("*") if path.is_file()]:
        path.write_bytes(damage(path.read_bytes()))
    assert striate.train(color_dataset, net=tiny_backbone).predict(make_image(0)) == classifier.predict(make_image(0))


def test_damaged_weights_file_is_named(color_dataset, tiny_backbone):
    weights_path = shutil.copytree(tiny_backbone, Path("weights")) / "model.safetensors"
    weights_path.write_bytes(weights_path.read_bytes()[:5000])
    with pytest.raises(striate.ModelFormatError, match=r"model\.safetensors is damaged"):
        striate.train(color_dataset, net="weights")
