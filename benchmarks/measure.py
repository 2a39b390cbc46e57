"""Whole-process measurement and Markdown tables, shared by the benchmarks. Requires Linux or macOS."""

import json
import os
import platform
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

from striate.concurrency import get_cpu_count
from striate.environment import get_cache_directory
from striate.features.cache_layout import FEATURES_DIRECTORY

PEERS_DIRECTORY = Path(__file__).parent / "peers"
# `ru_maxrss` is in bytes on macOS and in kibibytes on Linux.
BYTES_PER_RSS_UNIT = 1 if sys.platform == "darwin" else 1024
MAX_ERROR_LENGTH = 2000


@dataclass(frozen=True)
class Measurement:
    """The wall time, peak resident memory and standard output of one process."""

    seconds: float
    peak_megabytes: float
    stdout: str

    @property
    def json(self) -> Any:
        """The last line of `stdout`, parsed."""
        return json.loads(self.stdout.splitlines()[-1])


def measure_command(*command: object, **environment: str) -> Measurement:
    """Run `command` with `environment` added to this process's. Raises `RuntimeError` if it fails."""
    with tempfile.TemporaryFile("w+") as stdout, tempfile.TemporaryFile("w+") as stderr:
        start_time = time.perf_counter()
        process = subprocess.Popen(list(map(str, command)), stdout=stdout, stderr=stderr, env=os.environ | environment)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start_time
        process.returncode = os.waitstatus_to_exitcode(status)
        stdout.seek(0)
        stderr.seek(0)
        if process.returncode:
            raise RuntimeError(f"{command} exited with {process.returncode}:\n{stderr.read()[-MAX_ERROR_LENGTH:]}")
        return Measurement(seconds, usage.ru_maxrss * BYTES_PER_RSS_UNIT / 1e6, stdout.read())


def measure_cli(*arguments: object, **environment: str) -> Measurement:
    """Run the `striate` command."""
    return measure_command(sys.executable, "-m", "striate", *arguments, **environment)


def measure_training(data: Path, model_directory: Path, *options: object, **environment: str) -> Measurement:
    """Run `striate train --json`, replacing any model in `model_directory`."""
    return measure_cli("train", data, "--out", model_directory, "--overwrite", "--json", *options, **environment)


def measure_test_accuracy(model_directory: Path, data: Path) -> float:
    """Return the accuracy that `striate evaluate` reports."""
    return measure_cli("evaluate", model_directory, data, "--json").json["accuracy"]


def read_manifest(model_directory: Path) -> Any:
    """Return a model's `model.json`, parsed."""
    return json.loads((model_directory / "model.json").read_bytes())


def set_up_benchmark(work_directory: Path) -> None:
    """Point `STRIATE_CACHE` into `work_directory`, and print the hardware and the library versions."""
    work_directory.mkdir(parents=True, exist_ok=True)
    os.environ["STRIATE_CACHE"] = str(work_directory / "cache")
    cpu_info = Path("/proc/cpuinfo").read_text() if sys.platform == "linux" else ""
    name_match = re.search(r"model name\s*: (.*)", cpu_info)
    cpu_name = name_match[1] if name_match else platform.processor()
    cpu_flags = " ".join(flag for flag in ("avx2", "avx512_vnni", "avx512_bf16") if flag in cpu_info)
    versions = ", ".join(f"{package} {version(package)}" for package in ("torch", "onnxruntime"))
    print(f"{cpu_name}, {get_cpu_count()} cores, {cpu_flags}; {versions}", flush=True)


def clear_feature_cache() -> None:
    """Delete cached features, and keep the compiled backbones."""
    shutil.rmtree(get_cache_directory() / FEATURES_DIRECTORY, ignore_errors=True)


def print_row(*cells: object) -> None:
    """Print a table row, with floats to four significant digits."""
    texts = [f"{cell:.4g}" if isinstance(cell, float) else str(cell) for cell in cells]
    print(f"| {' | '.join(texts)} |", flush=True)


def print_header(column_names: Sequence[str]) -> None:
    """Start a table."""
    print()
    print_row(*column_names)
    print_row(*["---"] * len(column_names))
