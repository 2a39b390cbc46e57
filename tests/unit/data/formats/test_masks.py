import numpy as np
import pytest
from PIL import Image, ImageFilter

from striate.data.classes import collect_classes
from striate.data.loading import load_dataset
from striate.errors import DatasetError
from striate.structures.mask_encoding import MaskEncoding
from tests.support.images import make_image, save_image, write_text
from tests.support.scenes import draw_mask, make_scene, write_scenes

SIZE = (128, 96)
CLASS_MAPS = [
    np.asarray(draw_mask(SIZE, make_scene(seed, object_count=4)[1], lambda index, _: 1 + index % 2))
    for seed in range(3)
]
IS_FOREGROUND = np.stack(CLASS_MAPS) > 0
COLORS = np.array([[0, 0, 0], [0, 128, 0], [128, 0, 0]], np.uint8)


def write_pairs(root, encode, image_pattern="images/{}.jpg", mask_pattern="masks/{}.png"):
    for index, class_map in enumerate(CLASS_MAPS):
        save_image(make_image(index, SIZE), root / image_pattern.format(index))
        mask = encode(class_map)
        save_image(mask if isinstance(mask, Image.Image) else Image.fromarray(mask), root / mask_pattern.format(index))
    return root


def encode_palette(class_map):
    image = Image.fromarray(class_map.astype(np.uint8))
    image.putpalette([9, 9, 9, 250, 0, 0, 0, 0, 250])
    return image


def encode_colors(class_map):
    return COLORS[class_map]


def encode_white(class_map):
    return (class_map > 0) * np.uint8(255)


def read_class_maps(dataset):
    return np.stack([sample.annotation.to_class_map(dataset.class_order) for sample in dataset.samples])


BINARY_ENCODERS = {
    "0 and 255": encode_white,
    "0 and 1": lambda class_map: (class_map > 0).astype(np.uint8),
    "mixed": lambda class_map: (class_map > 0) * np.uint8(255 if class_map is CLASS_MAPS[0] else 1),
    "1 bit": lambda class_map: class_map > 0,
    "16 bits": lambda class_map: (class_map > 0) * np.uint16(65535),
    "palette": lambda class_map: encode_palette(class_map > 0),
    "white RGB": lambda class_map: np.dstack([encode_white(class_map)] * 3),
    "red RGB": lambda class_map: COLORS[2 * (class_map > 0)],
    "alpha": lambda class_map: np.dstack([0 * class_map] * 3 + [encode_white(class_map)]),
}


@pytest.mark.parametrize("encode", BINARY_ENCODERS.values(), ids=BINARY_ENCODERS)
def test_binary_encodings_give_the_same_samples(tmp_path, encode):
    dataset = load_dataset(write_pairs(tmp_path, encode))
    assert dataset.task == "segment"
    assert dataset.class_order == ("0", "1")
    assert {sample.labels for sample in dataset.samples} == {("0", "1")}
    assert np.array_equal(read_class_maps(dataset), IS_FOREGROUND)


@pytest.mark.parametrize("encode", [np.asarray, encode_palette, encode_colors])
def test_ids_palettes_and_colors_give_the_same_classes(tmp_path, encode):
    dataset = load_dataset(write_pairs(tmp_path, encode))
    assert dataset.class_order == ("0", "1", "2")
    assert np.array_equal(read_class_maps(dataset), CLASS_MAPS)


@pytest.mark.parametrize(
    ("file_name", "text", "encode"),
    [
        ("labelmap.txt", "# label:color\nsky:0,0,0::\nred car:128,0,0::\ntree:0,128,0::\n", encode_colors),
        ("class_dict.csv", "name,r,g,b\nsky,0,0,0\nred car,128,0,0\ntree,0,128,0", encode_colors),
        ("class_dict.csv", "b,g,r,name\n0,0,0,sky\n0,0,128.0,red car\n0,128,0,tree", encode_colors),
        ("label_colors.txt", "128 0 0 red car\n0 128 0\ttree\n0 0 0 sky", encode_colors),
        ("_classes.csv", "Pixel Value, Class\n0, sky\n1, tree\n2, red car", np.asarray),
        ("classes.txt", "sky\ntree\nred car", encode_palette),
        ("data.yaml", "names: [sky, tree, red car]", np.asarray),
    ],
)
def test_label_map_names_the_classes(tmp_path, file_name, text, encode):
    write_text(write_pairs(tmp_path, encode) / file_name, text)
    dataset = load_dataset(tmp_path)
    assert dataset.class_order == ("sky", "tree", "red car")
    assert np.array_equal(read_class_maps(dataset), CLASS_MAPS)


@pytest.mark.parametrize(
    ("image_pattern", "mask_pattern"),
    [
        ("{}.jpg", "{}.png"),
        ("a{}.png", "a{}_mask.png"),
        ("train/{}.png", "trainannot/{}.png"),
        ("road_masks/img/{}.jpg", "road_masks/gt/{}.png"),
    ],
)
def test_masks_are_paired_by_name(tmp_path, image_pattern, mask_pattern):
    dataset = load_dataset(write_pairs(tmp_path, np.asarray, image_pattern, mask_pattern))
    assert [sample.name for sample in dataset.samples] == [image_pattern.format(index) for index in range(3)]
    assert np.array_equal(read_class_maps(dataset), CLASS_MAPS)


@pytest.mark.parametrize(
    ("values", "ignore", "expected_classes"),
    [([0, 1, 255], None, ("0", "1")), ([0, 128, 255], None, ("0", "128", "255")), ([0, 1, 11], 11, ("0", "1"))],
)
def test_255_is_ignored_only_beside_small_ids(tmp_path, values, ignore, expected_classes):
    dataset = load_dataset(write_pairs(tmp_path, np.array(values, np.uint8).__getitem__), ignore=ignore)
    assert dataset.class_order == expected_classes
    expected_maps = np.where(np.stack(CLASS_MAPS) < len(expected_classes), CLASS_MAPS, 255)
    assert np.array_equal(read_class_maps(dataset), expected_maps)
    assert ("Ignored" in dataset.notes[0]) == (len(expected_classes) == 2)


def test_training_encoding_is_reused(tmp_path):
    encoding = MaskEncoding({0: "sky", 1: "tree", 5: "road"})
    dataset = load_dataset(write_pairs(tmp_path, np.asarray), task="segment", mask_encoding=encoding)
    assert dataset.class_order == ("sky", "tree", "road", "value 2")


@pytest.mark.parametrize(("suffix", "blur_radius"), [("png", 1.2), ("jpg", 0)])
def test_soft_and_lossy_binary_masks_are_thresholded(tmp_path, suffix, blur_radius):
    def encode(class_map):
        return Image.fromarray(encode_white(class_map)).filter(ImageFilter.GaussianBlur(blur_radius))

    dataset = load_dataset(write_pairs(tmp_path, encode, mask_pattern="masks/{}." + suffix))
    assert dataset.class_order == ("0", "1")
    assert "128" in dataset.notes[0]
    assert (read_class_maps(dataset) != IS_FOREGROUND).mean() < 0.005


@pytest.mark.parametrize("encode", [np.asarray, encode_colors, lambda class_map: class_map * 127])
def test_lossy_multiclass_masks_are_rejected(tmp_path, encode):
    with pytest.raises(DatasetError, match="PNG"):
        load_dataset(write_pairs(tmp_path, encode, mask_pattern="masks/{}.jpg"))


def test_possible_instance_ids_require_a_task(tmp_path):
    for object_count in range(1, 5):
        write_scenes(tmp_path / str(object_count), 1, "instances", object_count=object_count)
    with pytest.raises(DatasetError, match="task='segment' or task='instances'"):
        load_dataset(tmp_path)
    samples = load_dataset(tmp_path, task="instances").samples
    boxes = [[instance.box for instance in sample.annotation.instances] for sample in samples]
    assert boxes == [[box for _, box in make_scene([0, 0], object_count=count)[1]] for count in range(1, 5)]


def test_size_mismatch_is_reported_with_both_sizes(tmp_path):
    small_mask = Image.fromarray(CLASS_MAPS[0]).resize((64, 48), Image.Resampling.NEAREST)
    save_image(small_mask, write_pairs(tmp_path, np.asarray) / "masks/0.png")
    (problem,) = load_dataset(tmp_path).problems
    assert problem.paths == ("images/0.jpg",)
    assert "64 x 48" in problem.message
    assert "128 x 96" in problem.message


@pytest.mark.parametrize("path_pattern", ["with_mask/{}.jpg", "mask/{}.png"])
def test_photos_in_a_directory_named_mask_are_a_class(tmp_path, path_pattern):
    for index in range(4):
        path = save_image(make_image(index, SIZE), tmp_path / path_pattern.format(index))
        save_image(make_image(index + 4, SIZE), tmp_path / "bare" / path.name)
    dataset = load_dataset(tmp_path)
    assert dataset.task == "classify"
    assert collect_classes(dataset.samples) == ["bare", path.parent.name]
