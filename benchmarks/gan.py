"""A GAN on MNIST without labels: how a separate classifier labels its samples, and how useful its features are.

Usage: python benchmarks/gan.py WORK MNIST
"""

import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from measure import measure_cli, measure_training, print_header, print_row, set_up_benchmark

import striate
from striate.data.loading import load_dataset
from striate.estimators.kernel_ridge import fit_kernel_ridge

DIGIT_COUNT = 10
LABELED_IMAGE_COUNT = 1000
SAMPLE_COUNT = 5000
# At this learning rate the weights keep their initial values.
NEGLIGIBLE_LEARNING_RATE = 1e-12


def benchmark_samples(work_directory: Path, data: Path) -> None:
    """Train `work_directory/gan`, and print the class balance and the classifier's confidence on its samples."""
    gan_directory = work_directory / "gan"
    classifier_directory = work_directory / "classifier"
    training = measure_training(data, gan_directory, "--task", "generate", "--labels", "none", "--time", "5m")
    measure_training(data, classifier_directory, "--scratch", "--time", "20s")
    predictions = striate.load(classifier_directory).predict(striate.load(gan_directory).generate(SAMPLE_COUNT))
    digit_counts = np.bincount([int(prediction.label) for prediction in predictions], minlength=DIGIT_COUNT)
    generation = measure_cli("generate", gan_directory, "--count", SAMPLE_COUNT, "--out", work_directory / "samples")

    print_row("seconds, peak MB", f"{training.seconds:.0f}, {training.peak_megabytes:.0f}")
    for key in ("frechet", "frechet_of_real", "copies"):
        print_row(key, training.json[key])
    print_row("fraction of each digit", (digit_counts / SAMPLE_COUNT).tolist())
    print_row("mean confidence", np.mean([prediction.confidence for prediction in predictions]))
    print_row(f"seconds to write {SAMPLE_COUNT:,}", generation.seconds)


def benchmark_discriminator_features(work_directory: Path, data: Path) -> None:
    """Fit a head on the trained discriminator, on an untrained one and on raw pixels, with few labels."""
    samples = load_dataset(data).samples
    train_samples = [sample for sample in samples if sample.split == "train"][:LABELED_IMAGE_COUNT]
    test_samples = [sample for sample in samples if sample.split == "test"]
    train_images = [sample.source for sample in train_samples]
    train_labels = [int(sample.labels[0]) for sample in train_samples]
    test_images = [sample.source for sample in test_samples]
    test_labels = [int(sample.labels[0]) for sample in test_samples]
    title = f"accuracy from {LABELED_IMAGE_COUNT:,} labels"

    options = {"overwrite": True, "quiet": True}
    untrained_directory = work_directory / "untrained"
    striate.train(
        train_images, task="generate", lr=NEGLIGIBLE_LEARNING_RATE, epochs=1, out=untrained_directory, **options
    )
    for backbone in (work_directory / "gan", untrained_directory):
        model = striate.train(train_images, train_labels, net=backbone, out=work_directory / "probe", **options)
        print_row(f"{title}: {backbone.name}", model.evaluate(test_images, test_labels).accuracy)

    targets = np.eye(DIGIT_COUNT, dtype=np.float32)[train_labels]
    head = fit_kernel_ridge(flatten_images(train_images), targets, np.ones(len(targets)), np.arange(len(targets)))
    print_row(f"{title}: pixels", np.mean(head.predict(flatten_images(test_images)).argmax(axis=1) == test_labels))


def flatten_images(images: Sequence[np.ndarray]) -> np.ndarray:
    """Return float32 pixels of shape (images, values)."""
    return np.stack([image.ravel() for image in images]).astype(np.float32)


def main(work_directory: Path, data: Path) -> None:
    set_up_benchmark(work_directory)
    print_header(["measure", "value"])
    benchmark_samples(work_directory, data)
    benchmark_discriminator_features(work_directory, data)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
