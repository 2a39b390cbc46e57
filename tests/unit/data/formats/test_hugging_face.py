import json

import pytest

from striate.data.loading import load_dataset
from striate.errors import DatasetError
from tests.support.datasets import get_boxes, get_problem_paths
from tests.support.images import write_images, write_sized_images, write_text


def write_metadata(directory, *entries):
    write_sized_images(directory, (100, 50), *(f"{index}.png" for index in range(len(entries))))
    lines = (json.dumps({"file_name": f"{index}.png"} | entry) for index, entry in enumerate(entries))
    write_text(directory / "metadata.jsonl", "\n".join(lines))
    return directory


@pytest.mark.parametrize(
    "objects",
    [
        {"bbox": [[60, 30, 30, 10]], "categories": [2]},
        {"bbox": [[60, 30, 90, 40]], "category": [2]},
        [{"bbox": [60, 30, 30, 10], "label": 2}],
    ],
)
def test_objects_give_boxes(tmp_path, objects):
    assert get_boxes(load_dataset(write_metadata(tmp_path, {"objects": objects}))) == [("2", (60, 30, 90, 40))]


def test_file_names_are_relative_to_their_metadata(tmp_path):
    write_metadata(tmp_path / "train", {"label": "cat"})
    write_metadata(tmp_path / "test", {"label": ["cat", "dog"]})
    samples = [(sample.name, sample.split, sample.labels) for sample in load_dataset(tmp_path).samples]
    assert samples == [("test/0.png", "test", ("cat", "dog")), ("train/0.png", "train", ("cat",))]


def test_text_field_gives_captions(tmp_path):
    (sample,) = load_dataset(write_metadata(tmp_path, {"text": "A cat, asleep"})).samples
    assert sample.annotation.sentences == ("A cat, asleep",)


@pytest.mark.parametrize(("text", "task"), [("a sleeping cat", "caption"), ("cat", "classify")])
def test_csv_text_column_gives_captions_unless_it_holds_single_words(tmp_path, text, task):
    write_text(write_images(tmp_path, "a.png") / "metadata.csv", f"file_name,text\na.png,{text}")
    assert load_dataset(tmp_path).task == task


def test_csv_header_may_follow_a_title(tmp_path):
    write_text(write_images(tmp_path, "a.png") / "metadata.csv", "Export\nFile Name,Text\na.png,a sleeping cat")
    assert load_dataset(tmp_path).task == "caption"


def test_label_field_takes_precedence_over_text(tmp_path):
    assert load_dataset(write_metadata(tmp_path, {"text": "a sleeping cat", "label": "cat"})).task == "classify"


ENTRIES = [{"label": "cat"}, {"text": "a sleeping cat"}, {"objects": {"bbox": [[60, 30, 30, 10]]}}]


def append_lines(root, *lines):
    path = root / "metadata.jsonl"
    write_text(path, "\n".join([path.read_text(encoding="utf-8"), *lines]))


@pytest.mark.parametrize("entry", ENTRIES)
@pytest.mark.parametrize("line", ['{"file_name": "9.png", "la', "[1]"])
def test_malformed_line_is_skipped_and_reported(tmp_path, entry, line):
    append_lines(write_metadata(tmp_path, entry, entry), line)
    dataset = load_dataset(tmp_path)
    assert len(dataset.samples) == 2
    assert get_problem_paths(dataset, "bad_annotation") == [f"metadata.jsonl: {line}"]


@pytest.mark.parametrize("entry", ENTRIES)
def test_line_without_file_name_is_skipped(tmp_path, entry):
    append_lines(write_metadata(tmp_path, entry, entry), json.dumps(entry))
    assert len(load_dataset(tmp_path).samples) == 2


@pytest.mark.parametrize("objects", [7, [7], {"area": [1]}, {"bbox": 7}])
def test_malformed_objects_skip_only_their_image(tmp_path, objects):
    dataset = load_dataset(write_metadata(tmp_path, ENTRIES[2], {"objects": objects}))
    assert get_problem_paths(dataset, "bad_annotation") == ["1.png"]


@pytest.mark.parametrize("entry", ENTRIES)
def test_file_of_mostly_malformed_lines_is_rejected(tmp_path, entry):
    append_lines(write_metadata(tmp_path, entry), "{a", "{b", "{c")
    with pytest.raises(DatasetError, match=r"the line '\{a' is not a JSON object"):
        load_dataset(tmp_path)
