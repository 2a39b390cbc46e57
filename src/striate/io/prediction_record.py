"""The record of the files that `predict` saves, which keeps them from being read as annotations.

It is a hidden file in the output directory, with one relative path per line. It lists files, not the directory, since
that may also hold the user's own data. An empty record declares that the directory holds no predictions, whatever it
looks like.
"""

import os
from pathlib import Path

RECORD_NAME = ".striate-predictions"


def record_prediction(output_directory: Path, path: Path) -> Path:
    """Add `path`, which lies in `output_directory`, to the record, and return it. Processes may share a record."""
    with (output_directory / RECORD_NAME).open("ab") as file:
        file.write(os.fsencode(path.relative_to(output_directory).as_posix()) + b"\n")
    return path


def read_prediction_record(directory: Path) -> list[str] | None:
    """Return the relative paths in the record of `directory`, or None if it has no readable record."""
    try:
        return list(map(os.fsdecode, (directory / RECORD_NAME).read_bytes().splitlines()))
    except OSError:
        return None
