import copy
import json
import pickle
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from striate.serialization import JsonRecord, from_json, json_field, to_json


@dataclass(frozen=True)
class Threshold(JsonRecord):
    class_index: int = json_field("class")
    value: float | None = json_field("threshold", default=None, omit_none=True)


@dataclass(frozen=True)
class Config:
    thresholds: list[Threshold] = json_field("rows")
    size: tuple[int, int] = json_field("side", default=(1, 1))
    mode: Literal["mean", "max"] = json_field("pool", default="mean")


def test_keys_are_the_declared_ones():
    config = Config([Threshold(np.int64(1)), Threshold(2, 0.5)])
    expected = '{"rows": [{"class": 1}, {"class": 2, "threshold": 0.5}], "side": [1, 1], "pool": "mean"}'
    assert json.dumps(to_json(config)) == expected


@given(
    st.builds(
        Config,
        st.lists(st.builds(Threshold, st.integers(), st.none() | st.floats(allow_nan=False))),
        st.tuples(st.integers(), st.integers()),
    )
)
def test_round_trip(config):
    assert from_json(Config, json.loads(json.dumps(to_json(config)))) == config


def test_reformatted_numbers_keep_their_type():
    threshold = from_json(Threshold, {"class": 2.0, "threshold": 1})
    assert (type(threshold.class_index), type(threshold.value)) == (int, float)


@pytest.mark.parametrize(
    ("document", "message"),
    [
        ({}, "Config lacks the key 'rows'"),
        ({"rows": [{"class": 1.5}]}, "Config.rows.class must be int, got 1.5"),
        ({"rows": [{"class": True}]}, "Config.rows.class must be int, got True"),
        ({"rows": [], "side": [1]}, "Config.side must be tuple"),
        ({"rows": [], "pool": "min"}, "Config.pool must be"),
    ],
)
def test_invalid_document_names_the_location(document, message):
    with pytest.raises(ValueError, match=message):
        from_json(Config, document)


def test_record_is_also_its_dictionary():
    assert json.loads(json.dumps(Threshold(1, 0.5))) == {"class": 1, "threshold": 0.5}


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda record: pickle.loads(pickle.dumps(record))])
def test_record_can_be_copied(duplicate):
    record = duplicate(Threshold(1, 0.5))
    assert (record.value, record["threshold"]) == (0.5, 0.5)


def test_record_equals_a_plain_dictionary():
    assert Threshold(1) == {"class": 1}
