"""Running a manual's examples in seconds: the files that they name, and a substitute for slow training."""

import shlex
import shutil
from dataclasses import replace
from pathlib import Path

from typer.main import get_command

import striate.api
from striate.artifacts.directory import open_model_directory
from striate.cli.main import app
from striate.training.pipeline import run_training
from tests.support.scenes import make_scene

COMMANDS = get_command(app).commands
# These map names in the examples, and tasks, to names in `format2_directory`.
FIXTURE_DATASETS = {"cells": "voc", "streets": "classes", "people": "instances", "flickr8k": "captions"}
FIXTURE_MODELS = {
    "classify": "classify-ridge-int8",
    "detect": "detect-dense",
    "segment": "segment",
    "instances": "instances",
    "caption": "caption-grid",
    "generate": "generate-conditional",
}


def split_command(line):
    """Return the arguments that follow `striate` in a line of shell."""
    words = shlex.split(line, comments=True)
    return words[words.index("striate") + 1 :]


def parse_command(line):
    """Parse a line without running it. Raises for an unknown command or flag, or a malformed value."""
    name, *arguments = split_command(line)
    COMMANDS[name].make_context(name, arguments)


def write_example_files(color_dataset, format2_directory):
    """Write the data sets and images that the examples name into the working directory."""
    for name in ("flowers", "faces", "labelled"):
        shutil.copytree(color_dataset, name)
    for name, fixture_name in FIXTURE_DATASETS.items():
        shutil.copytree(format2_directory / "data" / fixture_name, name)
    for name in ("new", "more", "photos", "inbox"):
        shutil.copytree(color_dataset / "test", name)
    for name in ("rose", "slide", "street", "photo"):
        make_scene(0)[0].save(f"{name}.jpg")


def substitute_training(monkeypatch, tiny_backbone, format2_directory):
    """Train classifiers on `tiny_backbone`. For another task or a time budget, return a saved model of that task.

    Options are still validated and the data is still read, since only the pipeline behind `train` is replaced.
    """

    def run_quick_training(create_recipe, dataset, config, **options):
        if dataset.task == "classify" and config.time is None:
            return run_training(create_recipe, dataset, replace(config, net=config.net or tiny_backbone), **options)
        model_directory = options["out"] or Path("runs", dataset.name)
        saved_directory = format2_directory / "models" / FIXTURE_MODELS[dataset.task]
        shutil.rmtree(model_directory, ignore_errors=True)
        shutil.copytree(saved_directory, model_directory)
        return open_model_directory(model_directory)

    monkeypatch.setattr(striate.api, "run_training", run_quick_training)
