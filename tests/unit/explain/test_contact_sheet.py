from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from striate.data.dataset import Dataset, Sample
from striate.errors import DatasetError
from striate.explain.contact_sheet import write_contact_sheet
from tests.support.images import make_image

ROW_HEIGHT = 134
DATASET = Dataset([Sample(f"{index}.png", make_image(index), ("cat",)) for index in range(3)])


def read_sheet(names):
    with Image.open(write_contact_sheet(DATASET, names, Path("sheet.png"))) as sheet:
        return np.asarray(sheet)


def test_sheet_has_one_row_per_augmentation_plus_two():
    assert len(read_sheet(["rotate", "grey"])) // ROW_HEIGHT == 4


def test_augmented_row_differs_from_original_row():
    sheet = read_sheet(["rotate"])
    assert not np.array_equal(sheet[30:120], sheet[ROW_HEIGHT + 30 : ROW_HEIGHT + 120])


def test_home_directory_is_expanded(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert write_contact_sheet(DATASET, ["hflip"], Path("~/sheet.jpg")) == tmp_path / "sheet.png"


def test_unreadable_dataset_is_refused():
    with pytest.raises(DatasetError, match="None of the images sampled from images is readable"):
        write_contact_sheet(Dataset([Sample("0.png", b"", ("cat",))]), ["hflip"], Path("sheet.png"))
