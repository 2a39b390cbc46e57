"""Likely wrong labels join to whatever listed the images."""

from pathlib import Path

import pandas as pd
import pytest

import striate
from tests.support.images import CLASS_COLORS, make_image, save_image, write_text

LABELS = ["blue", *["red"] * 14, *["blue"] * 15]


@pytest.fixture(scope="module")
def image_paths(tmp_path_factory):
    """The first of these is red, and is labeled blue."""
    root = tmp_path_factory.mktemp("data")
    colors = [CLASS_COLORS[name] for name in ["red", *LABELS[1:]]]
    return [
        save_image(make_image(index, color=color), root / f"images/{index:03}.png")
        for index, color in enumerate(colors)
    ]


def read_model_files(model):
    return b"".join(path.read_bytes() for path in model.path.iterdir())


@pytest.mark.parametrize("cell_format", ["{:03}", "images\\{:03}.png"])
def test_path_is_the_table_cell(cell_format, image_paths, tiny_backbone):
    rows = [f"{cell_format.format(index)},{label}" for index, label in enumerate(LABELS)]
    table = write_text(Path("labels.csv"), "\n".join(["id,label", *rows]))
    model = striate.train(image_paths[0].parents[1], table, net=tiny_backbone)
    (issue,) = striate.load(model.path).likely_wrong_labels
    assert (issue.path, issue.file) == (cell_format.format(0), "images/000.png")


def test_absolute_dataframe_value_is_returned_but_not_saved(image_paths, tiny_backbone):
    frame = pd.DataFrame({"path": list(map(str, image_paths)), "label": LABELS})
    model = striate.train(frame, net=tiny_backbone)
    assert frame.merge(pd.DataFrame(model.likely_wrong_labels), on="path")["looks_like"].tolist() == ["red"]
    assert str(image_paths[0].parent).encode() not in read_model_files(model)
