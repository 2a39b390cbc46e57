"""Where models and outputs go, and what survives a change of directory or a failure."""

import os
import shutil
import stat
import subprocess
from pathlib import Path

import pytest

import striate
from tests.support.images import make_image, save_image

SMALL_NET = "conv8,maxpool,dense16"


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("USERPROFILE", str(tmp_path))
    save_image(make_image(0), tmp_path / "a.png")
    return tmp_path


def test_tilde_is_expanded_in_an_input(classifier, home):
    assert classifier.predict("~/a.png").path == str(home / "a.png")


@pytest.mark.parametrize(
    ("write_output", "name"),
    [
        (lambda model, data: model.export("~/m.onnx"), "m.onnx"),
        (lambda model, data: model.evaluate(data, report="~/report.html"), "report.html"),
        (lambda model, data: model.explain("~/a.png", out="~/heatmaps"), "heatmaps"),
        (lambda model, data: model.predict("~/a.png", save="~/sorted"), "sorted"),
    ],
)
def test_tilde_is_expanded_in_an_output(classifier, color_dataset, home, write_output, name):
    write_output(classifier, color_dataset)
    assert (home / name).exists()
    assert list(Path().iterdir()) == []


def test_evaluate_does_not_overwrite_a_report(classifier, color_dataset):
    Path("report.html").write_text("mine")
    with pytest.raises(striate.StriateError, match="exists"):
        classifier.evaluate(color_dataset, report="report.html")
    assert Path("report.html").read_text() == "mine"
    classifier.evaluate(color_dataset, report="report.html", overwrite=True)
    assert "accuracy" in Path("report.html").read_text()


def test_loaded_model_survives_chdir(classifier, color_dataset, tmp_path):
    model = striate.load(shutil.copytree(classifier.path, "model"))
    os.chdir(tmp_path)
    assert model.evaluate(color_dataset).images == 30
    assert model.report.is_file()


def test_loaded_model_survives_retraining_to_its_directory(color_dataset, tiny_backbone):
    model = striate.train(color_dataset, net=tiny_backbone, out="model", size=32)
    expected = striate.load("model").evaluate(color_dataset)
    striate.train(color_dataset / "test", net=tiny_backbone, out="model", size=64, overwrite=True)
    assert model.evaluate(color_dataset) == expected


def test_moved_model_predicts_the_same(classifier):
    moved = striate.load(shutil.copytree(classifier.path, "moved"))
    assert moved.predict(make_image(9)) == classifier.predict(make_image(9))


def test_private_directory_keeps_its_mode(color_dataset, tiny_backbone):
    Path("private").mkdir(0o700)
    striate.train(color_dataset, net=tiny_backbone, out="private")
    assert stat.S_IMODE(Path("private").stat().st_mode) == 0o700


def test_out_may_be_a_mount_point(color_dataset, tiny_backbone):
    Path("volume").mkdir()
    if (
        not shutil.which("mount")
        or subprocess.run("mount -t tmpfs none volume".split(), capture_output=True).returncode
    ):
        pytest.skip("requires permission to mount")
    try:
        striate.train(color_dataset, net=tiny_backbone, out="volume")
        assert striate.load("volume").classes == ["blue", "green", "red"]
    finally:
        subprocess.run(["umount", "--lazy", "volume"], check=True)


def test_error_after_training_keeps_the_checkpoints(color_dataset, monkeypatch):
    """The user's directory appears during training, so saving is refused. No epoch is trained twice."""
    with pytest.raises(striate.StriateError, match="not a Striate model"):
        striate.train(
            color_dataset,
            net=SMALL_NET,
            epochs=2,
            out="model",
            on_epoch_end=lambda record: save_image(make_image(0), Path("model/mine.png")),
        )
    shutil.rmtree("model")
    repeated_epochs = []
    model = striate.train(color_dataset, out="model", resume=True, on_epoch_end=repeated_epochs.append)
    assert repeated_epochs == []
    assert len(model.history) == 2


def test_restart_advice_does_not_replace_another_model(color_dataset):
    def interrupt(record):
        raise KeyboardInterrupt

    striate.train(color_dataset, net=SMALL_NET, epochs=1)
    with pytest.raises(KeyboardInterrupt):
        striate.train(color_dataset, net=SMALL_NET, epochs=2, on_epoch_end=interrupt)
    with pytest.raises(striate.StriateError, match=r"out='runs.{1,2}colors-2' with overwrite=True"):
        striate.train(color_dataset, epochs=3, resume=True)
