from pathlib import Path

import pytest

from striate import DatasetError
from striate.lab.splits import load_sample_splits
from tests.support.images import make_image, save_image, write_color_classes, write_images, write_text


def test_test_split_excludes_duplicates_of_other_splits(tmp_path):
    distinct_count = 70
    for index in range(90):
        save_image(make_image(index % distinct_count), tmp_path / str(index % 2) / f"{index}.png")

    def get_seeds(samples):
        return {int(Path(sample.name).stem) % distinct_count for sample in samples}

    splits = load_sample_splits(tmp_path, max_val_count=5)
    assert splits.test
    assert get_seeds(splits.test).isdisjoint(get_seeds(splits.train + splits.val))


def test_existing_test_split_is_preserved(color_dataset):
    splits = load_sample_splits(color_dataset, max_val_count=4)
    assert (len(splits.train), len(splits.val), len(splits.test)) == (56, 4, 30)
    assert all(sample.name.startswith("test/") for sample in splits.test)


def test_single_class_is_rejected(tmp_path):
    write_color_classes(tmp_path, 5, class_colors={"red": (190, 60, 60)})
    with pytest.raises(DatasetError, match="at least 2 classes"):
        load_sample_splits(tmp_path, max_val_count=1)


def test_multilabel_data_is_rejected(tmp_path):
    write_images(tmp_path, "a.png", "b.png", "c.png")
    write_text(tmp_path / "labels.csv", "filename,label\na.png,cat\na.png,dog\nb.png,cat\nc.png,dog\n")
    with pytest.raises(DatasetError, match="multi-label"):
        load_sample_splits(tmp_path, max_val_count=1)
