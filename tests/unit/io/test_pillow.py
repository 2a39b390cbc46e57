import struct
import subprocess
import sys

import pytest
from PIL import Image

from striate.concurrency import map_in_threads
from striate.errors import ImageTooLargeError
from striate.io.decode import decode_image
from striate.io.pillow import crop_image
from tests.support.codecs import encode_heic
from tests.support.images import encode_image, make_image

GLOBAL_STATE_SCRIPT = """
import pathlib, sys, warnings
import numpy
from PIL import Image

def get_state():
    return Image.MAX_IMAGE_PIXELS, list(warnings.filters), list(Image.OPEN), list(Image.SAVE), list(Image.EXTENSION)

Image.init()
initial_state = get_state()
from striate.io.decode import decode_image
for path in sys.argv[1:]:
    decode_image(pathlib.Path(path))
assert get_state() == initial_state
"""


def test_import_and_decode_leave_global_state_unchanged(tmp_path):
    image = make_image(0)
    (tmp_path / "heic").write_bytes(encode_heic(image))
    for image_format in ("WEBP", "GIF", "TIFF"):
        image.save(tmp_path / image_format, image_format)
    subprocess.run([sys.executable, "-c", GLOBAL_STATE_SCRIPT, *tmp_path.iterdir()], check=True)


def test_200_megapixel_jpeg_decodes_at_reduced_scale():
    decoded = decode_image(encode_image(Image.new("L", (16320, 12240), 90), "JPEG"), 192)
    assert decoded.size == (16320, 12240)
    assert decoded.samples.size == (2040, 1530)


def test_300_megapixel_jpeg_is_refused_without_a_warning(recwarn):
    content = encode_image(Image.new("L", (300, 200)), "JPEG")
    content = content.replace(struct.pack(">HH", 200, 300), struct.pack(">HH", 15000, 20000))
    with pytest.raises(ImageTooLargeError, match="20000 x 15000"):
        decode_image(content)
    assert not recwarn.list


def test_200_megapixel_crops_in_threads_restore_the_limit():
    initial_limit = Image.MAX_IMAGE_PIXELS
    image = Image.new("1", (16320, 12240))
    sizes = map_in_threads(lambda _: crop_image(image, (0, 0, 16000, 12000)).size, range(3), thread_count=2)
    assert set(sizes) == {(16000, 12000)}
    assert initial_limit == Image.MAX_IMAGE_PIXELS


@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "TIFF", "GIF", "WEBP"])
def test_pillow_limit_neither_applies_nor_changes(image_format, monkeypatch):
    content = encode_image(make_image(0), image_format)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    assert {decoded.size for decoded in map_in_threads(decode_image, [content] * 200, thread_count=4)} == {(80, 64)}
    assert Image.MAX_IMAGE_PIXELS == 100
