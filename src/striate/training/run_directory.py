"""Where a run keeps its checkpoints, and which model directory it may write.

A run owns `<model>.unfinished/` under a file lock. If the model directory is a mount point, or its parent is read-only,
the run uses `<model>/.unfinished/`, so that checkpoints are on the volume that the user provided.

Invariant: only a saved model, or the user's `overwrite`, deletes a checkpoint. No error does.
"""

import contextlib
import itertools
import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import filelock

from striate.artifacts.artifact import Artifact
from striate.artifacts.directory import complete_replacement, is_model_directory, write_model_directory
from striate.errors import OutputExistsError, format_argument, format_parameter
from striate.io.files import PARTIAL_SUFFIX, sanitize_filename
from striate.training.resume_state import read_run_record

RUN_SUFFIX = ".unfinished"
STATE_FILE = "run.json"
LOCK_FILE = "lock"
CHECKPOINT_SUFFIX = ".safetensors"
DEFAULT_PARENT = Path("runs")
MAX_NUMBERED_RUNS = 1000
# What a file system or an operating system puts in a directory that the user regards as empty.
SYSTEM_ENTRIES = frozenset({"lost+found", "Thumbs.db", "desktop.ini", "System Volume Information", "$RECYCLE.BIN"})


@dataclass(frozen=True)
class RunDirectory:
    """The directories of one training run.

    Attributes:
        display_path: The model directory as the user would name it, for messages.
        model_directory: The same as an absolute path, which a change of working directory does not affect.
        path: The absolute directory for checkpoints and the resume state.
        overwrite: Whether a model already in `model_directory` may be replaced.
    """

    display_path: Path
    model_directory: Path
    path: Path
    overwrite: bool = False

    @classmethod
    def for_model(cls, model_path: Path, overwrite: bool = False) -> RunDirectory:
        """Return the run directory that belongs to `model_path`. Nothing is created."""
        model_directory = model_path.resolve()
        is_volume = model_directory.is_dir() and (
            os.path.ismount(model_directory) or not os.access(model_directory.parent, os.W_OK)
        )
        if is_volume:
            return cls(model_path, model_directory, model_directory / RUN_SUFFIX, overwrite)
        return cls(model_path, model_directory, model_directory.with_name(model_directory.name + RUN_SUFFIX), overwrite)

    @property
    def state_path(self) -> Path:
        return self.path / STATE_FILE

    @property
    def has_checkpoint(self) -> bool:
        """Whether an interrupted run left work that `resume` can continue."""
        return any(self.path.glob(f"*{CHECKPOINT_SUFFIX}"))

    def get_checkpoint_path(self, stage_name: str) -> Path:
        """Return the checkpoint file of one training stage or ensemble member."""
        return self.path / f"{stage_name}{CHECKPOINT_SUFFIX}"

    def format_restart_advice(self) -> str:
        """Return how to discard the interrupted run. It names the directory, since the default may be another model."""
        return (
            f"To start again, leave out {format_parameter('resume')} and pass "
            f"{format_argument('out', self.display_path)} with {format_argument('overwrite', True)}."
        )

    def save_model(self, artifact: Artifact) -> None:
        """Write the model, and then delete the checkpoints."""
        self.require_writable()
        write_model_directory(self.model_directory, artifact)
        self.discard_state()

    def discard_state(self) -> None:
        """Delete the checkpoints and the resume state."""
        for pattern in (f"*{CHECKPOINT_SUFFIX}", f".*{PARTIAL_SUFFIX}", STATE_FILE):
            for path in self.path.glob(pattern):
                path.unlink(missing_ok=True)

    def require_writable(self) -> None:
        """Raise `OutputExistsError` unless the model directory is absent, empty, or a model that may be replaced."""
        directory = self.model_directory
        other_output = f"choose another {format_parameter('out')}"
        if is_model_directory(directory):
            if not self.overwrite:
                raise OutputExistsError(
                    f"{self.display_path} already holds a model. Add {format_argument('overwrite', True)} to replace "
                    f"it, or {other_output}."
                )
        elif directory.exists() and not _is_empty_directory(directory):
            raise OutputExistsError(
                f"{self.display_path} exists and is not a Striate model, so it is left alone; {other_output}."
            )


@contextlib.contextmanager
def open_run_directory(
    out: Path | None, dataset_name: str, data_root: Path | None = None, overwrite: bool = False, resume: bool = False
) -> Iterator[RunDirectory]:
    """Choose the model directory, and lock its run directory for the duration of the block.

    Args:
        out: The model directory. By default, the first free one of `runs/<dataset_name>`, `runs/<dataset_name>-2`, ...
        data_root: The data directory, which a default `out` must not lie in.
        overwrite: Replace an existing model, and discard an interrupted run unless `resume` is set.
        resume: Keep the state of an interrupted run. Without `out`, that is the latest one for this data set.

    Raises:
        OutputExistsError: Another process holds the lock, or a model or an interrupted run would be lost.
    """
    for run in _iterate_candidates(out, dataset_name, data_root, overwrite, resume):
        # Checkpoints hold the model's weights, so they are no more readable than a private model directory.
        run.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock = filelock.FileLock(run.path / LOCK_FILE, timeout=0)
        try:
            lock.acquire()
        except filelock.Timeout:
            if out or overwrite or resume:
                raise OutputExistsError(
                    f"Another run is writing {run.display_path}. Choose another {format_parameter('out')}."
                ) from None
            continue
        model_directory_existed = run.model_directory.exists()
        try:
            yield _prepare_run(run, resume)
        finally:
            _release_run(run, lock, model_directory_existed)
        return


def _prepare_run(run: RunDirectory, resume: bool) -> RunDirectory:
    complete_replacement(run.model_directory)
    if resume and run.state_path.exists():
        interrupted = read_run_record(run.state_path, run.format_restart_advice())
        run = replace(run, overwrite=run.overwrite or interrupted.overwrite)
        run.require_writable()
        return run
    run.require_writable()
    if run.has_checkpoint and not run.overwrite:
        raise OutputExistsError(
            f"{run.display_path} has an interrupted run. Add {format_argument('resume', True)} to continue it, "
            f"or {format_argument('overwrite', True)} to start again."
        )
    run.discard_state()
    return run


def _release_run(run: RunDirectory, lock: filelock.BaseFileLock, model_directory_existed: bool) -> None:
    is_resumable = run.has_checkpoint
    if not is_resumable:
        run.discard_state()
    lock.release()
    # rmdir removes only empty directories.
    if not is_resumable:
        with contextlib.suppress(OSError):
            (run.path / LOCK_FILE).unlink(missing_ok=True)
            run.path.rmdir()
    if not model_directory_existed:
        with contextlib.suppress(OSError):
            run.model_directory.rmdir()


def _iterate_candidates(
    out: Path | None, dataset_name: str, data_root: Path | None, overwrite: bool, resume: bool
) -> Iterator[RunDirectory]:
    if out:
        yield RunDirectory.for_model(out, overwrite)
        return
    parent = DEFAULT_PARENT
    if data_root and Path.cwd().is_relative_to(data_root.resolve()):
        parent = data_root.resolve().parent / DEFAULT_PARENT
    base_name = sanitize_filename(dataset_name)

    def get_numbered_run(number: int) -> RunDirectory:
        return RunDirectory.for_model(parent / (base_name if number == 1 else f"{base_name}-{number}"), overwrite)

    if resume:
        interrupted_runs = [
            run for run in map(get_numbered_run, range(1, MAX_NUMBERED_RUNS)) if run.state_path.exists()
        ]
        if interrupted_runs:
            yield max(interrupted_runs, key=lambda run: run.state_path.stat().st_mtime)
    for run in map(get_numbered_run, itertools.count(1)):
        is_free = not run.has_checkpoint and (
            not run.model_directory.exists() or _is_empty_directory(run.model_directory)
        )
        if overwrite or is_free:
            yield run


def _is_empty_directory(path: Path) -> bool:
    return path.is_dir() and all(entry.name.startswith(".") or entry.name in SYSTEM_ENTRIES for entry in path.iterdir())
