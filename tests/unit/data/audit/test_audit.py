import shutil

import numpy as np
import pytest
from PIL import Image, ImageOps

from striate.data.audit.audit import audit_dataset, check_dataset
from striate.data.audit.summary import list_findings
from striate.data.dataset import Dataset, Sample
from striate.data.loading import load_dataset
from striate.data.scan import scan_images
from striate.errors import StriateError
from striate.transforms.preprocessing import Preprocessing
from tests.support.fingerprints import make_camera_frames
from tests.support.images import load_digits, make_image, save_image, write_color_classes


def check_data(data, **options):
    return check_dataset(load_dataset(data, **options))


def get_problem_paths(audit, kind):
    return [set(problem.paths) for problem in audit.problems if problem.kind == kind]


def read_image(path):
    with Image.open(path) as image:
        return image.copy()


@pytest.fixture(scope="module")
def faulty_audit(tmp_path_factory):
    root = tmp_path_factory.mktemp("data") / "faulty"
    write_color_classes(root / "train", 6)
    save_image(read_image(root / "train/red/0-0.jpg").resize((60, 50)), root / "test/red/leak.jpg")
    shutil.copy(root / "train/red/0-1.jpg", root / "train/blue/wrong.jpg")
    save_image(make_image(1), root / "train/rare/only.jpg")
    save_image(make_image(2), root / "test/new/only.jpg")
    (root / "train/red/[red]empty.jpg").touch()
    return check_data(root)


def test_exact_resized_reencoded_and_mirrored_copies_are_duplicates(tmp_path):
    write_color_classes(tmp_path)
    original = read_image(tmp_path / "red/0-0.jpg")
    save_image(original.resize((53, 40)), tmp_path / "red/small.jpg")
    save_image(original, tmp_path / "red/saved.jpg", quality=55)
    save_image(ImageOps.mirror(original), tmp_path / "red/mirror.png")
    shutil.copy(tmp_path / "red/0-0.jpg", tmp_path / "red/exact.jpg")
    expected = {f"red/{name}" for name in ("0-0.jpg", "small.jpg", "saved.jpg", "mirror.png", "exact.jpg")}
    assert get_problem_paths(check_data(tmp_path), "duplicate") == [expected]


def test_roboflow_copies_are_duplicates_within_their_class(tmp_path):
    paths = [f"{label}/x_jpg.rf.{digit * 32}.jpg" for label, digit in (("blue", "a"), ("blue", "b"), ("red", "c"))]
    for seed, path in enumerate(paths):
        save_image(make_image(seed), tmp_path / path)
    assert get_problem_paths(check_data(tmp_path), "duplicate") == [set(paths[:2])]


@pytest.mark.parametrize("count", [8, 120])
@pytest.mark.parametrize("suffix", ["png", "jpg"])
def test_fixed_camera_frames_are_not_duplicates(tmp_path, count, suffix):
    for index, frame in enumerate(make_camera_frames(count)):
        save_image(Image.fromarray(frame), tmp_path / str(index % 2) / f"{index}.{suffix}")
    assert get_problem_paths(check_data(tmp_path), "duplicate") == []


def test_mirror_image_classes_are_not_duplicates():
    images = [make_image(seed) for seed in range(40)]
    audit = check_data(images + [ImageOps.mirror(image) for image in images], labels=["b"] * 40 + ["d"] * 40)
    assert get_problem_paths(audit, "duplicate") == []


def test_single_mirrored_copy_in_another_class_is_a_label_conflict():
    images = [make_image(seed) for seed in range(40)]
    audit = check_data([*images, ImageOps.mirror(images[0])], labels=["b"] * 20 + ["d"] * 21)
    assert len(get_problem_paths(audit, "conflicting_labels")) == 1


def test_similar_digits_are_not_duplicates():
    images, labels = load_digits(1797)
    assert len(get_problem_paths(check_data(images, labels=labels), "duplicate")) < 0.0025 * 1797


@pytest.mark.parametrize(
    ("kind", "expected_paths"),
    [
        ("unreadable", {"train/red/[red]empty.jpg"}),
        ("duplicate_across_splits", {"train/red/0-0.jpg", "test/red/leak.jpg"}),
        ("conflicting_labels", {"train/red/0-1.jpg", "train/blue/wrong.jpg"}),
        ("tiny_class", {"train/rare/only.jpg"}),
    ],
)
def test_problem_lists_its_paths(faulty_audit, kind, expected_paths):
    assert get_problem_paths(faulty_audit, kind) == [expected_paths]


def test_class_without_training_images_lists_its_paths(faulty_audit):
    assert {"test/new/only.jpg"} in get_problem_paths(faulty_audit, "missing_class")


def test_unreadable_file_is_listed_with_its_reason(faulty_audit):
    assert list_findings(faulty_audit.problems, 5)[0].details == ["train/red/[red]empty.jpg: the file is empty"]


def test_json_describes_the_readable_samples(faulty_audit):
    result = faulty_audit.to_json()
    assert list(result) == ["task", "layout", "multilabel", "classes", "splits", "object_count", "notes", "problems"]
    assert result["task"] == "classify"
    assert result["classes"] == ["blue", "green", "new", "rare", "red"]
    assert result["splits"] == {"train": 20, "test": 2}
    assert list(result["problems"][0]) == ["kind", "paths", "message"]


def test_records_are_the_samples(faulty_audit):
    assert faulty_audit.records is faulty_audit.samples


def test_repr_is_a_short_summary(faulty_audit):
    text = repr(faulty_audit)
    assert text.startswith("Audit(name='faulty', task='classify', images=22, classes=5, problems={'unreadable': 1, ")
    assert len(text) < 250


def test_group_ids_join_duplicates_and_user_groups():
    seeds_and_groups = [(0, "p1"), (1, "p1"), (1, "p2"), (2, "p2"), (3, "p3"), (4, None), (5, None)]
    samples = [Sample("image", make_image(seed), ("a",), group=group) for seed, group in seeds_and_groups]
    audit = check_dataset(Dataset(samples))
    assert audit.duplicate_ids.tolist() == [0, 1, 1, 3, 4, 5, 6]
    assert audit.group_ids.tolist() == [0, 0, 0, 0, 4, 5, 6]


def test_group_in_two_splits_is_a_problem():
    samples = [Sample(split, make_image(seed), ("a",), split, "p1") for seed, split in enumerate(["train", "test"])]
    assert get_problem_paths(check_dataset(Dataset(samples)), "group_across_splits") == [{"train", "test"}]


def test_group_pattern_that_matches_no_file_is_refused(tmp_path):
    with pytest.raises(StriateError, match="0 groups"):
        check_data(write_color_classes(tmp_path, 2), group="nurse")


def test_errors_of_a_later_scan_refer_to_the_right_sample():
    sources = [make_image(0), make_image(1), b"damaged", make_image(2)]
    samples = [Sample(str(index), source, ("a",)) for index, source in enumerate(sources)]
    scans = [scan_images(sources[:2], Preprocessing(16)), scan_images(sources[2:], Preprocessing(16))]
    audit = audit_dataset(Dataset(samples), samples, scans)
    assert get_problem_paths(audit, "unreadable") == [{"2"}]
    assert [sample.name for sample in audit.samples] == ["0", "1", "3"]


def test_data_set_without_a_readable_image_has_no_samples():
    assert check_dataset(Dataset([Sample("a.jpg", b"damaged", ("a",))])).samples == []


def test_value_range_is_noted():
    audit = check_dataset(Dataset([Sample("a.png", np.full((8, 8), 4000, np.uint16), ("a",))]))
    assert audit.notes == ("Images deeper than 8 bits are scaled from 0 (black) to 4095 (white).",)
