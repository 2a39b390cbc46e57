import numpy as np
import pytest

from striate.data.keypoints import detect_keypoints
from striate.data.thumbnail import make_thumbnail
from tests.support.copies import make_photo

THUMBNAIL = make_thumbnail(np.asarray(make_photo(0, (64, 64))))


def detect(*thumbnails):
    return detect_keypoints(np.stack(thumbnails), np.full((len(thumbnails), 2), 64))


def test_blob_gives_its_position_and_scale():
    y, x = np.mgrid[:64, :64]
    blob = 100 + 100 * np.exp(-((x - 40.3) ** 2 + (y - 20) ** 2) / (2 * 2.2**2))
    strongest = detect(blob.round().astype(np.uint8))[0, 0]
    assert strongest["position"] == pytest.approx(8.8 - 11.5j, abs=0.1)
    assert abs(strongest["axis"]) == pytest.approx(2.2, rel=0.15)


@pytest.mark.parametrize("transformed", [np.rot90(THUMBNAIL), np.fliplr(THUMBNAIL)])
def test_descriptors_are_invariant_to_rotation_and_mirroring(transformed):
    original, copy = detect(THUMBNAIL, transformed)["descriptor"][:, :10].astype(int)
    assert np.abs(original - copy).max() <= 1


def test_blank_image_has_no_keypoints():
    assert not detect(np.full((64, 64), 90, np.uint8))["axis"].any()
