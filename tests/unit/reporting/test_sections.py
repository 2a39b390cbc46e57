from types import SimpleNamespace

import pytest

from striate.artifacts.manifest import EpochRecord, Manifest, TrainingRecord
from striate.data.dataset import Problem
from striate.reporting.sections import build_audit_section, build_curves_section, build_provenance_section
from striate.transforms.preprocessing import Preprocessing


def make_manifest(**training_fields):
    return Manifest(
        task="classify",
        classes=[],
        preprocessing=Preprocessing(64),
        backbones=[],
        precision="float32",
        training=TrainingRecord(**training_fields),
    )


def test_audit_section_of_a_clean_dataset_says_so():
    section = build_audit_section(SimpleNamespace(notes=("A note.",), problems=()))
    assert section.parts == ["A note.", "No unreadable files, duplicates or missing classes were found."]


def test_audit_section_limits_the_listed_files():
    problems = [Problem(kind="unreadable", paths=(f"{index}.jpg",), message="truncated") for index in range(250)]
    (file_list,) = build_audit_section(SimpleNamespace(notes=(), problems=problems)).parts
    assert len(file_list.items) == 201
    assert file_list.items[-1].startswith("and 50 more")


@pytest.mark.parametrize(
    ("histories", "expected_titles"),
    [
        ([], []),
        ([[EpochRecord(1, 0.5, 0.6, 0.9, "accuracy", "head")]], ["Loss", "Validation accuracy"]),
        ([[EpochRecord(1, 0.5, 0.6, 0.9)]], ["Loss", "Validation score"]),
        ([[EpochRecord(1, 0.5, stage=name)] for name in ("head", "backbone")], ["Loss (head)", "Loss (backbone)"]),
        ([[EpochRecord(1, 0.5)], [EpochRecord(1, 0.4)]], ["Loss (stage 1)", "Loss (stage 2)"]),
    ],
)
def test_curve_titles(histories, expected_titles):
    plots = build_curves_section(make_manifest(histories=histories)).parts
    assert [plot.y_axis.title for plot in plots] == expected_titles


def test_curves_skip_epochs_without_validation():
    history = [EpochRecord(1, 0.9), EpochRecord(2, 0.8, 0.7, 0.0), EpochRecord(3, 0.6), EpochRecord(4, 0.5, 0.4, 0.5)]
    plots = build_curves_section(make_manifest(histories=[history])).parts
    assert [line.x for plot in plots for line in plot.lines] == [[1, 2, 3, 4], [2, 4], [2, 4]]


def test_provenance_lists_options_seed_and_library_versions():
    manifest = make_manifest(method="ridge", options={"epochs": 3}, seed=0, library_versions={"numpy": "2.6.0"})
    (table,) = build_provenance_section(manifest).parts
    assert dict(table.rows) == {
        "Method": "ridge",
        "Input": "The whole image, resized to 64 x 64 px",
        "Numeric precision": "float32",
        "Options": "epochs 3",
        "Seed": "0",
        "Library versions": "numpy 2.6.0",
    }
