import os
import shutil
import stat
from pathlib import Path

import pytest

from striate.artifacts.directory import complete_replacement, open_model_directory, write_model_directory
from striate.errors import ModelFormatError, PathNotFoundError
from tests.support.artifacts import make_artifact, read_distinct_contents


@pytest.fixture
def directory():
    path = Path("model")
    write_model_directory(path, make_artifact(b"old", ["main", "words"]))
    (path / "notes.txt").write_text("mine")
    return path


def test_replacement_keeps_the_users_files_and_drops_obsolete_ones(directory):
    write_model_directory(directory, make_artifact(b"new"))
    expected_names = {"model.json", "model.onnx", "model.safetensors", "report.html", "notes.txt"}
    assert {path.name for path in directory.iterdir()} == expected_names


def test_replacement_keeps_the_directory_itself(directory):
    """A mount point cannot be renamed, and a new directory would lose the old one's mode."""
    directory.chmod(0o700)
    inode = directory.stat().st_ino
    write_model_directory(directory, make_artifact(b"new"))
    assert (directory.stat().st_ino, stat.S_IMODE(directory.stat().st_mode)) == (inode, 0o700)


def test_model_is_whole_between_any_two_steps_of_a_replacement(directory, monkeypatch):
    """A copy taken before each rename is what a kill at that instant would leave."""
    snapshots = []

    def snapshot_before(rename):
        def snapshot_and_rename(source, target):
            if ".partial" not in str(source):
                snapshots.append(Path(shutil.copytree(directory, f"snapshot-{len(snapshots)}")))
            rename(source, target)

        return snapshot_and_rename

    with monkeypatch.context() as patch:
        patch.setattr(os, "rename", snapshot_before(os.rename))
        patch.setattr(os, "replace", snapshot_before(os.replace))
        write_model_directory(directory, make_artifact(b"new"))
    expected = [{b"old"}] + [{b"new"}] * 4
    assert [read_distinct_contents(open_model_directory(path)) for path in snapshots] == expected
    assert all((path / "notes.txt").read_text() == "mine" for path in snapshots)
    for path in snapshots:
        complete_replacement(path)
    assert [{(path / "model.onnx").read_bytes()} for path in snapshots] == expected


def test_failed_write_keeps_the_old_model(directory, monkeypatch):
    def fail(path, content):
        raise OSError(28, "No space left on device")

    names_before = sorted(directory.iterdir())
    monkeypatch.setattr("striate.artifacts.directory.write_atomic", fail)
    with pytest.raises(OSError, match="No space"):
        write_model_directory(directory, make_artifact(b"new"))
    assert sorted(directory.iterdir()) == names_before
    assert read_distinct_contents(open_model_directory(directory)) == {b"old"}


def test_open_model_survives_replacement(directory):
    artifact = open_model_directory(directory)
    write_model_directory(directory, make_artifact(b"new"))
    assert read_distinct_contents(artifact) == {b"old"}


@pytest.mark.parametrize("damage", [lambda path: path.write_bytes(b"other"), Path.unlink])
def test_damaged_file_is_named_when_it_is_read(directory, damage):
    damage(directory / "model.safetensors")
    artifact = open_model_directory(directory)
    assert artifact.read_graph() == b"old"
    with pytest.raises(ModelFormatError, match=r"damaged \(model\.safetensors"):
        artifact.read_weights()


def test_missing_model_is_a_file_not_found_error():
    with pytest.raises(PathNotFoundError, match="no model at absent"):
        open_model_directory(Path("absent"))
