import pytest

from striate.data.audit.audit import check_dataset
from striate.data.loading import load_dataset
from striate.structures.annotations import InstanceAnnotation
from tests.support.images import make_image, save_image, write_text

BOX = (48, 24, 80, 72)


@pytest.fixture
def root(tmp_path):
    save_image(make_image(0, (128, 96)), tmp_path / "images/fit/1.jpg")
    save_image(make_image(1, (128, 96)), tmp_path / "images/check/1.jpg")
    write_text(tmp_path / "labels/fit/1.txt", "1 0.5 0.5 0.25 0.5\r\n\r\n")
    write_text(tmp_path / "labels/check/1.txt", "\ufeff2.0\t0,5 0,5 0,25 0,5 0,9")
    return tmp_path


@pytest.mark.parametrize(
    "names", ["[zebra, no, '007']", "\n  2: 007\n  0: zebra\n  1: no", "\n\t- zebra\n\t- no\n\t- 007"]
)
def test_yaml_gives_splits_and_class_names_as_text_in_order(root, names):
    yaml_path = write_text(root / "my.yaml", f"train: /far/images/fit\nval: ../images/check\nnames: {names}\n")
    report = check_dataset(load_dataset(yaml_path)).to_json()
    assert report["classes"] == ["zebra", "no", "007"]
    assert report["splits"] == {"val": 1, "train": 1}
    assert {(sample.split, sample.annotation.instances) for sample in load_dataset(root).samples} == {
        ("train", (InstanceAnnotation("no", BOX),)),
        ("val", (InstanceAnnotation("007", BOX),)),
    }


def test_yaml_given_as_data_overrides_other_yaml_files(root):
    write_text(root / "fold_0.yaml", "train: images/fit\nval: images/check\nnames: [a, b, c]\n")
    yaml_path = write_text(root / "fold_1.yaml", "train: images/check\nval: images/fit\nnames: [a, b, c]\n")
    splits = {sample.name: sample.split for sample in load_dataset(yaml_path).samples}
    assert splits == {"images/check/1.jpg": "train", "images/fit/1.jpg": "val"}
