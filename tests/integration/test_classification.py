"""Classifiers on a frozen backbone, through the public interface."""

import itertools
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image, ImageOps

import striate
from tests.support.classification import assert_backends_agree, make_tinted_images
from tests.support.cli import run_cli, run_cli_json
from tests.support.images import CLASS_COLORS, load_digits, make_image, save_image, write_color_classes

RED = CLASS_COLORS["red"]
BLUE = CLASS_COLORS["blue"]
GRAY = (128, 128, 128)
PATIENT_PATTERN = r"(p\d+)_"


def compute_label_fraction(model, images, label):
    return np.mean([prediction.label == label for prediction in model.predict(images)])


def test_default_backbone_learns_digits_and_its_estimate_holds(default_classifier):
    images, labels = load_digits(750)
    assert default_classifier.scores.scored_on == "out-of-fold"
    assert default_classifier.scores.accuracy > 0.93
    assert default_classifier.evaluate(images[500:], labels[500:]).accuracy > 0.88


def test_default_backbone_is_int8(default_classifier):
    assert default_classifier.manifest.precision == "int8"


def test_unrelated_image_is_unfamiliar(default_classifier):
    assert default_classifier.predict(make_image(0)).unfamiliar


def test_predict_is_batch_invariant(default_classifier):
    images = [*load_digits(5)[0], np.full((8, 8), 255, np.uint8)]
    assert default_classifier.predict(images) == [default_classifier.predict(image) for image in images]


def test_torch_head_equals_the_graph(classifier):
    assert_backends_agree(classifier, [make_image(seed) for seed in range(3)], tolerance=1e-3)


def test_command_line_trains_and_evaluates(color_dataset, tiny_backbone):
    result = run_cli("train", color_dataset, "--net", tiny_backbone)
    assert "60 train, 30 test" in result.stderr
    assert "95% interval" in result.stdout
    assert "striate predict runs/colors" in result.stdout
    (metrics,) = run_cli_json("evaluate", "runs/colors", color_dataset)
    assert [metrics[key] for key in ("task", "scored_on", "images", "top5")] == ["classify", "test", 30, 1]


def test_frozen_classifier_needs_neither_torch_nor_a_network(classifier, color_dataset, tiny_backbone):
    program = f"""
import os, sys
def refuse_network(event, arguments):
    assert event not in ("socket.connect", "socket.getaddrinfo")
sys.addaudithook(refuse_network)
import striate
model = striate.load({str(classifier.path)!r})
model.evaluate({str(color_dataset)!r}, report="report.html")
model.explain({str(color_dataset / "test/red/1-0.jpg")!r}, "occlusion")
model.explain({str(color_dataset / "test/red/1-0.jpg")!r}, "gradcam")
model.predict({str(color_dataset)!r})
striate.check({str(color_dataset)!r})
striate.train({str(color_dataset)!r}, net={tiny_backbone!r})
import striate.server.app
assert not {{"torch", "timm", "sklearn", "huggingface_hub"}} & set(sys.modules)
assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"
"""
    environment = {name: value for name, value in os.environ.items() if name not in ("CI", "ORT_DISABLE_TELEMETRY")}
    subprocess.run([sys.executable, "-c", program], env=environment, check=True)


def test_evaluate_refuses_the_training_images(classifier, color_dataset):
    with pytest.raises(striate.DatasetError, match="trained on all 60"):
        classifier.evaluate(color_dataset / "train")


def test_evaluate_excludes_duplicates_and_unknown_classes(classifier, color_dataset, tmp_path):
    root = shutil.copytree(color_dataset / "test", tmp_path / "mixed")
    shutil.copy(color_dataset / "train/red/0-0.jpg", root / "red/same.jpg")
    with Image.open(color_dataset / "train/red/0-1.jpg") as image:
        save_image(ImageOps.mirror(image).resize((60, 50)), root / "red/copy.png")
    (root / "green").rename(root / "Green")
    shutil.rmtree(root / "blue")
    save_image(make_image(3), root / "violet/1.jpg")
    metrics = classifier.evaluate(root)
    assert (metrics.images, metrics.left_out, metrics.unknown_classes) == (20, 2, {"violet": 1})
    assert metrics.accuracy > 0.9
    assert metrics.with_left_out > 0.9


def test_metrics_exclude_groups_that_were_trained_on(tiny_backbone, tmp_path):
    # Patients 0 to 5 are trained on, and half of the images of each other split are theirs too.
    for split, patients in (("train", range(6)), ("val", (4, 5, 6, 7)), ("test", (0, 1, 8, 9))):
        for patient, (index, name) in itertools.product(patients, enumerate(CLASS_COLORS)):
            image = make_image([len(split), patient, index], color=CLASS_COLORS[name])
            save_image(image, tmp_path / split / name / f"p{patient}_{split}.png")
    model = striate.train(tmp_path, net=tiny_backbone, group=PATIENT_PATTERN)
    metrics = model.evaluate(tmp_path, group=PATIENT_PATTERN)
    assert (model.scores.images, model.scores.left_out) == (6, 6)
    assert (metrics.images, metrics.left_out, metrics.groups_all_seen) == (6, 6, False)
    assert metrics.with_left_out is not None
    for path in tmp_path.glob("test/*/p[89]_*"):
        path.unlink()
    summary = model.evaluate(tmp_path, group=PATIENT_PATTERN).summarize()
    assert "do not hold for new data" in summary.lines[0]


def test_validation_and_test_splits_do_not_change_the_model(color_dataset, tiny_backbone, classifier, tmp_path):
    root = shutil.copytree(color_dataset, tmp_path / "data")
    (root / "test/red").rename(root / "test/mislabeled")
    write_color_classes(root / "val", 4, seed=2)
    shutil.copy(root / "train/red/0-0.jpg", root / "val/red/leak.jpg")
    save_image(make_image(3), root / "val/violet/1.jpg")
    model = striate.train(root, net=tiny_backbone)
    assert (model.scores.scored_on, model.scores.images, model.scores.left_out) == ("val", 12, 1)
    assert model.scores.unknown_classes == {"violet": 1}
    assert model.predict(make_image(1)) == classifier.predict(make_image(1))


def test_rare_class_is_still_predicted(tiny_backbone):
    rare_color = (143, 122, 122)
    images = make_tinted_images(1000, GRAY) + make_tinted_images(20, rare_color)
    model = striate.train(images, ["common"] * 1000 + ["rare"] * 20, net=tiny_backbone, size=32)
    assert model.scores.leads == "balanced_accuracy"
    assert model.scores.majority_baseline == pytest.approx(1000 / 1020)
    assert compute_label_fraction(model, make_tinted_images(50, rare_color, 1), "rare") > 0.8


def test_one_image_per_class_gives_a_model_without_a_metric(tiny_backbone):
    blue_images = make_tinted_images(2, BLUE)
    model = striate.train([*make_tinted_images(1, RED), blue_images[0]], ["red", "blue"], net=tiny_backbone)
    assert model.scores.accuracy is None
    assert model.predict(blue_images[1]).label == "blue"


def test_class_with_one_image_is_not_scored(tiny_backbone):
    images = [*make_tinted_images(6, RED), *make_tinted_images(6, BLUE), make_image(0)]
    model = striate.train(images, ["red"] * 6 + ["blue"] * 6 + ["single"], net=tiny_backbone)
    assert (model.scores.images, model.scores.unscored_classes) == (12, ["single"])


def test_single_image_gives_no_metric(tiny_backbone):
    assert striate.train(make_tinted_images(1, RED), ["red"], net=tiny_backbone).scores.accuracy is None


def test_one_class_model_flags_other_images(tmp_path, tiny_backbone):
    write_color_classes(tmp_path, 80, class_colors={"good": RED})
    model = striate.train(tmp_path / "good", net=tiny_backbone)
    images = make_tinted_images(40, RED, 5) + make_tinted_images(40, BLUE, 5)
    is_flagged = np.array([prediction.unfamiliar for prediction in model.predict(images)])
    assert model.scores.accuracy is None
    assert is_flagged[:40].mean() <= 0.15
    assert is_flagged[40:].all()
    metrics = model.evaluate(images, ["good"] * 40 + ["bad"] * 40)
    assert metrics.unfamiliar_by_class == {"good": is_flagged[:40].mean(), "bad": 1}


@pytest.fixture(scope="module")
def multilabel_splits():
    is_channel_bright = np.random.default_rng(0).random((200, 3)) < 0.4
    images = [make_image(seed, color=70 + 100 * row) for seed, row in enumerate(is_channel_bright)]
    labels = [list(itertools.compress("rgb", row)) for row in is_channel_bright]
    return (images[:150], labels[:150]), (images[150:], labels[150:])


def test_multilabel_head_predicts_every_label(multilabel_splits, tiny_backbone):
    train_split, test_split = multilabel_splits
    model = striate.train(*train_split, net=tiny_backbone, size=32)
    metrics = model.evaluate(*test_split, report="report.html")
    assert min(model.scores.map, model.scores.f1, metrics.map, metrics.f1) > 0.95
    assert model.predict(make_image(999, color=(170, 70, 170))).to_json()["labels"] == ["b", "r"]


def test_multilabel_network_trains_by_gradient_descent(multilabel_splits):
    train_split, test_split = multilabel_splits
    assert striate.train(*train_split, net="bn,conv8s2,gap", size=16, epochs=15).evaluate(*test_split).map > 0.95


def test_recall_target_moves_the_threshold(tiny_backbone):
    defect_color = (131, 127, 127)
    images = make_tinted_images(150, GRAY) + make_tinted_images(150, defect_color)
    labels = ["good"] * 150 + ["defect"] * 150
    default_model = striate.train(images, labels, net=tiny_backbone, size=32)
    strict_model = striate.train(images, labels, net=tiny_backbone, size=32, recall="defect=0.98")
    new_defects = make_tinted_images(200, defect_color, 1)
    assert compute_label_fraction(default_model, new_defects, "defect") < 0.9
    assert compute_label_fraction(strict_model, new_defects, "defect") >= 0.95
    assert "False negatives against false positives" in strict_model.report.read_text()


def test_small_defect_in_a_large_image_selects_max_pooling(tiny_backbone):
    generator = np.random.default_rng(0)
    images = [np.array(make_image(seed, (512, 512))) for seed in range(60)]
    for image in images[1::2]:
        row, column = generator.integers(20, 480, 2)
        # A white line beside a black one averages to gray at the default input size.
        image[row, column : column + 10] = 255
        image[row + 1, column : column + 10] = 0
    large_images = [image.repeat(2, axis=0).repeat(2, axis=1) for image in images]
    model = striate.train(large_images, [0, 1] * 30, net=tiny_backbone)
    assert "max-pooled" in model.manifest.training.method
    assert model.scores.accuracy > 0.85
    assert model.scores.chose


def test_missing_weights_are_not_replaced_by_random_ones(color_dataset, tmp_path):
    environment = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path)}
    result = run_cli("train", color_dataset, "--net", "resnet34", expected_status=2, env=environment)
    assert "could not be downloaded" in result.stderr


def test_learning_curve_ends_at_the_primary_metric(default_classifier):
    _, final_score = default_classifier.manifest.training.learning_curve[-1]
    assert final_score == pytest.approx(default_classifier.scores.primary_value)
