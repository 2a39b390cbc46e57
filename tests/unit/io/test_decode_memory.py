import subprocess
import sys

import imagecodecs
import numpy as np
import pytest
from PIL import Image

from striate.errors import ImageError, ImageTooLargeError
from striate.io.decode_memory import estimate_decode_bytes
from tests.support.codecs import encode_dicom, encode_tiff
from tests.support.images import encode_image

SIDE = 3000
PEAK_MEMORY_SCRIPT = """
import pathlib, re, sys
import tifffile
from striate.io.decode import decode_image
from striate.transforms.preprocessing import Preprocessing

def read_status_bytes(key):
    return 1024 * int(re.search(key + r":\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[1])

initial_bytes = read_status_bytes("VmRSS")
Preprocessing(224).apply(decode_image(pathlib.Path(sys.argv[1]), 224))
print(read_status_bytes("VmHWM") - initial_bytes)
"""
ENCODERS = {
    "transparent PNG": lambda: encode_image(Image.new("LA", (SIDE, SIDE), (9, 99)), compress_level=1),
    "progressive JPEG": lambda: encode_image(Image.new("RGB", (SIDE, SIDE)), "JPEG", progressive=True, subsampling=0),
    "float TIFF": lambda: encode_tiff(np.zeros((SIDE, SIDE), np.float32), compression="zlib"),
    "TIFF with no-data": lambda: encode_tiff(
        np.full((SIDE, SIDE, 3), -9999, np.int16),
        photometric="rgb",
        compression="zlib",
        extratags=[(42113, "s", 0, "-9999")],
    ),
    "16-bit JPEG 2000": lambda: bytes(imagecodecs.jpeg2k_encode(np.full((SIDE // 2, SIDE, 4), 900, np.uint16))),
    "DICOM": lambda: encode_dicom(np.zeros((SIDE, SIDE), np.int16), RescaleSlope=2, RescaleIntercept=-1024),
}
requires_proc = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc/self/status")


def measure_peak_bytes(content, directory):
    path = directory / "image"
    path.write_bytes(content)
    return int(subprocess.check_output([sys.executable, "-c", PEAK_MEMORY_SCRIPT, path]))


@requires_proc
def test_16_bit_png_peak_is_near_the_size_of_its_samples(tmp_path):
    samples = np.full((SIDE, SIDE, 4), 1000, np.uint16)
    content = bytes(imagecodecs.png_encode(samples, level=1))
    peak_bytes = measure_peak_bytes(content, tmp_path)
    assert peak_bytes < 2 * samples.nbytes
    assert peak_bytes <= estimate_decode_bytes(content, 224)


@requires_proc
@pytest.mark.parametrize("name", ENCODERS)
def test_estimate_bounds_the_measured_peak(name, tmp_path):
    content = ENCODERS[name]()
    assert measure_peak_bytes(content, tmp_path) <= estimate_decode_bytes(content, 224)


def test_estimate_reflects_reduced_jpeg_scale():
    content = encode_image(Image.new("L", (SIDE, SIDE)), "JPEG")
    assert estimate_decode_bytes(content, 224) < estimate_decode_bytes(content) / 4


def test_estimate_needs_only_the_header():
    assert estimate_decode_bytes(b"P6 10000 10000 255 ") >= 3 * 10000**2


@pytest.mark.parametrize(
    ("content", "error_type"),
    [(b"", ImageError), (b"<html>", ImageError), (b"II*\0", ImageError), (b"P5 60000 60000 255 ", ImageTooLargeError)],
)
def test_estimate_refuses_what_the_decoder_refuses(content, error_type):
    with pytest.raises(error_type):
        estimate_decode_bytes(content)
