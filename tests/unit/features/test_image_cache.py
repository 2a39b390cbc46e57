import numpy as np
import pytest

from striate.errors import TrainingError
from striate.features.image_cache import DecodedImageCache
from striate.transforms.preprocessing import Preprocessing
from tests.support.images import make_image, save_image


@pytest.fixture
def image_paths(tmp_path):
    return [save_image(make_image(index, (16, 16)), tmp_path / f"{index}.png") for index in range(3)]


@pytest.fixture
def partial_cache(image_paths, monkeypatch):
    """Only the first image fits in the buffer."""
    monkeypatch.setenv("STRIATE_CACHE_GB", "0.000002")
    return DecodedImageCache(image_paths, Preprocessing(16))


@pytest.mark.parametrize("indices", [[0], [2, 0, 1]])
def test_buffered_and_unbuffered_images_have_their_pixels(partial_cache, indices):
    np.testing.assert_array_equal(partial_cache[np.array(indices)], [make_image(index, (16, 16)) for index in indices])


def test_buffered_image_is_not_read_again(partial_cache, image_paths):
    image_paths[0].unlink()
    assert len(partial_cache[np.array([0, 1])]) == 2


def test_file_missing_at_construction_is_named(image_paths):
    image_paths[1].unlink()
    with pytest.raises(TrainingError, match=r"1\.png changed or disappeared"):
        DecodedImageCache(image_paths, Preprocessing(16))


@pytest.mark.parametrize("change", [lambda path: path.unlink(), lambda path: save_image(make_image(9), path)])
def test_file_changed_between_epochs_is_named(partial_cache, image_paths, change):
    partial_cache[np.array([2])]
    change(image_paths[2])
    with pytest.raises(TrainingError, match=r"2\.png changed or disappeared"):
        partial_cache[np.array([2])]
