import csv
import io
import json
import shutil
from pathlib import Path

import pytest

import striate
from tests.support.cli_in_process import invoke_cli, invoke_cli_json
from tests.support.images import CLASS_COLORS, make_image, save_image, write_color_classes


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("USERPROFILE", str(tmp_path))
    write_color_classes(tmp_path / "photos", 1)
    return tmp_path


@pytest.fixture(scope="module")
def unusual_classes(tiny_backbone, tmp_path_factory):
    """A model whose class names are a formula, a path, terminal codes and illegal file names; and one image of each."""
    class_names = ["=1+1", "../x", "[red]\x1b[2J", "<5mm", ">5mm"]
    colors = [*CLASS_COLORS.values(), (200, 200, 40), (200, 40, 200)]
    images = [make_image([index, *color], color=color) for color in colors for index in range(40)]
    labels = [name for name in class_names for _ in range(40)]
    directory = tmp_path_factory.mktemp("unusual")
    for index, image in enumerate(images[::40]):
        save_image(image, directory / "images" / str(index) / "same.png")
    return striate.train(images, labels, net=tiny_backbone, out=directory / "model").path, directory / "images"


def test_predictions_are_in_input_order_and_continue_after_an_error(classifier, color_dataset, monkeypatch):
    Path("bad.jpg").write_bytes(b"no")
    monkeypatch.setattr("sys.stdin", io.StringIO(f"{color_dataset / 'test/green/1-3.jpg'}\r\n\n"))
    inputs = [color_dataset / "test/red", "bad.jpg", f"{color_dataset}/test/blue/*-[12].jpg", "-"]
    rows = invoke_cli_json("predict", classifier.path, *inputs, expected_status=1)
    assert [row.get("label") for row in rows] == ["red"] * 10 + [None, "blue", "blue", "green"]
    assert rows[10] == {"path": "bad.jpg", "error": "not an image in a format that Striate reads"}
    assert set(rows[0]) >= {"path", "label", "confidence", "probabilities", "unfamiliar"}


def test_table_shows_confidence_as_a_percentage(classifier, color_dataset):
    header, row = invoke_cli("predict", classifier.path, color_dataset / "test/red/1-0.jpg").stdout.splitlines()
    cells = dict(zip(header.split(), row.split()))
    assert cells["label"] == "red"
    assert cells["confidence"].endswith("%")


def test_class_names_cannot_drive_the_terminal(unusual_classes):
    stdout = invoke_cli("predict", *unusual_classes).stdout
    assert "[red]\\x1b[2J" in stdout
    assert "\x1b" not in stdout


def test_class_names_are_not_spreadsheet_formulas(unusual_classes):
    invoke_cli("predict", *unusual_classes, "--out", "out.csv")
    with Path("out.csv").open() as file:
        assert next(csv.DictReader(file))["label"] == "'=1+1"


def test_copy_to_gives_each_class_its_own_directory_inside_the_output(unusual_classes):
    invoke_cli("predict", *unusual_classes, "--copy-to", "sorted/here")
    assert len(list(Path("sorted/here").glob("*/same.png"))) == 5
    assert len(list(Path().rglob("*.png"))) == 5


def test_copy_to_keeps_images_with_equal_names(classifier, color_dataset, tmp_path):
    for index in range(2):
        (tmp_path / str(index)).mkdir()
        shutil.copy(color_dataset / f"train/red/0-{index}.jpg", tmp_path / str(index) / "same.jpg")
    invoke_cli("predict", classifier.path, tmp_path, "--copy-to", "sorted")
    assert sorted(path.name for path in Path("sorted/red").iterdir()) == ["same-2.jpg", "same.jpg"]


def test_existing_table_requires_overwrite(classifier, color_dataset):
    Path("out.jsonl").write_text("mine")
    arguments = ["predict", classifier.path, color_dataset / "test", "--out", "out.jsonl"]
    assert "--overwrite" in invoke_cli(*arguments, expected_status=2).stderr
    assert Path("out.jsonl").read_text() == "mine"
    assert "Wrote 30 predictions" in invoke_cli(*arguments, "--overwrite").stderr


def test_directory_without_images_writes_no_table(classifier, tmp_path):
    assert "no images" in invoke_cli("predict", classifier.path, tmp_path, "--out", "a.csv", expected_status=2).stderr
    assert not list(Path().iterdir())


def test_ranks_share_the_inputs(classifier, tmp_path, monkeypatch):
    write_color_classes(tmp_path, 3)
    monkeypatch.setenv("LOCAL_RANK", "0")
    monkeypatch.setenv("WORLD_SIZE", "2")
    shards = []
    for rank in range(2):
        monkeypatch.setenv("RANK", str(rank))
        invoke_cli("predict", classifier.path, tmp_path, "--out", "out.jsonl")
        lines = Path(f"out-{rank + 1}-of-2.jsonl").read_text().splitlines()
        shards.append([json.loads(line)["path"] for line in lines])
    assert [len(shard) for shard in shards] == [5, 4]
    assert {*shards[0], *shards[1]} == {str(path) for path in tmp_path.glob("*/*")}


def test_tilde_is_expanded_in_every_path(classifier, home):
    shutil.copytree(classifier.path, home / "model")
    invoke_cli("predict", "~/model", "~/photos", "--out=~/a.csv", "--save=~/saved", "--copy-to=~/copied")
    assert {path.name for path in home.iterdir()} == {"model", "photos", "a.csv", "saved", "copied"}
    assert not list(Path().iterdir())


@pytest.mark.parametrize("flag", ["--save", "--copy-to"])
def test_output_directory_inside_an_input_is_refused(classifier, home, flag):
    for input_path, output_path in [("~/photos", home / "photos/out"), (home / "photos", "~/photos/out")]:
        result = invoke_cli("predict", classifier.path, input_path, f"{flag}={output_path}", expected_status=2)
        assert "lies inside" in result.stderr


@pytest.mark.parametrize(
    ("file_name", "damage", "message"),
    [
        ("model.onnx", lambda content: content[:-40] + bytes(40), "damaged"),
        ("model.json", lambda content: content[:100], "damaged"),
        ("model.json", lambda content: content.replace(b'"main": "model.onnx"', b'"main": "../x"'), "damaged"),
        ("model.json", lambda content: content.replace(b'"format_version": ', b'"format_version": 9'), "Upgrade"),
    ],
)
def test_damaged_or_newer_model_gets_a_message(classifier, file_name, damage, message):
    path = shutil.copytree(classifier.path, Path("copy")) / file_name
    path.write_bytes(damage(path.read_bytes()))
    assert message in invoke_cli("predict", "copy", "x.jpg", expected_status=2).stderr
