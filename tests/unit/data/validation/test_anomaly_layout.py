import pytest

from striate.data.loading import load_dataset
from striate.errors import DatasetError
from tests.support.images import write_images

IMAGES = ("nut/train/good/0.png", "nut/test/good/0.png", "nut/test/crack/0.png")


def test_defect_masks_are_rejected(tmp_path):
    with pytest.raises(DatasetError, match=r"MVTec AD.*nut.train.good as the data"):
        load_dataset(write_images(tmp_path, *IMAGES, "nut/ground_truth/crack/0_mask.png"))


def test_good_images_without_masks_are_class_directories(tmp_path):
    assert load_dataset(write_images(tmp_path, *IMAGES)).split_sizes == {"train": 1, "test": 2}
