import numpy as np
import pytest
from PIL import Image

from striate.data.loading import load_dataset
from tests.support.images import make_image, save_image, write_text

# Columns of the ego vehicle, road, two cars and a crowd of people.
LABEL_IDS = np.tile(np.uint8([1, 7, 26, 26, 24]).repeat(8), (16, 1))
INSTANCE_IDS = np.tile(np.uint16([1, 7, 26000, 26001, 24]).repeat(8), (16, 1))


@pytest.fixture
def root(tmp_path):
    for index, split in enumerate(["train", "train", "val", "test"]):
        name = f"{split}/ulm/ulm_{index:06}_000019"
        label_ids = np.ones_like(LABEL_IDS) if split == "test" else LABEL_IDS
        instance_ids = label_ids.astype(np.uint16) if split == "test" else INSTANCE_IDS
        save_image(make_image(index, (40, 16)), tmp_path / f"leftImg8bit/{name}_leftImg8bit.png")
        save_image(Image.fromarray(label_ids), tmp_path / f"gtFine/{name}_gtFine_labelIds.png")
        save_image(Image.fromarray(instance_ids), tmp_path / f"gtFine/{name}_gtFine_instanceIds.png")
        save_image(Image.new("RGBA", (40, 16)), tmp_path / f"gtFine/{name}_gtFine_color.png")
        write_text(tmp_path / f"gtFine/{name}_gtFine_polygons.json", '{"imgHeight": 16, "objects": []}')
    return tmp_path


def test_label_ids_get_the_benchmark_names_and_void_is_ignored(root):
    dataset = load_dataset(root)
    assert dataset.class_order == ("road", "person", "car")
    assert dataset.samples[0].annotation.to_class_map(dataset.class_order)[0, ::8].tolist() == [255, 0, 2, 2, 1]


def test_test_images_with_placeholder_masks_are_unlabeled(root):
    dataset = load_dataset(root)
    assert dataset.split_sizes == {"train": 2, "val": 1}
    assert [(problem.kind, len(problem.paths)) for problem in dataset.problems] == [("unlabelled", 1)]


def test_instance_ids_give_objects_and_crowds(root):
    instances = load_dataset(root, task="instances").samples[0].annotation.instances
    assert [(instance.label, instance.box, instance.is_crowd) for instance in instances] == [
        ("person", (32, 0, 40, 16), True),
        ("car", (16, 0, 24, 16), False),
        ("car", (24, 0, 32, 16), False),
    ]
