import numpy as np
import pytest
from PIL import Image

from striate.data.audit import audit as audit_module
from striate.data.audit.audit import check_dataset
from striate.data.dataset import Dataset, Sample
from striate.structures.annotations import InstanceAnnotation, ObjectAnnotations
from tests.support.copies import TRANSFORMS, add_defect, add_noise, brighten, crop_and_resize, make_photo, reencode
from tests.support.images import encode_image, load_digits

PHOTO_COUNT = 12


def audit_images(images, labels=None, splits=None):
    labels = labels or ["a"] * len(images)
    splits = splits or ["train"] * len(images)
    rows = enumerate(zip(images, labels, splits, strict=True))
    return check_dataset(Dataset([Sample(str(index), image, (label,), split) for index, (image, label, split) in rows]))


def make_photos(count=PHOTO_COUNT, seed=0):
    return [make_photo([seed, index]) for index in range(count)]


def make_frames(count, seed=100):
    """Return frames of one scene from a camera that shakes by up to 2 pixels."""
    scene = make_photo(seed, (100, 76))
    offsets = np.random.default_rng(seed).integers(0, 5, (count, 2)).tolist()
    return [add_noise(scene.crop((x, y, x + 96, y + 72)), [seed, index]) for index, (x, y) in enumerate(offsets)]


def cut_tiles(seed, tiles_per_side):
    """Return tiles of 64 pixels that overlap by half."""
    scene = make_photo(seed, (32 * (tiles_per_side + 1),) * 2)
    offsets = range(0, 32 * tiles_per_side, 32)
    return [scene.crop((x, y, x + 64, y + 64)) for y in offsets for x in offsets]


def count_sets(ids):
    return len(np.unique(ids))


def list_problem_kinds(audit):
    return [problem.kind for problem in audit.problems]


@pytest.mark.parametrize("name", TRANSFORMS)
def test_copy_joins_its_original(name):
    photos = make_photos()
    audit = audit_images([*photos, *map(TRANSFORMS[name], photos[:3])])
    assert audit.group_ids.tolist() == [*range(PHOTO_COUNT), 0, 1, 2]


def test_copy_shares_the_weight_of_its_original():
    photos = make_photos()
    assert audit_images([*photos, crop_and_resize(photos[4])]).copy_ids[-1] == 4


def test_close_copies_do_not_hide_a_distant_one():
    frames = make_frames(8)
    rotated_frames = [frame.rotate(40, Image.Resampling.BILINEAR) for frame in frames]
    assert count_sets(audit_images([*frames, *rotated_frames, *make_photos(20)]).group_ids[:16]) == 1


def test_frames_with_a_moving_object_form_a_group():
    frames = make_frames(4)
    for index, frame in enumerate(frames):
        frame.paste((200, 60, 40), (10 + 15 * index, 30, 24 + 15 * index, 44))
    assert audit_images([*frames, *make_photos()]).group_ids[:4].tolist() == [0] * 4


def test_overlapping_tiles_form_a_group():
    audit = audit_images([tile for seed in range(4) for tile in cut_tiles(seed, 2)])
    assert audit.group_ids.tolist() == np.repeat([0, 4, 8, 12], 4).tolist()


def test_overlapping_tiles_keep_their_weight():
    assert count_sets(audit_images([tile for seed in range(4) for tile in cut_tiles(seed, 2)]).copy_ids) == 16


def test_mosaic_that_fills_a_class_is_cut_into_blocks():
    audit = audit_images(cut_tiles(0, 6))
    assert 2 <= np.bincount(audit.group_ids).max() <= 36 / 8
    assert "mosaic" in audit.notes[-1]


def test_copy_in_another_split_is_reported():
    photos = make_photos()
    audit = audit_images([*photos, photos[0].rotate(20)], splits=["train"] * PHOTO_COUNT + ["test"])
    assert [problem.paths for problem in audit.problems if problem.kind == "duplicate_across_splits"] == [("0", "12")]


def test_shared_padding_does_not_relate_images():
    assert count_sets(audit_images([photo.rotate(30) for photo in make_photos(40)]).group_ids) == 40


def test_enlarged_digits_are_not_related():
    images, labels = load_digits(300)
    enlarged = [Image.fromarray(image).resize((64, 64), Image.Resampling.BICUBIC) for image in images]
    assert count_sets(audit_images(enlarged, labels.astype(str).tolist()).group_ids) >= 298


def test_blank_images_are_not_related():
    images = [Image.new("RGB", (64, 64), (level,) * 3) for level in (0, 60, 128, 255)]
    assert count_sets(audit_images(images).group_ids) == 4


@pytest.mark.parametrize("transform", ["quarter_turn", "vertical_flip"])
def test_classes_that_differ_by_orientation_are_not_related(transform):
    photos = make_photos()
    audit = audit_images([*photos, *map(TRANSFORMS[transform], photos)], ["6"] * PHOTO_COUNT + ["9"] * PHOTO_COUNT)
    assert count_sets(audit.group_ids) == 2 * PHOTO_COUNT
    assert list_problem_kinds(audit) == []


def test_board_and_template_are_not_duplicates():
    templates = [brighten(make_photo(seed, (128, 128)), 0.7) for seed in range(PHOTO_COUNT)]
    boards = [add_defect(template, seed) for seed, template in enumerate(templates)]
    images = [*templates, *(encode_image(board, "JPEG", quality=90) for board in boards)]
    audit = audit_images(images, ["good"] * PHOTO_COUNT + ["defective"] * PHOTO_COUNT)
    assert list_problem_kinds(audit) == []


def test_annotated_board_and_empty_template_are_not_duplicates():
    defect = InstanceAnnotation("defect", (8, 8, 12, 12))
    samples = []
    for seed, template in enumerate(make_photos()):
        samples.append(Sample("template", template, (), annotation=ObjectAnnotations(template.size, ())))
        board = add_defect(template, seed)
        samples.append(Sample("board", board, ("defect",), annotation=ObjectAnnotations(board.size, (defect,))))
    assert count_sets(check_dataset(Dataset(samples, "detect")).group_ids) == 2 * PHOTO_COUNT


def test_reencoded_copy_under_another_label_is_a_conflict():
    photos = make_photos()
    audit = audit_images([*photos, reencode(photos[0]).resize((80, 60))], ["a"] * 6 + ["b"] * 7)
    assert "conflicting_labels" in list_problem_kinds(audit)


def test_repeated_shots_of_a_board_and_its_template_are_held_out_together():
    template = make_photo(100)
    board = add_defect(template, 0)
    images = [template, template.rotate(10), board, board.rotate(10), *make_photos()]
    audit = audit_images(images, ["good", "good", "bad", "bad"] + ["good", "bad"] * 6)
    assert audit.group_ids[:4].tolist() == [0] * 4
    assert list_problem_kinds(audit) == []


@pytest.mark.parametrize("labels", [["good"] * 40, ["good", "bad"] * 20, ["good"] * 35 + ["bad"] * 5])
def test_fixed_camera_frames_stay_separate(labels):
    audit = audit_images(make_frames(40), labels)
    assert count_sets(audit.group_ids) == 40
    assert "fixed camera" in audit.notes[-1]


def test_several_fixed_cameras_with_mixed_labels_stay_separate():
    frames = [frame for seed in range(3) for frame in make_frames(30, seed)]
    assert count_sets(audit_images(frames, ["good", "bad"] * 45).group_ids) == 90


def test_copy_is_found_among_fixed_camera_frames():
    frames = [add_noise(frame, seed, sigma=20) for seed, frame in enumerate(make_frames(20))]
    audit = audit_images([*frames, brighten(frames[3], 0.9)])
    assert audit.group_ids.tolist() == [*range(20), 3]


def test_video_that_is_most_of_a_varied_class_is_one_group():
    audit = audit_images([*make_frames(30), *make_photos()], ["a"] * 36 + ["b"] * 6)
    assert audit.group_ids.tolist() == [0] * 30 + list(range(30, 42))


@pytest.fixture(scope="module")
def plain_images():
    return [
        add_noise(Image.new("RGB", (64, 64), (30, 60, blue)), [blue, seed]) for blue in (80, 110) for seed in range(3)
    ]


def test_plain_images_get_the_usual_weight_in_an_augmented_split(plain_images):
    copies = [photo.rotate(angle) for photo in make_photos(6) for angle in (0, 10, 180)]
    audit = audit_images([*plain_images, *copies], ["sea"] * 6 + ["land"] * 18)
    assert audit.copy_ids[:6].tolist() == [0, 0, 0, 3, 3, 3]
    assert count_sets(audit.duplicate_ids[:6]) == 6


def test_plain_images_stay_separate_in_a_split_without_copies(plain_images):
    assert count_sets(audit_images([*plain_images, *make_photos()], ["sea"] * 6 + ["land"] * 12).group_ids) == 18


def test_check_of_a_large_data_set_says_what_training_adds(monkeypatch):
    monkeypatch.setattr(audit_module, "MAX_SEARCHED_IMAGES", 5)
    assert "`train` also finds rotated" in audit_images(make_photos(6)).notes[-1]
