"""Running the command line in a subprocess."""

import json
import subprocess
import sys


def build_command(*arguments):
    return [sys.executable, "-m", "striate", *map(str, arguments)]


def run_cli(*arguments, expected_status=0, **options):
    result = subprocess.run(build_command(*arguments), capture_output=True, text=True, **options)
    assert result.returncode == expected_status, result.stderr
    assert "Traceback" not in result.stderr
    return result


def run_cli_json(*arguments, **options):
    return [json.loads(line) for line in run_cli(*arguments, "--json", **options).stdout.splitlines()]
