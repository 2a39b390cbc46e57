"""`striate lab`."""

import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from striate import lab
from striate.lab.experiments import convolution
from tests.support.cli_in_process import invoke_cli, invoke_cli_json
from tests.support.images import make_image, save_image


@pytest.fixture
def convolution_arguments(monkeypatch):
    monkeypatch.setattr(convolution, "DEFAULT_SETTINGS", replace(convolution.DEFAULT_SETTINGS, matrix_input_size=8))
    return ["lab", "convolution", "--data", save_image(make_image(0), Path("photo.png"))]


def test_json_listing_has_every_experiment():
    (entries,) = invoke_cli_json("lab")
    assert [entry["name"] for entry in entries] == list(lab.EXPERIMENTS)
    assert all(list(entry) == ["name", "question", "data"] for entry in entries)


def test_listing_does_not_import_torch():
    script = "import sys; sys.modules['torch'] = None; from striate.cli.main import main; main()"
    process = subprocess.run([sys.executable, "-c", script, "lab"], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    assert all(name in process.stdout for name in lab.EXPERIMENTS)


def test_json_result_has_the_documented_keys(convolution_arguments):
    (result,) = invoke_cli_json(*convolution_arguments)
    assert list(result) == ["experiment", "headline", "verdict", "method", "rows", "page"]
    assert result["rows"][0]["output"] == 126


def test_text_result_has_the_table_and_the_page(convolution_arguments):
    stdout = invoke_cli(*convolution_arguments).stdout
    assert "max pooling 4" in stdout
    assert stdout.endswith(f"Page: {Path('runs/lab-convolution.html')}\n")


def test_existing_page_is_not_overwritten(convolution_arguments):
    Path("page.html").write_text("existing")
    (result,) = invoke_cli_json(*convolution_arguments, "--out", "page.html")
    assert result["page"] == "page-2.html"
    assert Path("page.html").read_text() == "existing"


def test_unknown_experiment_lists_the_choices():
    assert "Choose from convolution" in invoke_cli("lab", "unknown", expected_status=2).stderr


def test_options_require_an_experiment():
    assert "Name the experiment" in invoke_cli("lab", "--full", expected_status=2).stderr
