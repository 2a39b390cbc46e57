import csv
from pathlib import Path

import pytest

from striate.errors import InvalidParameterError
from striate.inference.tables import open_table_writer, to_dataframe
from striate.tasks.classification.predict import ClassificationPrediction

COLUMNS = ["path", "label", "confidence", "error"]
PREDICTIONS = [
    ClassificationPrediction(path="bad.png", error="truncated"),
    ClassificationPrediction(path="a.png", label="=1+1", confidence=0.75),
]


def test_formula_stays_text_in_a_spreadsheet():
    with open_table_writer(Path("out.csv"), COLUMNS) as write_prediction:
        write_prediction(PREDICTIONS[1])
    assert next(csv.DictReader(Path("out.csv").read_text().splitlines()))["label"] == "'=1+1"


def test_interrupted_table_is_not_written():
    with pytest.raises(KeyboardInterrupt), open_table_writer(Path("out.csv"), COLUMNS):
        raise KeyboardInterrupt
    assert list(Path().iterdir()) == []


def test_unknown_suffix_is_refused():
    with (
        pytest.raises(InvalidParameterError, match=r"out must end in \.csv"),
        open_table_writer(Path("a.xls"), COLUMNS),
    ):
        pass


def test_dataframe_has_a_row_for_a_failure():
    frame = to_dataframe(PREDICTIONS)
    assert list(frame.columns) == COLUMNS
    rows = frame.astype(object).where(frame.notna(), 0).to_numpy().tolist()
    assert rows == [["bad.png", 0, 0, "truncated"], ["a.png", "=1+1", 0.75, 0]]
