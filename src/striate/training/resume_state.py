"""`run.json`: the options and the decisions of a run, so that resuming it repeats them."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from striate.distributed import broadcast_from_rank_zero
from striate.environment import VERSION, get_rank
from striate.errors import ModelFormatError
from striate.io.files import write_atomic
from striate.serialization import JsonObject, from_json, json_field, to_json


@dataclass(frozen=True)
class RunRecord:
    """The contents of `run.json`.

    Attributes:
        options: `TrainConfig.to_json()`.
        overwrite: Whether the run was allowed to replace a model.
        decisions: The values of `ResumeState`, by key.
    """

    options: JsonObject = json_field("options")
    overwrite: bool = json_field("overwrite")
    decisions: JsonObject = json_field("decisions")
    striate_version: str = json_field("version")


def read_run_record(path: Path, restart_advice: str) -> RunRecord:
    """Read an interrupted run's record. Raises `ModelFormatError`, with `restart_advice`, if it cannot be resumed."""
    try:
        record = from_json(RunRecord, json.loads(path.read_bytes()))
        if record.striate_version != VERSION:
            raise ValueError(f"Striate {record.striate_version} wrote it")
    except ValueError as error:
        raise ModelFormatError(f"The run in {path.parent} cannot be resumed ({error}). {restart_advice}") from error
    return record


class ResumeState:
    """Decisions that depend on a clock or on the machine, saved as they are made. Every rank sees rank 0's values."""

    def __init__(self, path: Path, record: RunRecord) -> None:
        self._path = path
        self._record = record

    def __contains__(self, key: str) -> bool:
        return key in self._record.decisions

    def load[Value](self, key: str, value_type: type[Value]) -> Value:
        """Return the value saved under `key`, as a `value_type`."""
        return from_json(value_type, self._record.decisions[key])

    def save(self, key: str, value: object) -> None:
        """Save a number, a string, a container or a `json_field` dataclass. This is a collective operation."""
        self._record.decisions[key] = broadcast_from_rank_zero(to_json(value))
        if get_rank() == 0:
            write_atomic(self._path, json.dumps(to_json(self._record)).encode())

    def decide_once[Value](self, key: str, value_type: type[Value], decide: Callable[[], Value]) -> Value:
        """Return the interrupted run's value for `key`; or else call `decide`, and save and return its result."""
        if key not in self:
            self.save(key, decide())
        return self.load(key, value_type)
