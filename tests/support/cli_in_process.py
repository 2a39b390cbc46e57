"""Running the command line in the test's own process, which saves the seconds of a subprocess's imports."""

import io
import json
from contextlib import redirect_stderr, redirect_stdout
from typing import NamedTuple

import pytest

from striate.cli.main import run_command


class CommandOutput(NamedTuple):
    stdout: str
    stderr: str


def invoke_cli(*arguments, expected_status=0):
    with (
        redirect_stdout(io.StringIO()) as stdout,
        redirect_stderr(io.StringIO()) as stderr,
        pytest.raises(SystemExit) as exit_info,
    ):
        run_command([str(argument) for argument in arguments])
    assert exit_info.value.code == expected_status, stderr.getvalue()
    return CommandOutput(stdout.getvalue(), stderr.getvalue())


def invoke_cli_json(*arguments, **options):
    return [json.loads(line) for line in invoke_cli(*arguments, "--json", **options).stdout.splitlines()]
