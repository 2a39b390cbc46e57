import pytest

from striate import DatasetError
from striate.lab.tensor_data import load_tensor_splits
from tests.support.images import make_image, save_image, write_color_classes


@pytest.fixture(scope="module")
def splits(tmp_path_factory):
    return load_tensor_splits(write_color_classes(tmp_path_factory.mktemp("colors"), 20), 8)


def test_splits_partition_the_images(splits):
    images = [image.numpy().tobytes() for split in (splits.train, splits.val, splits.test) for image in split.images]
    assert len(images) == 60
    assert len(set(images)) == 60


def test_a_fifth_is_held_out_for_testing(splits):
    assert len(splits.test) == 12


def test_prefix_is_stratified(splits):
    assert splits.train.take_first(9).labels.bincount().tolist() == [3, 3, 3]


def test_color_images_have_three_channels(splits):
    assert splits.channel_count == 3


def test_grayscale_images_have_one_channel(tmp_path):
    for index in range(20):
        save_image(make_image(index).convert("L"), tmp_path / str(index % 2) / f"{index}.png")
    assert load_tensor_splits(tmp_path, 8).channel_count == 1


def test_unreadable_image_is_skipped_and_logged(tmp_path, capsys):
    write_color_classes(tmp_path, 8)
    (tmp_path / "red" / "0-0.jpg").write_bytes(b"not a photo")
    load_tensor_splits(tmp_path, 8)
    assert "1 unreadable image" in capsys.readouterr().err


def test_too_few_images_are_rejected(tmp_path):
    with pytest.raises(DatasetError, match="too few"):
        load_tensor_splits(write_color_classes(tmp_path, 1), 8)
