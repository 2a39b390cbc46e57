import os

import pytest

from striate.cli.output import StreamingTable, print_table, quote_path


def test_table_aligns_wide_characters(capsys):
    print_table(["class", "count"], [["猫猫猫", 1], ["dog", 20]])
    assert capsys.readouterr().out == "class   count\n猫猫猫  1\ndog     20\n"


def test_table_escapes_control_characters(capsys):
    print_table(["class"], [["[red]\x1b[2J\n"]])
    assert capsys.readouterr().out == "class\n[red]\\x1b[2J\\n\n"


def test_streaming_table_prints_once_its_buffer_is_full(capsys):
    table = StreamingTable(["a"], buffered_row_count=2)
    table.add_row([1])
    assert capsys.readouterr().out == ""
    table.add_row([2])
    table.add_row([3])
    assert capsys.readouterr().out == "a\n1\n2\n3\n"


@pytest.mark.skipif(os.name == "nt", reason="requires POSIX quoting")
@pytest.mark.parametrize(("path", "expected"), [("runs/a", "runs/a"), ("a b", "'a b'"), ("-a", "./-a")])
def test_quoted_path_is_one_shell_argument(path, expected):
    assert quote_path(path) == expected
