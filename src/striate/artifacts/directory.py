"""Opening and writing a model directory.

Invariant: at every instant the directory opens as a whole model, the old one or the new one. It is never renamed or
recreated, so it may be a mount point, and its permissions and the user's other files in it are untouched.

1. The new files are written to `.staging/`, which readers ignore.
2. `.staging/` is renamed to `.pending/`. This commits the new model: readers prefer a file in `.pending/`.
3. The files move up one by one, the manifest last. If the writer is killed here, the next one completes the move.
"""

import contextlib
import json
import os
import re
import shutil
import threading
import weakref
from dataclasses import replace
from pathlib import Path

import xxhash

from striate.artifacts.artifact import MANIFEST_FILE, Artifact
from striate.artifacts.manifest_file import PRODUCER, format_manifest, make_damage_error, parse_manifest
from striate.concurrency import map_in_threads
from striate.errors import ModelFormatError, PathNotFoundError
from striate.io.files import write_atomic

STAGING_DIRECTORY = ".staging"
PENDING_DIRECTORY = ".pending"


def open_model_directory(directory: Path) -> Artifact:
    """Open a saved model. It stays readable after `os.chdir`, and after the directory is replaced or deleted.

    Raises:
        PathNotFoundError: `directory` does not exist.
        ModelFormatError: It holds no model, or one whose manifest is damaged or too new.
    """
    if not directory.exists():
        raise PathNotFoundError(f"There is no model at {directory}. Train one with: striate train DATA")
    manifest_path = _locate_file(directory, MANIFEST_FILE)
    if not manifest_path.is_file():
        raise ModelFormatError(f"{directory} is not a Striate model: it has no {MANIFEST_FILE}.")
    manifest = parse_manifest(manifest_path.read_bytes(), directory)
    readers = {
        file_name: _FileSnapshot(directory, file_name, checksum).read
        for file_name, checksum in manifest.checksums.items()
    }
    return Artifact(directory, manifest, readers)


def is_model_directory(directory: Path) -> bool:
    """Return whether Striate wrote the manifest in `directory`, even if the model is otherwise damaged."""
    try:
        return json.loads(_locate_file(directory, MANIFEST_FILE).read_bytes())["made_by"] == PRODUCER
    except OSError, ValueError, KeyError, TypeError:
        return False


def write_model_directory(directory: Path, artifact: Artifact) -> None:
    """Save `artifact` in `directory`, replacing the model there, if any. The caller must be the only writer."""
    complete_replacement(directory)
    staging_directory = directory / STAGING_DIRECTORY

    def write_file(file_name: str) -> str:
        content = artifact.read_file(file_name)
        write_atomic(staging_directory / file_name, content)
        return xxhash.xxh3_128_hexdigest(content)

    try:
        file_names = list(artifact.file_readers)
        checksums = dict(zip(file_names, map_in_threads(write_file, file_names)))
        manifest_text = format_manifest(replace(artifact.manifest, checksums=checksums))
        write_atomic(staging_directory / MANIFEST_FILE, manifest_text.encode())
        staging_directory.rename(directory / PENDING_DIRECTORY)
    finally:
        complete_replacement(directory)


def complete_replacement(directory: Path) -> None:
    """Discard files that were staged but not committed, and move committed ones into `directory`."""
    shutil.rmtree(directory / STAGING_DIRECTORY, ignore_errors=True)
    pending_directory = directory / PENDING_DIRECTORY
    if (pending_directory / MANIFEST_FILE).exists():
        obsolete_names = _list_model_files(directory) - _list_model_files(pending_directory)
        for file_name in obsolete_names:
            (directory / file_name).unlink(missing_ok=True)
        for path in sorted(pending_directory.iterdir(), key=lambda path: path.name == MANIFEST_FILE):
            path.replace(directory / path.name)
    with contextlib.suppress(FileNotFoundError, NotADirectoryError):
        pending_directory.rmdir()


def _list_model_files(directory: Path) -> set[str]:
    """Return the file names that the manifest lists; none if it cannot be read, so that nothing else is deleted."""
    try:
        file_names = json.loads((directory / MANIFEST_FILE).read_bytes())["checksums"]
        return {file_name for file_name in file_names if re.fullmatch(r"\w+\.\w+", file_name)}
    except OSError, ValueError, KeyError, TypeError:
        return set()


def _locate_file(directory: Path, file_name: str) -> Path:
    pending_path = directory / PENDING_DIRECTORY / file_name
    return pending_path if pending_path.exists() else directory / file_name


class _FileSnapshot:
    """A model's file as it was when the model was opened. A missing or damaged file raises only when it is read."""

    def __init__(self, directory: Path, file_name: str, checksum: str) -> None:
        self._directory = directory
        self._file_name = file_name
        self._checksum = checksum
        self._lock = threading.Lock()
        self._content: bytes | None = None
        self._open_error: OSError | None = None
        try:
            self._file = _locate_file(directory, file_name).open("rb", buffering=0)
        except OSError as error:
            self._open_error = error
            return
        weakref.finalize(self, self._file.close)
        # Windows cannot replace a file that is open, so the content is held in its place.
        if os.name == "nt":
            with self._file:
                self._content = self._file.readall()

    def read(self) -> bytes:
        if self._open_error:
            raise make_damage_error(self._directory, f"{self._file_name}: {self._open_error.strerror}")
        content = self._content
        if content is None:
            with self._lock:
                self._file.seek(0)
                content = self._file.readall()
        if xxhash.xxh3_128_hexdigest(content) != self._checksum:
            raise make_damage_error(self._directory, f"{self._file_name} is not the file that was saved")
        return content
