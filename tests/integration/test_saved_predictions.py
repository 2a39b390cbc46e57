"""Metrics against saved predictions say that they measure agreement."""

import shutil

import pytest

import striate
from tests.support.cli_in_process import invoke_cli
from tests.support.images import write_color_classes


def test_copies_inside_the_data_are_skipped_and_reported(classifier, color_dataset):
    shutil.copytree(color_dataset / "test", "data")
    invoke_cli("predict", classifier.path, color_dataset / "test", "--copy-to", "data/sorted")
    result = invoke_cli("evaluate", classifier.path, "data")
    assert "on 30 test images" in result.stdout
    assert "data: annotations from class" in result.stderr
    assert "Skipped 30 files that `predict` saved" in result.stderr


def test_training_on_sorted_images_measures_agreement(classifier, color_dataset, tiny_backbone):
    classifier.predict(color_dataset / "test", save="sorted")
    summary = striate.train("sorted", net=tiny_backbone).scores.summarize()
    assert "measure agreement" in summary.lines[0]
    assert summary.headline.endswith("against saved predictions")


def test_evaluating_on_a_prediction_table_measures_agreement(classifier, tmp_path):
    write_color_classes(tmp_path / "data", 3, seed=5)
    invoke_cli("predict", classifier.path, tmp_path / "data", "--out", "answers.csv")
    assert classifier.evaluate(tmp_path / "data", "answers.csv").measures_agreement


@pytest.mark.parametrize("labels", ["found", "found/coco.json"])
def test_evaluating_on_saved_detections_measures_agreement(format2_directory, labels):
    detector = striate.load(format2_directory / "models/detect-dense")
    shutil.copytree(format2_directory / "data/voc/test", "data")
    detector.predict("data/images", save="data/found", confidence=0.01)
    assert detector.evaluate("data", labels).measures_agreement
