"""Calibration, out-of-distribution images, label errors, robustness, and the cost of explanations and the report.

Usage: python benchmarks/trust.py WORK DATA    (DATA holds flowers/, trash/ and eurosat/)
"""

import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from captum.attr import Occlusion
from measure import print_header, print_row, set_up_benchmark
from sklearn.metrics import roc_auc_score

import striate
from striate.training import pipeline

FLIPPED_LABEL_FRACTION = 0.05
LABEL_NOISE_SEEDS = range(5)
# These match Striate's occlusion at the default input size of 192 pixels.
OCCLUSION_WINDOW = (3, 48, 48)
OCCLUSION_STRIDES = (3, 16, 16)
OCCLUSION_GRAY = 128 / 255


def train_model(model_directory: Path, data: object, labels: object = None) -> striate.Classifier:
    """Train a default classifier, replacing any model in `model_directory`."""
    return striate.train(data, labels, out=model_directory, overwrite=True, quiet=True)


def benchmark_calibration(models: Mapping[str, striate.Classifier], data: Path) -> None:
    """Print each model's test metrics, and how many of another data set's photos it flags as unfamiliar."""
    for name, model in models.items():
        metrics = model.evaluate(data / name)
        print_row(f"{name}: test accuracy, and its estimate", f"{metrics.accuracy:.3f}, {model.scores.accuracy:.3f}")
        print_row(f"{name}: calibration error", metrics.calibration_error)
        print_row(f"{name}: its own test photos flagged", metrics.unfamiliar)
    for name, other_name in (("flowers", "trash"), ("trash", "flowers")):
        predictions = models[name].predict(data / other_name / "test")
        flagged_fraction = np.mean([prediction.unfamiliar for prediction in predictions])
        print_row(f"{name}: {other_name} photos flagged", flagged_fraction)


def benchmark_unknown_classes(model_directory: Path, train_paths: Sequence[Path], test_paths: Sequence[Path]) -> None:
    """Hold out each class in turn, and print how well `unfamiliarity` separates it from the others."""
    aurocs = []
    for held_out_class in sorted({path.parent.name for path in train_paths}):
        paths = [path for path in train_paths if path.parent.name != held_out_class]
        model = train_model(model_directory, paths, [path.parent.name for path in paths])
        scores = [prediction.unfamiliarity for prediction in model.predict(test_paths)]
        aurocs.append(roc_auc_score([path.parent.name == held_out_class for path in test_paths], scores))
    print_row("mean AUROC for a flower class left out of training", np.mean(aurocs))


def benchmark_label_errors(model_directory: Path, paths: Sequence[Path]) -> None:
    """Flip some labels, and print the fraction of them that lead `likely_wrong_labels`."""
    labels = [path.parent.name for path in paths]
    classes = sorted(set(labels))
    flipped_count = int(len(paths) * FLIPPED_LABEL_FRACTION)
    recalls = []
    for seed in LABEL_NOISE_SEEDS:
        rng = np.random.default_rng(seed)
        flipped_indices = rng.choice(len(paths), flipped_count, replace=False)
        noisy_labels = list(labels)
        for index in flipped_indices:
            noisy_labels[index] = str(rng.choice([name for name in classes if name != labels[index]]))
        issues = train_model(model_directory, paths, noisy_labels).likely_wrong_labels[:flipped_count]
        listed_names = {issue.file for issue in issues}
        is_listed = [f"{labels[index]}/{paths[index].name}" in listed_names for index in flipped_indices]
        recalls.append(float(np.mean(is_listed)))
    print_row(f"flipped labels among the top {FLIPPED_LABEL_FRACTION:.0%} listed, per seed", recalls)


def benchmark_report(model_directory: Path, data: Path) -> None:
    """Print the part of training's time that builds the report."""
    build_report = pipeline.build_report

    def build_timed_report(*arguments: object) -> bytes:
        start_time = time.perf_counter()
        report = build_report(*arguments)
        print_row("seconds to build the report", time.perf_counter() - start_time)
        return report

    with mock.patch.object(pipeline, "build_report", build_timed_report):
        train_model(model_directory, data)


def benchmark_occlusion(model: striate.Classifier, image_path: Path) -> None:
    """Compare the speed and the result of occlusion with Captum's."""
    pixels = model.create_predictor().load_input(image_path)
    images = torch.tensor(pixels).permute(2, 0, 1)[None] / 255
    peer = Occlusion(model.to_torch())

    start_time = time.perf_counter()
    heatmap = model.explain(image_path, "occlusion", label=model.classes[0]).arrays[0]
    seconds = time.perf_counter() - start_time
    start_time = time.perf_counter()
    attributions = peer.attribute(
        images, OCCLUSION_WINDOW, OCCLUSION_STRIDES, OCCLUSION_GRAY, target=0, perturbations_per_eval=16
    )
    peer_seconds = time.perf_counter() - start_time
    print_row("occlusion: speed relative to Captum", peer_seconds / seconds)
    print_row("occlusion: correlation with Captum", np.corrcoef(heatmap.ravel(), attributions[0, 0].ravel())[0, 1])


def main(work_directory: Path, data: Path) -> None:
    set_up_benchmark(work_directory)
    train_paths = sorted(data.glob("flowers/train/*/*"))
    test_paths = sorted(data.glob("flowers/test/*/*"))
    models = {name: train_model(work_directory / name, data / name) for name in ("flowers", "trash", "eurosat")}
    print_header(["measure", "value"])
    benchmark_calibration(models, data)
    benchmark_unknown_classes(work_directory / "other", train_paths, test_paths)
    benchmark_label_errors(work_directory / "other", train_paths)
    benchmark_report(work_directory / "other", data / "flowers")
    benchmark_occlusion(models["flowers"], test_paths[0])
    print(*models["flowers"].explain(test_paths[::32], "adversarial", out=work_directory).notes, sep="\n")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
