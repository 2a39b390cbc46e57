import sys

import numpy as np
import pydicom
import pytest
from pydicom.encaps import encapsulate

import striate
from striate.errors import ImageError, ImageTooLargeError, MissingDependencyError
from striate.io.decode import decode_image
from striate.io.decode_memory import estimate_decode_bytes
from tests.support.codecs import encode_dicom
from tests.support.images import encode_image, make_image

STORED = np.uint16([[0, 819, 4095]])


def read_levels(content):
    return np.asarray(decode_image(content).to_rgb())[0, :, 0].tolist()


@pytest.mark.parametrize("transfer_syntax", [None, pydicom.uid.ImplicitVRLittleEndian, pydicom.uid.RLELossless])
def test_stored_values_keep_their_depth(transfer_syntax):
    assert read_levels(encode_dicom(STORED, transfer_syntax=transfer_syntax)) == [0, 51, 255]


def test_monochrome1_is_inverted():
    assert read_levels(encode_dicom(STORED, "MONOCHROME1")) == [255, 204, 0]


def test_rescale_gives_modality_values():
    content = encode_dicom(STORED, RescaleSlope=2, RescaleIntercept=-1024)
    assert decode_image(content).samples.ravel().tolist() == [-1024, 614, 7166]


def test_padding_does_not_set_the_range():
    content = encode_dicom(np.int16([[-2000, -100, 300]]), PixelPaddingValue=-2000)
    assert decode_image(content).sample_range[:2] == (-100, 300)


@pytest.mark.parametrize(("photometric", "expected"), [("MONOCHROME2", [0, 51, 255]), ("MONOCHROME1", [255, 204, 0])])
def test_first_window_applies_to_rescaled_values(photometric, expected):
    # The window spans -160 to 240, and the middle sample is rescaled to -80.
    attributes = {"RescaleSlope": 1, "RescaleIntercept": -899, "WindowCenter": [40, 500], "WindowWidth": [400, 90]}
    assert read_levels(encode_dicom(STORED, photometric, **attributes)) == expected


def test_voi_lookup_table_is_applied():
    table = pydicom.Dataset()
    table.add_new("LUTDescriptor", "US", [3, 10, 16])
    table.add_new("LUTData", "US", [0, 200, 1000])
    assert read_levels(encode_dicom(np.uint16([[0, 11, 900]]), VOILUTSequence=[table])) == [0, 51, 255]


def test_color_is_kept():
    pixels = np.asarray(make_image(0))
    np.testing.assert_array_equal(decode_image(encode_dicom(pixels, "RGB", 8)).to_rgb(), pixels)


@pytest.mark.parametrize("read", [decode_image, estimate_decode_bytes])
def test_several_frames_are_refused(read):
    with pytest.raises(ImageError, match="5 frames"):
        read(encode_dicom(np.zeros((5, 8, 8), np.uint16)))


def test_declared_size_past_the_limit_is_refused():
    with pytest.raises(ImageTooLargeError):
        decode_image(encode_dicom(STORED, Rows=60_000, Columns=60_000))


def test_embedded_jpeg_of_another_size_is_refused():
    frames = encapsulate([encode_image(make_image(0).convert("L"), "JPEG")])
    content = encode_dicom(STORED.astype(np.uint8), "MONOCHROME2", 8, pydicom.uid.JPEGBaseline8Bit, PixelData=frames)
    with pytest.raises(ImageError, match=r"holds one of \(80, 64\)"):
        decode_image(content)


def test_deflated_transfer_syntax_is_refused():
    with pytest.raises(ImageError, match="deflated"):
        decode_image(encode_dicom(STORED, transfer_syntax=pydicom.uid.DeflatedExplicitVRLittleEndian))


def test_missing_pydicom_names_the_extra(monkeypatch):
    content = encode_dicom(STORED)
    monkeypatch.setitem(sys.modules, "pydicom", None)
    with pytest.raises(MissingDependencyError, match=r"striate\[dicom\]"):
        decode_image(content)


def test_files_are_listed_with_or_without_a_suffix(tmp_path):
    for index, name in enumerate(["left/IM1", "right/2.dcm"]):
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_bytes(encode_dicom(STORED // (index + 1)))
    audit = striate.check(tmp_path)
    assert [sample.name for sample in audit.samples] == ["left/IM1", "right/2.dcm"]
    assert "2 files: DICOM without a window, read at full range." in audit.notes
