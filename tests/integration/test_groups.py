"""A model remembers its groups, and `evaluate` leaves them out of other data."""

from pathlib import Path

import pytest

import striate
from tests.support.images import CLASS_COLORS, make_image, save_image, write_text

PATTERN = r"(patient\d+)_"
CLASSES = ("red", "blue")


def write_patients(root, patient_numbers, seed, name_format="patient{}", class_offset=0):
    """Write two images per patient, whose class alternates with the number, and return (path, class, patient) rows."""
    rows = []
    for number in patient_numbers:
        patient = name_format.format(number)
        class_name = CLASSES[(number + class_offset) % 2]
        for index in range(2):
            path = f"{class_name}/{patient}_{seed}{index}.png"
            save_image(make_image([seed, number, index], color=CLASS_COLORS[class_name]), Path(root) / path)
            rows.append((path, class_name, patient))
    return rows


def write_table(root, rows):
    write_text(Path(root) / "labels.csv", "\n".join(["image,label,donor", *map(",".join, rows)]))


@pytest.fixture(scope="module")
def model(tiny_backbone, tmp_path_factory):
    root = tmp_path_factory.mktemp("patients")
    write_patients(root / "data", range(8), seed=0)
    return striate.train(root / "data", net=tiny_backbone, group=PATTERN, out=root / "model")


@pytest.fixture(scope="module")
def numbered_model(tiny_backbone, tmp_path_factory):
    root = tmp_path_factory.mktemp("numbered")
    write_table(root / "data", write_patients(root / "data", range(8), seed=0, name_format="{:03}"))
    return striate.train(root / "data", net=tiny_backbone, group="donor", out=root / "model")


def test_trained_groups_are_left_out_of_another_directory(model):
    write_patients("new", range(5, 12), seed=1)
    metrics = striate.load(model.path).evaluate("new")
    assert (metrics.images, metrics.left_out, metrics.groups_all_seen) == (8, 6, False)


def test_export_leaves_out_trained_groups_and_holds_no_group_name(model):
    write_patients("new", range(5, 12), seed=1)
    model.export("m.onnx")
    exported = striate.load("m.onnx")
    assert exported.evaluate("new").left_out == 6
    assert b"patient5" not in Path("m.onnx").read_bytes() + exported.runtime.artifact.read_fingerprints().to_bytes()


def test_export_omits_a_pattern_that_lists_names(tiny_backbone):
    write_patients("data", range(4), seed=0)
    striate.train("data", net=tiny_backbone, group="patient0|patient1|patient2").export("m.onnx")
    assert b"patient" not in Path("m.onnx").read_bytes()


def test_summary_says_first_that_every_group_was_trained_on(model):
    write_patients("new", range(8), seed=1)
    summary = model.evaluate("new").summarize()
    assert summary.lines[0].startswith("The model trained on every group here")
    assert summary.headline.endswith("on trained groups")
    assert "test image" not in " ".join(summary.lines)


def test_data_that_the_pattern_does_not_fit_is_scored_with_a_caveat(model):
    write_patients("new", range(4), seed=1, name_format="scan{}")
    metrics = model.evaluate("new")
    assert (metrics.images, metrics.groups_unknown) == (8, True)


def test_group_none_scores_groups_of_the_same_name(model):
    write_patients("new", range(5, 12), seed=1)
    metrics = model.evaluate("new", group="none")
    assert (metrics.left_out, metrics.groups_unknown) == (0, False)


def test_group_column_is_remembered_and_leading_zeros_are_ignored(numbered_model):
    write_table("new", write_patients("new", range(5, 12), seed=1, name_format="{}"))
    assert numbered_model.evaluate("new").left_out == 6


def test_absent_group_column_is_not_applied_as_a_pattern(numbered_model):
    write_patients("new", range(4), seed=1, name_format="donor{}")
    assert numbered_model.evaluate("new").groups_unknown


def test_numbered_groups_with_other_labels_are_not_the_trained_ones(numbered_model):
    write_table("new", write_patients("new", range(8), seed=1, name_format="{}", class_offset=1))
    metrics = numbered_model.evaluate("new")
    assert (metrics.left_out, metrics.groups_all_seen) == (0, False)


def test_training_from_a_model_does_not_score_its_groups(tiny_backbone):
    write_patients("data", range(8), seed=0)
    tuned_model = striate.train("data", net=tiny_backbone, group=PATTERN, epochs=1, size=32)
    write_patients("new", range(12), seed=1)
    metrics = striate.train("new", net=tuned_model, group=PATTERN, unfreeze=0).scores
    assert metrics.left_out == tuned_model.manifest.training.image_count
