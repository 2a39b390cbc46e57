import csv

import numpy as np
import pytest

from striate.data.loading import load_dataset
from striate.errors import DatasetError
from tests.support.datasets import get_boxes, get_instances
from tests.support.images import write_sized_images, write_text

SIZE = (31, 20)
PIXELS = np.zeros(SIZE[::-1], bool)
PIXELS[4:12, 5:20] = True


def encode_runs(pixels, order="F"):
    edges = np.flatnonzero(np.diff(pixels.ravel(order), prepend=False, append=False))
    return " ".join(f"{start + 1} {end - start}" for start, end in edges.reshape(-1, 2))


def load_table(root, text, size=SIZE):
    write_text(write_sized_images(root, size, "a.png", "b.png") / "train.csv", text)
    return load_dataset(root)


@pytest.mark.parametrize("order", ["F", "C"])
@pytest.mark.parametrize("header", ["ImageId,EncodedPixels\n", "id,annotation\n", ""])
def test_runs_give_a_semantic_mask(tmp_path, header, order):
    dataset = load_table(tmp_path, f"{header}a.png,{encode_runs(PIXELS, order)}\nb.png,")
    class_maps = [sample.annotation.to_class_map(["background", "object"]) for sample in dataset.samples]
    assert dataset.task == "segment"
    np.testing.assert_array_equal(class_maps, [PIXELS, np.zeros_like(PIXELS)])


def test_class_column_names_the_masks(tmp_path):
    dataset = load_table(tmp_path, "ImageId,ClassId,EncodedPixels\na.png,3,1 2\na.png,4.0,21 2")
    assert (dataset.task, get_boxes(dataset)) == ("segment", [("3", (0, 0, 1, 2)), ("4", (1, 0, 2, 2))])


def test_repeated_class_means_instances(tmp_path):
    assert load_table(tmp_path, "ImageId,EncodedPixels\na.png,1 2\na.png,21 2").task == "instances"


def test_long_cell_is_read_without_changing_the_csv_limit(tmp_path):
    limit = csv.field_size_limit()
    runs = " ".join(f"{start} 1" for start in range(1, 40_000, 2))
    assert len(runs) > limit
    (instance,) = get_instances(load_table(tmp_path, f"ImageId,EncodedPixels\na.png,{runs}", size=(200, 200)))
    assert (instance.to_mask().area, csv.field_size_limit()) == (20_000, limit)


def test_run_outside_the_image_is_rejected(tmp_path):
    with pytest.raises(DatasetError, match=r"a\.png.*31 x 20"):
        load_table(tmp_path, "ImageId,EncodedPixels\na.png,600 30")
