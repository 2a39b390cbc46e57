import os
from pathlib import Path

import pytest

from striate.errors import OutputExistsError, TrainingError, use_flag_syntax
from striate.training.run_directory import RunDirectory, open_run_directory
from tests.support.artifacts import make_artifact


def save_default_run(**options):
    with open_run_directory(None, "x", **options) as run:
        run.save_model(make_artifact(b"model"))
    return run


def fail_run(out=None):
    with pytest.raises(TrainingError), open_run_directory(out, "x") as run:
        run.get_checkpoint_path("head").write_bytes(b"work")
        raise TrainingError
    return run


def test_second_run_takes_the_next_name():
    assert [save_default_run().display_path.as_posix() for _ in range(2)] == ["runs/x", "runs/x-2"]
    assert sorted(path.name for path in Path("runs").iterdir()) == ["x", "x-2"]


def test_concurrent_runs_take_different_names():
    with open_run_directory(None, "x") as first_run, open_run_directory(None, "x") as second_run:
        assert (first_run.display_path.name, second_run.display_path.name) == ("x", "x-2")


def test_concurrent_run_with_the_same_out_is_refused():
    with (
        open_run_directory(Path("model"), "x"),
        pytest.raises(OutputExistsError, match="Another run"),
        open_run_directory(Path("model"), "x", overwrite=True),
    ):
        pass


def test_default_is_outside_the_data_directory(tmp_path, monkeypatch):
    (tmp_path / "photos").mkdir()
    monkeypatch.chdir(tmp_path / "photos")
    assert save_default_run(data_root=Path()).model_directory == tmp_path / "runs/x"


def test_error_keeps_the_checkpoint():
    assert fail_run().get_checkpoint_path("head").read_bytes() == b"work"


def test_error_before_any_checkpoint_leaves_nothing():
    with pytest.raises(TrainingError), open_run_directory(Path("model"), "x") as run:
        run.state_path.write_text("{}")
        raise TrainingError
    assert list(Path().iterdir()) == []


def test_interrupted_run_is_not_discarded_without_overwrite():
    fail_run(Path("model"))
    with pytest.raises(OutputExistsError, match="resume=True"), open_run_directory(Path("model"), "x"):
        pass
    with open_run_directory(Path("model"), "x", overwrite=True) as run:
        assert not run.has_checkpoint


def test_restart_advice_names_the_interrupted_run():
    save_default_run()
    with use_flag_syntax():
        assert f"--out {Path('runs/x-2')} with --overwrite" in fail_run().format_restart_advice()


def test_overwrite_never_replaces_another_directory():
    Path("thesis").mkdir()
    Path("thesis/model.json").write_text("{}")
    with (
        pytest.raises(OutputExistsError, match="not a Striate model"),
        open_run_directory(Path("thesis"), "x", overwrite=True),
    ):
        pass
    assert Path("thesis/model.json").read_text() == "{}"


def test_mount_point_holds_its_own_checkpoints(monkeypatch):
    Path("volume/lost+found").mkdir(parents=True)
    monkeypatch.setattr(os.path, "ismount", lambda path: Path(path).name == "volume")
    with open_run_directory(Path("volume"), "x") as run:
        assert run.path.parent == Path("volume").resolve()
        run.save_model(make_artifact(b"model"))
    assert not RunDirectory.for_model(Path("volume")).path.exists()
    assert Path("volume/model.onnx").read_bytes() == b"model"
