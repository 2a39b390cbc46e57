import errno
import os
import subprocess
import sys
from unittest.mock import Mock

import pytest

import striate
from striate.cli import main
from striate.errors import format_parameter
from tests.support.cli_in_process import invoke_cli


def test_help_does_not_import_numpy():
    result = subprocess.run([sys.executable, "-X", "importtime", "-m", "striate", "-h"], capture_output=True, text=True)
    assert "predict" in result.stdout
    assert "numpy" not in result.stderr


@pytest.mark.parametrize("command", main.COMMANDS)
def test_command_has_help(command):
    assert f"striate {command.__name__}" in invoke_cli(command.__name__, "--help").stdout


def test_version_is_printed():
    assert invoke_cli("--version").stdout == f"striate {striate.__version__}\n"


@pytest.mark.parametrize(("name", "call_count"), [("train", 1), ("explain", 1), ("predict", 0), ("serve", 0)])
def test_only_gradient_commands_retain_freed_memory(name, call_count, monkeypatch):
    for function_name in ("protect_standard_streams", "retain_freed_memory", "run_command"):
        monkeypatch.setattr(main, function_name, Mock())
    monkeypatch.setattr(os, "environ", {})
    monkeypatch.setattr(sys, "argv", ["striate", name])
    main.main()
    assert main.retain_freed_memory.call_count == call_count
    assert os.environ["PYTORCH_ENABLE_MPS_FALLBACK"] == "1"


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (striate.DatasetError("a\x1b[2J is empty."), "Error: a\\x1b[2J is empty.\n"),
        (OSError(errno.ENOSPC, "No space", "out.csv"), "Error: out.csv: No space. Free some space"),
        (ModuleNotFoundError(name="torch"), "requires torch, which a runtime-only install leaves out"),
    ],
)
def test_error_is_a_message_with_status_2(error, message, monkeypatch):
    monkeypatch.setattr("striate.features.cache_layout.get_cache_usage", Mock(side_effect=error))
    assert message in invoke_cli("cache", expected_status=2).stderr


def test_errors_name_flags_only_while_a_command_runs():
    assert "--augment must be" in invoke_cli("augment", ".", "--augment", "blur", expected_status=2).stderr
    assert format_parameter("augment") == "augment"
