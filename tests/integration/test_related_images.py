"""Labels here are unrelated to the pixels, so accuracy above chance can only come from a leak."""

import numpy as np
import pytest

import striate
from striate.data.loading import load_dataset
from striate.training.data import ScanPlan, load_training_data
from striate.transforms.preprocessing import Preprocessing
from tests.support.copies import TRANSFORMS, brighten, crop_and_resize, make_photo
from tests.support.images import make_image, save_image


def write_photos(directory, seeds, transform=None, suffix=""):
    for seed in seeds:
        photo = make_photo(seed)
        save_image(transform(photo) if transform else photo, directory / str(seed % 2) / f"{seed}{suffix}.png")


def test_augmented_copies_do_not_inflate_accuracy_or_unfamiliarity(tmp_path, tiny_backbone):
    write_photos(tmp_path / "data", range(60))
    write_photos(tmp_path / "data", range(60), lambda photo: brighten(photo.rotate(180), 1.03), "-turned")
    write_photos(tmp_path / "data", range(60), TRANSFORMS["vertical_flip"], "-flipped")
    write_photos(tmp_path / "new", range(100, 160))
    model = striate.train(tmp_path / "data", net=tiny_backbone)
    assert model.scores.accuracy < 0.7
    assert model.evaluate(tmp_path / "new").unfamiliar < 0.15


def test_repeats_change_neither_the_metrics_nor_the_predictions(tiny_backbone):
    images = [make_image(seed, color=(120 + 8 * (seed % 2), 128, 128)) for seed in range(40)]
    labels = ["a", "b"] * 20
    new_images = [make_image(seed) for seed in range(100, 110)]
    expected = striate.train(images, labels, net=tiny_backbone)
    model = striate.train(images + [images[0]] * 300, labels + ["a"] * 300, net=tiny_backbone)
    assert model.scores.accuracy == pytest.approx(expected.scores.accuracy)
    assert model.scores.interval == pytest.approx(expected.scores.interval, abs=0.02)
    confidences = [[prediction.confidence for prediction in each.predict(new_images)] for each in (model, expected)]
    np.testing.assert_allclose(*confidences, atol=0.01)


@pytest.mark.parametrize(("is_test_split_added_later", "evaluated_path"), [(False, "."), (False, "test"), (True, ".")])
def test_evaluate_leaves_out_test_images_related_to_training_images(
    tmp_path, tiny_backbone, is_test_split_added_later, evaluated_path
):
    def write_test_split():
        write_photos(data / "test", range(4), crop_and_resize)
        write_photos(data / "test", range(100, 106))

    data = tmp_path / "data"
    write_photos(data / "train", range(16))
    if not is_test_split_added_later:
        write_test_split()
    model = striate.train(data, net=tiny_backbone)
    write_test_split()
    metrics = model.evaluate(data / evaluated_path)
    assert (metrics.images, metrics.left_out) == (6, 4)


@pytest.mark.parametrize("is_exported", [False, True], ids=["directory", "export"])
def test_evaluate_leaves_out_related_images_in_another_directory(tmp_path, tiny_backbone, is_exported):
    write_photos(tmp_path / "trained", range(16))
    write_photos(tmp_path / "other", range(2), crop_and_resize)
    write_photos(tmp_path / "other", range(2, 4), lambda photo: photo.rotate(180))
    write_photos(tmp_path / "other", range(100, 106))
    model = striate.train(tmp_path / "trained", net=tiny_backbone)
    if is_exported:
        model = striate.load(model.export(tmp_path / "model.onnx").path)
    metrics = model.evaluate(tmp_path / "other")
    assert (metrics.images, metrics.left_out) == (6, 4)


def test_evaluate_keeps_test_images_related_to_images_that_were_not_trained_on(tmp_path, tiny_backbone):
    write_photos(tmp_path / "trained", range(200, 216))
    write_photos(tmp_path / "other/train", range(16))
    write_photos(tmp_path / "other/test", range(4), crop_and_resize)
    assert striate.train(tmp_path / "trained", net=tiny_backbone).evaluate(tmp_path / "other").left_out == 0


@pytest.mark.parametrize("run_count", [1, 2], ids=["computed", "cached"])
def test_validation_images_related_to_training_images_are_excluded(tmp_path, run_count):
    write_photos(tmp_path / "train", range(16))
    write_photos(tmp_path / "val", range(3), TRANSFORMS["mixture"])
    write_photos(tmp_path / "val", range(100, 104))
    for _ in range(run_count):
        data = load_training_data(load_dataset(tmp_path), ScanPlan(Preprocessing(32)))
    assert (len(data.val_indices), data.excluded_count) == (4, 3)


def test_surplus_copies_are_skipped_by_tasks_without_weights():
    images = [make_photo(seed) for seed in range(10)]
    dataset = load_dataset(images + [images[0]] * 50, labels=["a", "b"] * 5 + ["a"] * 50)
    data = load_training_data(dataset, ScanPlan(Preprocessing(64))).without_surplus_copies()
    assert np.bincount(data.copy_ids[data.train_indices]).tolist() == [4] + [1] * 9
