import json
import os
import shutil
import signal
import tarfile
from pathlib import Path

import pytest
from hypothesis import settings

import striate
from tests.support.images import load_digits, write_color_classes

settings.register_profile("seeded", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("seeded")

# A shell starts a background job with SIGINT ignored, which the tests of Ctrl-C and their subprocesses would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)

COMPATIBILITY_FIXTURES = Path(__file__).parent / "compatibility" / "fixtures"


@pytest.fixture(scope="session", autouse=True)
def isolate_cache(tmp_path_factory):
    os.environ["STRIATE_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def isolate_working_directory(tmp_path_factory, monkeypatch):
    monkeypatch.chdir(tmp_path_factory.mktemp("cwd"))


@pytest.fixture(scope="session")
def tiny_backbone(tmp_path_factory):
    """A timm weights directory for a very small ResNet. Random filters are enough to tell colors apart."""
    import safetensors.torch
    import timm
    import torch

    directory = tmp_path_factory.mktemp("weights")
    torch.manual_seed(0)
    network = timm.create_model("test_resnet", zero_init_last=False)
    safetensors.torch.save_file(network.state_dict(), directory / "model.safetensors")
    (directory / "config.json").write_text(json.dumps({"architecture": "test_resnet"}))
    return str(directory)


@pytest.fixture(scope="session")
def color_dataset(tmp_path_factory):
    """Class directories `red`, `green` and `blue`, with 20 training and 10 test images each."""
    root = tmp_path_factory.mktemp("data") / "colors"
    write_color_classes(root / "train", 20)
    write_color_classes(root / "test", 10, seed=1)
    return root


@pytest.fixture(scope="session")
def classifier(color_dataset, tiny_backbone, tmp_path_factory):
    return striate.train(color_dataset, net=tiny_backbone, out=tmp_path_factory.mktemp("models") / "tiny")


@pytest.fixture(scope="session")
def default_classifier(tmp_path_factory):
    """The default pretrained backbone, on the first 500 handwritten digits."""
    return striate.train(*load_digits(500), out=tmp_path_factory.mktemp("models") / "default")


@pytest.fixture(scope="session")
def format2_directory(tmp_path_factory):
    """The unpacked models, exports and data that compatibility/fixtures/README.md describes. Read-only."""
    directory = tmp_path_factory.mktemp("format2")
    with tarfile.open(COMPATIBILITY_FIXTURES / "format2" / "models.tar.xz") as archive:
        archive.extractall(directory)
    return directory


@pytest.fixture(scope="session")
def browser():
    from playwright.sync_api import sync_playwright

    executable_paths = (shutil.which(name) for name in ("chromium", "chromium-browser", "google-chrome"))
    executable_path = next(filter(None, executable_paths), None)
    if executable_path is None:
        pytest.skip("requires Chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable_path)
