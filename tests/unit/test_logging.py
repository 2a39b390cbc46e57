import os
import sys

import pytest

from striate.logging import escape_control_characters, format_count, log_info, silence_logging


@pytest.mark.parametrize(
    ("count", "noun", "expected"),
    [(1, "class", "1 class"), (2, "class", "2 classes"), (3, "box", "3 boxes"), (1200, "image", "1,200 images")],
)
def test_format_count(count, noun, expected):
    assert format_count(count, noun) == expected


def test_terminal_codes_are_escaped():
    assert escape_control_characters("a\x1b[2J\né") == "a\\x1b[2J\né"


def test_inner_context_cannot_lift_silence(capsys):
    with silence_logging(), silence_logging(False):
        log_info("hidden")
    log_info("shown")
    assert capsys.readouterr().err == "shown\n"


def test_closed_stderr_does_not_raise(monkeypatch):
    read_descriptor, write_descriptor = os.pipe()
    os.close(read_descriptor)

    class ClosedPipe:
        write_count = 0

        def write(self, text):
            self.write_count += 1
            os.write(write_descriptor, text.encode())

    stderr = ClosedPipe()
    monkeypatch.setattr(sys, "stderr", stderr)
    log_info("nobody reads this")
    os.close(write_descriptor)
    assert stderr.write_count == 1
