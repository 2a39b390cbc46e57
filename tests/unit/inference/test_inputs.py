import io
from pathlib import Path

from striate.inference.inputs import expand_arguments
from tests.support.images import write_images, write_text


def expand(*arguments):
    return [path.as_posix() for path in expand_arguments(arguments)]


def test_directory_is_listed_in_natural_order_without_other_files():
    write_images(Path("a"), "10.png", "2.png", "b/1.png")
    write_text(Path("a/notes.txt"), "")
    assert expand("a") == ["a/2.png", "a/10.png", "a/b/1.png"]


def test_recursive_glob_yields_each_file_once():
    write_images(Path("a"), "1.png", "b/2.png")
    assert expand("a/**") == ["a/1.png", "a/b/2.png"]


def test_existing_file_is_not_a_glob():
    write_images(Path(), "a[1].png", "a1.png")
    assert expand("a[1].png") == ["a[1].png"]


def test_missing_path_is_kept_for_its_error_row():
    assert expand("missing.png", "none/*.png") == ["missing.png", "none/*.png"]


def test_stdin_lines_may_have_a_bom_quotes_and_crlf(monkeypatch):
    monkeypatch.setattr("sys.stdin", io.StringIO('\ufeffa.png\r\n\n "b c.png" \n'))
    assert expand("-") == ["a.png", "b c.png"]
