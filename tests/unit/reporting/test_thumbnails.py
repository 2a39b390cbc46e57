import base64
import io

import numpy as np
import pytest
from PIL import Image

from striate.reporting.thumbnails import make_thumbnails


def make_thumbnail_bytes(source):
    return base64.b64decode(make_thumbnails({0: source}, None)[0].removeprefix("data:image/jpeg;base64,"))


def test_thumbnail_has_no_metadata(tmp_path):
    exif = Image.Exif()
    exif[0x010F] = "Secret camera"
    Image.new("RGB", (64, 64)).save(tmp_path / "a.jpg", exif=exif, comment=b"Secret")
    content = make_thumbnail_bytes(tmp_path / "a.jpg")
    assert b"Secret" not in content
    assert not Image.open(io.BytesIO(content)).getexif()


@pytest.mark.parametrize(("shape", "expected_size"), [((200, 400, 3), (112, 56)), ((8, 8, 3), (16, 16))])
def test_thumbnail_size(shape, expected_size):
    assert Image.open(io.BytesIO(make_thumbnail_bytes(np.zeros(shape, np.uint8)))).size == expected_size


def test_unreadable_image_gives_an_empty_string(tmp_path):
    assert make_thumbnails({"key": tmp_path / "missing.jpg"}, None) == {"key": ""}
