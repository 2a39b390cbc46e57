"""The Python API as an editor, a type checker and a notebook see it."""

import inspect
import subprocess
import sys
from dataclasses import fields
from pathlib import Path

import pandas as pd
import pytest

import striate
from striate.training.config import TrainConfig
from tests.support.images import CLASS_COLORS, make_image

USER_SCRIPT = """
from typing import assert_type

import numpy as np
import PIL.Image

import striate

model = striate.train("flowers/")
assert_type(model.predict("a.jpg").label, str | None)
assert_type(model.predict("a.jpg").plot(), PIL.Image.Image)
assert_type(model.predict(["new/"]), list[striate.ClassificationPrediction])
assert_type(striate.load("runs/flowers").evaluate("more/").accuracy, float | None)

detector: striate.Detector = striate.load("runs/cells")
assert_type(detector.predict("a.jpg").objects[0].label, str)
assert_type(detector.predict("a.jpg").boxes, np.ndarray)
"""


def test_dir_lists_the_public_names():
    assert {"train", "load", "check", "Model", "to_dataframe"} <= set(dir(striate))


@pytest.mark.parametrize("name", striate.__all__)
def test_public_name_resolves_and_is_documented(name):
    assert getattr(striate, name).__doc__


@pytest.mark.parametrize("name", striate.__all__)
def test_signatures_can_be_inspected(name):
    value = getattr(striate, name)
    methods = [method for _, method in inspect.getmembers(value, inspect.isfunction)] if inspect.isclass(value) else []
    for function in [value] if inspect.isfunction(value) else methods:
        assert isinstance(inspect.signature(function), inspect.Signature)


def test_train_declares_and_documents_every_option():
    parameters = inspect.signature(striate.train).parameters
    assert {field.name for field in fields(TrainConfig)} <= parameters.keys()
    assert [name for name in parameters if f" {name}: " not in striate.train.__doc__] == []


def test_type_checker_infers_the_prediction_type():
    Path("script.py").write_text(USER_SCRIPT)
    # Skipping the large libraries, whose types the script does not use, saves a minute.
    skipped_modules = ",".join(f"{name}.*" for name in ("torch", "torchvision", "timm", "onnx", "pandas", "rich"))
    Path("mypy.ini").write_text(f"[mypy]\nfollow_imports = silent\n[mypy-{skipped_modules}]\nfollow_imports = skip\n")
    result = subprocess.run([sys.executable, "-m", "mypy", "script.py"], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout


def test_dataframe_is_training_data(color_dataset, tiny_backbone):
    paths = sorted((color_dataset / "train").glob("*/*"))
    frame = pd.DataFrame({"path": paths, "label": [path.parent.name for path in paths]})
    model = striate.train(frame, net=tiny_backbone)
    assert model.predict(make_image(5, color=CLASS_COLORS["green"])).label == "green"


def test_notebook_table_keeps_class_names_as_text(tiny_backbone):
    model = striate.train([make_image(seed) for seed in range(6)], ["<script>", "b"] * 3, net=tiny_backbone)
    assert "&lt;script&gt;" in model._repr_html_()
    assert "<script>" not in model._repr_html_()


def test_compare_without_data_gives_the_training_estimates(classifier):
    (row,) = striate.compare([classifier.path])
    assert row.metrics == classifier.scores


def test_compare_with_data_evaluates_each_model(classifier, color_dataset, format2_directory):
    rows = striate.compare([classifier, format2_directory / "models/classify-ensemble"], color_dataset)
    assert [(row.metrics.scored_on, row.metrics.images) for row in rows] == [("test", 30)] * 2
