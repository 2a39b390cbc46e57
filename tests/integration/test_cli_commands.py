"""Every command but `predict` and `serve`, which have their own files."""

import shutil
from pathlib import Path

import pytest
from PIL import Image

import striate
from striate.cli.training_result import print_training_result
from tests.support.cli_in_process import invoke_cli, invoke_cli_json
from tests.support.images import write_color_classes, write_images, write_text


@pytest.fixture
def data_with_unreadable_file(color_dataset):
    directory = shutil.copytree(color_dataset, Path("data"))
    (directory / "test/red/bad.jpg").write_bytes(b"no")
    return directory


def test_train_json_gives_the_metrics_and_the_model(color_dataset, tiny_backbone):
    (result,) = invoke_cli_json("train", color_dataset, "--net", tiny_backbone)
    assert result["model"] == str(Path("runs/colors"))
    assert result["accuracy"] > 0.9
    assert result["likely_wrong_labels"] == []


@pytest.mark.parametrize(("name", "command"), [("classify-ridge-int8", "predict"), ("generate-unlabeled", "generate")])
def test_suggested_command_follows_the_capabilities(format2_directory, name, command, capsys):
    print_training_result(striate.load(format2_directory / "models" / name), as_json=False)
    assert f"Next:   striate {command} " in capsys.readouterr().out


def test_demo_keeps_its_digits_among_the_cached_datasets(classifier, tmp_path, monkeypatch):
    def write_stand_in_digits(directory):
        write_images(directory, "test/7/0.png", "test/red/1.png", "test/red/2.png")
        return directory

    monkeypatch.setenv("STRIATE_CACHE", str(tmp_path))
    monkeypatch.setattr("striate.data.digits.write_digits", write_stand_in_digits)
    monkeypatch.setattr(striate, "train", lambda data, out: classifier)
    stdout = invoke_cli("demo").stdout
    assert str(tmp_path / "datasets/digits/test/7") in stdout
    assert "2 test images" in stdout


def test_check_counts_each_class_and_lists_problems(data_with_unreadable_file):
    stdout = invoke_cli("check", data_with_unreadable_file).stdout
    assert ["red", "20", "10"] in [line.split() for line in stdout.splitlines()]
    assert "bad.jpg" in stdout


def test_check_json_gives_the_splits(color_dataset):
    assert invoke_cli_json("check", color_dataset)[0]["splits"] == {"train": 60, "test": 30}


def test_evaluate_exits_with_1_if_a_file_is_unreadable(classifier, data_with_unreadable_file):
    (metrics,) = invoke_cli_json("evaluate", classifier.path, data_with_unreadable_file, expected_status=1)
    assert metrics["images"] == 30


def test_evaluate_replaces_a_report_only_with_overwrite(classifier, color_dataset):
    report_path = write_text(Path("report.html"), "mine")
    arguments = ["evaluate", classifier.path, color_dataset, "--report", report_path]
    assert "--overwrite" in invoke_cli(*arguments, expected_status=2).stderr
    invoke_cli(*arguments, "--overwrite")
    assert "</html>" in report_path.read_text()


def test_compare_warns_that_training_estimates_use_different_images(classifier, format2_directory):
    result = invoke_cli("compare", classifier.path, format2_directory / "models/classify-finetuned")
    _, first_row, _ = result.stdout.splitlines()
    assert classifier.scores.summarize().headline in first_row
    assert "different images" in result.stderr


def test_compare_json_has_one_object_per_model(classifier, color_dataset):
    rows = invoke_cli_json("compare", classifier.path, classifier.path, "--data", color_dataset)
    assert [(row["model"], row["scores"]["images"]) for row in rows] == [(str(classifier.path), 30)] * 2


def test_compare_on_the_same_images_gives_no_warning(classifier, color_dataset):
    assert "different" not in invoke_cli("compare", classifier.path, classifier.path, "--data", color_dataset).stderr


def test_compare_warns_if_one_model_trained_on_some_of_the_data(classifier, color_dataset, format2_directory):
    write_color_classes(Path("data"), 2, seed=7)
    shutil.copy(color_dataset / "train/red/0-5.jpg", "data/red")
    result = invoke_cli("compare", classifier.path, format2_directory / "models/classify-finetuned", "--data", "data")
    assert "different images" in result.stderr


def test_compare_refuses_data_options_without_data(classifier):
    assert "requires --data" in invoke_cli("compare", classifier.path, "--group", "id", expected_status=2).stderr


def test_search_lists_the_top_images_and_skips_unreadable_ones(format2_directory, color_dataset):
    arguments = ["search", format2_directory / "models/caption-grid", color_dataset / "test/red", "absent.jpg"]
    result = invoke_cli(*arguments, "--text", "a red square", "--top", 2, expected_status=1)
    assert len(result.stdout.splitlines()) == 3
    assert "Skipped absent.jpg" in result.stderr


def test_generate_json_lists_its_files(format2_directory):
    (result,) = invoke_cli_json("generate", format2_directory / "models/generate-unlabeled", "--count", 2)
    assert [Path(path).is_file() for path in result["files"]] == [True, True]


def test_explain_prints_its_files_and_skips_unreadable_images(classifier, color_dataset):
    result = invoke_cli("explain", classifier.path, color_dataset / "test/red/1-0.jpg", "absent.jpg", expected_status=1)
    assert Path(result.stdout.splitlines()[-1]).is_file()
    assert "absent.jpg" in result.stderr


def test_export_json_describes_the_file(classifier):
    assert invoke_cli_json("export", classifier.path, "--out", "m.onnx")[0]["bytes"] == Path("m.onnx").stat().st_size


def test_nets_json_lists_the_catalog():
    (entries,) = invoke_cli_json("nets")
    assert {"name": "lenet5", "parameters": 61_706, "pretrained": False}.items() <= entries[1].items()


def test_nets_shows_each_layers_output_shape():
    assert "14x14" in invoke_cli("nets", "lenet5").stdout


def test_augment_writes_a_contact_sheet(color_dataset):
    with Image.open(invoke_cli("augment", color_dataset, "--augment", "hflip").stdout.strip()) as image:
        assert image.format == "PNG"


def test_cache_clear_deletes_only_features(tmp_path, monkeypatch):
    monkeypatch.setenv("STRIATE_CACHE", str(tmp_path))
    write_text(tmp_path / "features/0123456789abcdef/shard", "12345")
    other_paths = [write_text(tmp_path / name, "keep") for name in ("features/mine.txt", "datasets/digits/0.png")]
    assert invoke_cli_json("cache")[0]["features_bytes"] == 5
    assert invoke_cli_json("cache", "--clear")[0]["features_bytes"] == 0
    assert all(path.exists() for path in other_paths)
