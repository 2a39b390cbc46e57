import json
from dataclasses import replace

import pytest

from striate.artifacts.manifest import FORMAT_VERSION
from striate.artifacts.manifest_file import format_manifest, parse_manifest
from striate.errors import ModelFormatError
from tests.support.artifacts import make_manifest


@pytest.fixture
def document():
    return json.loads(format_manifest(make_manifest()))


def test_round_trip():
    manifest = replace(make_manifest(), model_config={"head": {"kind": "dense"}}, postprocessing={"threshold": 0.4})
    assert parse_manifest(format_manifest(manifest), "model") == manifest


def test_top_level_keys_are_the_released_ones(document, format2_directory):
    released = json.loads((format2_directory / "models/segment/model.json").read_text())
    assert list(document) == list(released)


def test_classes_may_be_renamed_and_the_file_reformatted(document):
    text = json.dumps(document | {"classes": ["Katze", "Hund"]}, sort_keys=True).replace("1.0", "1")
    assert parse_manifest(text, "model").classes == ["Katze", "Hund"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"precision": "int8"}, "not the one that was saved"),
        ({"classes": ["cat"]}, "not the one that was saved"),
        ({"classes": ["cat", "cat"]}, "same name"),
        ({"format_version": FORMAT_VERSION + 1}, "Upgrade Striate"),
        ({"made_by": "other"}, "not a Striate model"),
        ({"format_version": 1, "graphs": {"main": "../x"}}, "not a file name"),
    ],
)
def test_changed_manifest_is_refused(document, change, message):
    with pytest.raises(ModelFormatError, match=message):
        parse_manifest(json.dumps(document | change), "model")


def test_truncated_manifest_is_refused(document):
    with pytest.raises(ModelFormatError, match="damaged"):
        parse_manifest(json.dumps(document)[:100], "model")
