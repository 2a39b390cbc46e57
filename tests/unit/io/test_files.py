import errno

import pytest
from PIL import Image

from striate.concurrency import map_in_threads
from striate.io.files import replace_atomically, sanitize_filename, write_atomic, write_image, write_unique


def test_write_atomic_creates_parent_directories(tmp_path):
    write_atomic(tmp_path / "new" / "file", b"content")
    assert (tmp_path / "new" / "file").read_bytes() == b"content"


def test_failed_write_keeps_the_file_and_names_it(tmp_path):
    path = tmp_path / "file"
    path.write_bytes(b"original")
    with pytest.raises(OSError, match="disk full") as error, replace_atomically(path) as temporary_path:
        temporary_path.write_bytes(b"partial")
        raise OSError(errno.ENOSPC, "disk full")
    assert error.value.filename == str(path)
    assert [child.read_bytes() for child in tmp_path.iterdir()] == [b"original"]


def test_write_unique_numbers_a_second_file(tmp_path):
    assert [write_unique(tmp_path / "a.txt", b"").name for _ in range(2)] == ["a.txt", "a-2.txt"]


def test_concurrent_write_unique_loses_no_content(tmp_path):
    contents = [bytes([index]) for index in range(30)]
    paths = list(map_in_threads(lambda content: write_unique(tmp_path / "a.txt", content), contents, 4))
    assert [path.read_bytes() for path in paths] == contents


@pytest.mark.parametrize(("name", "image_format"), [("a.png", "PNG"), ("a.PNG", "PNG"), ("a.jpg", "JPEG")])
def test_write_image_format_follows_the_suffix(tmp_path, name, image_format):
    with Image.open(write_image(tmp_path / name, Image.new("RGB", (4, 4)))) as image:
        assert image.format == image_format


@pytest.mark.parametrize(
    ("text", "expected"), [("../x", "_x"), ("..", "_"), ("a<b>", "a_b_"), ("NUL.txt", "_NUL.txt"), ("猫", "猫")]
)
def test_sanitize_filename(text, expected):
    assert sanitize_filename(text) == expected


def test_sanitized_filename_is_limited_in_bytes():
    assert len(sanitize_filename("🙂" * 60).encode()) == 200
