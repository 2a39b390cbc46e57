"""A closed stdout or stderr, as after `| head -1`, costs no file and prints no traceback."""

import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

import striate
from tests.support.cli import build_command

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="requires POSIX descriptors")


@pytest.fixture
def closed_pipe():
    read_descriptor, write_descriptor = os.pipe()
    os.close(read_descriptor)
    yield write_descriptor
    os.close(write_descriptor)


def test_train_saves_its_model_and_report(color_dataset, tiny_backbone, classifier, closed_pipe):
    command = build_command("train", color_dataset, "--net", tiny_backbone, "--out", "model")
    subprocess.run(command, stdout=closed_pipe, stderr=closed_pipe, check=True)
    assert striate.load("model").report.is_file()


def test_predict_writes_every_file_output(classifier, color_dataset, closed_pipe):
    outputs = ["--out", "p.csv", "--save", "saved", "--copy-to", "copied"]
    command = build_command("predict", classifier.path, color_dataset, "--json", *outputs)
    result = subprocess.run(command, stdout=closed_pipe, stderr=subprocess.PIPE, text=True, check=True)
    assert result.stderr == "Wrote 90 predictions to p.csv.\n"
    assert len(Path("p.csv").read_text().splitlines()) == 91
    assert [len(list(Path(name).glob("*/*.jpg"))) for name in ("saved", "copied")] == [90, 90]


def test_predict_without_file_output_stops_quietly_on_endless_input(classifier, color_dataset, closed_pipe):
    command = build_command("predict", classifier.path, "-")
    line = f"{color_dataset / 'test/red/1-0.jpg'}\n".encode()
    pipes = {"stdin": subprocess.PIPE, "stdout": closed_pipe, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, bufsize=0, **pipes) as process:
        with suppress(BrokenPipeError):
            for _ in range(100_000):
                process.stdin.write(line)
            pytest.fail("predict kept reading its input")
        assert process.stderr.read() == b""
    assert process.returncode == 0


def test_predict_writes_its_table_without_standard_descriptors(classifier, color_dataset):
    command = build_command("predict", classifier.path, color_dataset / "test", "--json", "--out", "p.jsonl")
    subprocess.run(["sh", "-c", '"$@" >&- 2>&-', "sh", *command], check=True)
    assert len(Path("p.jsonl").read_text().splitlines()) == 30


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="requires /dev/full")
def test_full_disk_on_stdout_is_one_error_message():
    with Path("/dev/full").open("w") as full_device:
        result = subprocess.run(build_command("nets"), stdout=full_device, stderr=subprocess.PIPE, text=True)
    assert result.returncode == 2
    assert result.stderr.endswith("Free some space, or write to another disk.\n")
