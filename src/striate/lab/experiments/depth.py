"""He et al.'s degradation problem: a deeper network has a higher training error, unless it has shortcut connections."""

from dataclasses import dataclass
from pathlib import Path

from striate.lab.classifier import Hyperparameters, train_classifier
from striate.lab.result import (
    NETWORK_COLUMN,
    PARAMETERS_COLUMN,
    PUBLISHED_COLUMN,
    SECONDS_COLUMN,
    TEST_ERROR_COLUMN,
    TRAIN_ERROR_COLUMN,
    Cell,
    Result,
)
from striate.lab.tensor_data import load_tensor_splits
from striate.lab.verdicts import evaluate_superiority
from striate.reporting.page import Section
from striate.reporting.plot import Line, build_plot
from striate.serialization import json_field

PUBLISHED_RESULTS = {
    "plain20": None,
    "plain56": "trains worse than plain20",
    "resnet20": "8.75% test error",
    "resnet56": "6.97% test error",
}
# Each claim, with the network that should have the lower training error, and its baseline.
CLAIMS = (
    ("20 plain layers train better than 56", "plain20", "plain56"),
    ("shortcuts help 56 layers to train", "resnet56", "plain56"),
    ("with shortcuts, 56 layers train better than 20", "resnet56", "resnet20"),
)
MAX_EVALUATED_IMAGES = 2000


@dataclass(frozen=True, kw_only=True)
class Settings:
    """Every network has the same input size and schedule."""

    input_size: int = json_field("side", default=16)
    step_count: int = json_field("steps", default=900)
    batch_size: int = json_field("batch", default=32)
    evaluation_count: int = json_field("checks", default=6)


DEFAULT_SETTINGS = Settings()
FULL_SETTINGS = Settings(input_size=32, step_count=8000, batch_size=64, evaluation_count=16)


def run_experiment(data_path: Path, settings: Settings) -> Result:
    """Train networks of 20 and 56 layers, with and without shortcuts, and compare their training errors."""
    splits = load_tensor_splits(data_path, settings.input_size, max_val_count=200, max_test_count=MAX_EVALUATED_IMAGES)
    hyperparameters = Hyperparameters(
        step_count=settings.step_count,
        batch_size=settings.batch_size,
        learning_rate=0.05,
        optimizer="sgd",
        weight_decay=1e-4,
        augmentations=("hflip",),
        evaluation_count=settings.evaluation_count,
    )
    runs = {name: train_classifier(name, name, splits, hyperparameters) for name in PUBLISHED_RESULTS}
    train_subset = splits.train.take_first(MAX_EVALUATED_IMAGES)
    train_errors = {name: run.compute_error_rate(train_subset) for name, run in runs.items()}

    plain_change = 100 * (train_errors["plain56"] - train_errors["plain20"])
    residual_change = 100 * (train_errors["resnet56"] - train_errors["resnet20"])
    cells: list[list[Cell]] = [
        [
            name,
            run.count_parameters(),
            train_errors[name],
            run.compute_error_rate(splits.test),
            run.training_seconds,
            PUBLISHED_RESULTS[name],
        ]
        for name, run in runs.items()
    ]
    lines = [Line(name, run.curves.steps, run.curves.train_errors) for name, run in runs.items()]
    return Result(
        headline=(
            f"Going from 20 to 56 layers changes the training error by {plain_change:+.1f} points without shortcuts, "
            f"and by {residual_change:+.1f} with them"
        ),
        verdict=[
            evaluate_superiority(claim, train_errors[name], train_errors[baseline_name], len(train_subset))
            for claim, name, baseline_name in CLAIMS
        ],
        columns=[
            NETWORK_COLUMN,
            PARAMETERS_COLUMN,
            TRAIN_ERROR_COLUMN,
            TEST_ERROR_COLUMN,
            SECONDS_COLUMN,
            PUBLISHED_COLUMN,
        ],
        cells=cells,
        method=[
            splits.describe_sizes(),
            f"Each network takes {settings.step_count:,} steps of SGD with a batch size of {settings.batch_size}. "
            f"Training error is measured on {len(train_subset):,} images. The published figures are He et al.'s, on "
            "CIFAR-10 with longer training.",
        ],
        sections=[Section("Training error", [build_plot(lines, "Steps", "Training error")])],
    )
