"""A network overfits a small data set, and four techniques that improve generalization are added in turn."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional
from torchvision.transforms.v2.functional import ten_crop

from striate.lab.classifier import Hyperparameters, InMemoryClassifier, train_classifier
from striate.lab.result import EXPECTED_COLUMN, TEST_ERROR_COLUMN, TRAIN_ERROR_COLUMN, Cell, Column, Result
from striate.lab.tensor_data import TensorSplit, load_tensor_splits
from striate.lab.verdicts import evaluate_superiority
from striate.reporting.page import Section
from striate.reporting.plot import Line, build_plot
from striate.serialization import json_field

BASELINE_SPEC = "bn,conv32k5s2,maxpool,conv64,maxpool,dense256"
DROPOUT_SPEC = "bn,conv32k5s2,maxpool,conv64,maxpool,dropout0.2,dense256,dropout0.5"
CROP_FRACTION = 0.875
TEN_CROP_BATCH_SIZE = 1000


@dataclass(frozen=True, kw_only=True)
class Settings:
    """`train_count` is small, so that the baseline overfits."""

    input_size: int = json_field("side", default=32)
    train_count: int = json_field("images", default=2000)
    step_count: int = json_field("steps", default=2400)
    ensemble_size: int = json_field("members", default=3)
    evaluation_count: int = json_field("checks", default=12)


DEFAULT_SETTINGS = Settings()
FULL_SETTINGS = Settings(train_count=5000, step_count=20_000, ensemble_size=5, evaluation_count=20)


def run_experiment(data_path: Path, settings: Settings) -> Result:
    """Measure the training and test error after adding each technique to those before it."""
    splits = load_tensor_splits(data_path, settings.input_size, max_train_count=settings.train_count)
    hyperparameters = Hyperparameters(
        step_count=settings.step_count, weight_decay=0, evaluation_count=settings.evaluation_count
    )
    baseline_run = train_classifier("baseline", BASELINE_SPEC, splits, hyperparameters)
    hyperparameters = replace(hyperparameters, augmentations=("hflip", "crop"))
    augmented_run = train_classifier("with augmentation", BASELINE_SPEC, splits, hyperparameters)
    dropout_runs = [
        train_classifier(f"with dropout, seed {seed}", DROPOUT_SPEC, splits, replace(hyperparameters, seed=seed))
        for seed in range(settings.ensemble_size)
    ]
    train_errors = _compute_error_rates(splits.train, baseline_run, augmented_run, dropout_runs)
    test_errors = _compute_error_rates(splits.test, baseline_run, augmented_run, dropout_runs)

    overfitting_claim = "the baseline's training error is below its test error"
    verdict = [evaluate_superiority(overfitting_claim, train_errors[0], test_errors[0], len(splits.train))]
    cells: list[list[Cell]] = [["no remedy", train_errors[0], test_errors[0], None, "overfits"]]
    techniques = ("augmentation", "dropout", "ten crops", f"ensemble of {settings.ensemble_size}")
    for index, technique in enumerate(techniques, start=1):
        test_error = test_errors[index]
        previous_error = test_errors[index - 1]
        claim = f"lower test error with {technique}"
        verdict.append(evaluate_superiority(claim, test_error, previous_error, len(splits.test)))
        change_in_points = 100 * (test_error - previous_error)
        cells.append([f"+ {technique}", train_errors[index], test_error, change_in_points, "lower test error"])

    lines = []
    for name, curves in (("baseline", baseline_run.curves), ("with dropout", dropout_runs[0].curves)):
        lines.append(Line(f"{name}, training", curves.steps, curves.train_errors))
        lines.append(Line(f"{name}, validation", curves.steps, curves.val_errors))
    return Result(
        headline=f"The four techniques take the test error from {test_errors[0]:.1%} to {test_errors[-1]:.1%}",
        verdict=verdict,
        columns=[
            Column("remedy", "Technique"),
            TRAIN_ERROR_COLUMN,
            TEST_ERROR_COLUMN,
            Column("change", "Change, points", "+.1f"),
            EXPECTED_COLUMN,
        ],
        cells=cells,
        method=[
            splits.describe_sizes(),
            f"Each row includes the techniques above it. Each network ({BASELINE_SPEC}) takes {settings.step_count:,} "
            "steps. Augmentation is random crops and horizontal flips, so it suits photos and not text.",
        ],
        sections=[Section("Overfitting", [build_plot(lines, "Steps", "Error")])],
    )


def _compute_error_rates(
    split: TensorSplit,
    baseline_run: InMemoryClassifier,
    augmented_run: InMemoryClassifier,
    dropout_runs: Sequence[InMemoryClassifier],
) -> list[float]:
    """Return the error rate of the baseline, and then after adding each of the four techniques."""
    ten_crop_probabilities = torch.stack([_predict_ten_crops(run, split.images) for run in dropout_runs])
    return [
        baseline_run.compute_error_rate(split),
        augmented_run.compute_error_rate(split),
        dropout_runs[0].compute_error_rate(split),
        split.compute_error_rate(ten_crop_probabilities[0]),
        split.compute_error_rate(ten_crop_probabilities.mean(0)),
    ]


def _predict_ten_crops(classifier: InMemoryClassifier, images: Tensor) -> Tensor:
    """Return (N, classes) probabilities, averaged over the corner and center crops and their horizontal flips."""
    input_size = images.shape[2]
    crop_size = round(CROP_FRACTION * input_size)
    batch_probabilities = []
    for batch in images.split(TEN_CROP_BATCH_SIZE):
        crops = ten_crop(batch.float(), [crop_size, crop_size])
        views = (functional.interpolate(crop, (input_size, input_size), mode="bilinear") for crop in crops)
        batch_probabilities.append(torch.stack([classifier.compute_logits(view).softmax(1) for view in views]).mean(0))
    return torch.cat(batch_probabilities)
