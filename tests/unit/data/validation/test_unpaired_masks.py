import pytest

from striate.data.loading import load_dataset
from striate.errors import DatasetError
from tests.support.images import save_image
from tests.support.scenes import draw_mask, make_scene


def write_pairs(root, image_pattern, mask_pattern, mask_value=255, mask_size=(128, 96)):
    for index in range(4):
        image, objects = make_scene(index)
        save_image(image, root / image_pattern.format(index))
        save_image(draw_mask(mask_size, objects, lambda *_: mask_value), root / mask_pattern.format(index))
    return root


@pytest.mark.parametrize(
    ("image_pattern", "mask_pattern", "mask_value"),
    [
        ("leftImg8bit/city_{}_leftImg8bit.png", "gtFine/city_{}_gtFine_labelIds.png", 255),
        ("images/photo{}.jpg", "masks/task-10{}-tag.png", 255),
        ("input/{}.jpg", "output/{}.png", 255),
        ("a/photo{}.jpg", "b/x10{}.png", 3),
        ("{}_rgb.png", "{}_weeds.png", 255),
    ],
)
def test_masks_are_not_taken_for_a_class(tmp_path, image_pattern, mask_pattern, mask_value):
    write_pairs(tmp_path, image_pattern, mask_pattern, mask_value)
    with pytest.raises(DatasetError, match=f"{mask_pattern.format(0)} look like masks.*labels='folders'"):
        load_dataset(tmp_path)
    assert len(load_dataset(tmp_path, labels="folders").samples) == 8


def test_drawings_beside_photos_are_a_class(tmp_path):
    write_pairs(tmp_path, "photo/{}.jpg", "drawing/{}.png", mask_size=(140, 100))
    assert load_dataset(tmp_path).task == "classify"


def test_second_set_of_masks_is_ambiguous(tmp_path):
    write_pairs(tmp_path, "images/2{}_eye.png", "mask/2{}_eye_mask.png")
    write_pairs(tmp_path, "images/2{}_eye.png", "1st_manual/2{}_manual1.png")
    with pytest.raises(DatasetError, match="second set of masks, such as 1st_manual/20_manual1"):
        load_dataset(tmp_path)
    assert len(load_dataset(tmp_path, task="segment").samples) == 4
