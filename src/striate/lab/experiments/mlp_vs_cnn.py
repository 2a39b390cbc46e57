"""A dense network and three CNNs on handwritten digits."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch import Tensor

from striate.lab.classifier import Hyperparameters, InMemoryClassifier, train_classifier
from striate.lab.figures import make_figure
from striate.lab.result import NETWORK_COLUMN, PARAMETERS_COLUMN, SECONDS_COLUMN, Cell, Column, Result
from striate.lab.tensor_data import TensorSplits, load_tensor_splits
from striate.lab.verdicts import evaluate_superiority
from striate.reporting.page import Gallery, Section
from striate.reporting.plot import Line, build_plot
from striate.serialization import json_field

AUGMENTATIONS = ("scale", "translate", "rotate", "shear")
BATCH_SIZE = 128
MAX_MISCLASSIFIED_FIGURES = 36


@dataclass(frozen=True)
class Candidate:
    """A network to compare.

    Attributes:
        name: Its row in the table.
        architecture: A catalog name or a layer spec.
        learning_rate: The peak learning rate.
        step_fraction: Its fraction of `Settings.step_count`.
        published: The published test error on MNIST.
    """

    name: str
    architecture: str
    learning_rate: float
    step_fraction: float
    published: str


MLP = Candidate("MLP", "mlp", 2e-3, 0.3, "1.81%; 1.46% trained long")
SIMPLE_CNN = Candidate("simple CNN", "conv16k5s2,maxpool,dense100", 5e-3, 0.15, "1.07%")
LENET = Candidate("LeNet-5", "lenet5", 5e-3, 0.15, "under 1%")
DEEPER_CNN = Candidate(
    "deeper CNN", "bn,conv32k5s2,conv32,maxpool,conv64,conv64,maxpool,dropout0.1", 1e-2, 1.0, "0.22% at best"
)


@dataclass(frozen=True, kw_only=True)
class Settings:
    """`step_count` is that of the deeper CNN. An `ensemble_size` above 1 adds a row that averages several of those."""

    input_size: int = json_field("side", default=28)
    step_count: int = json_field("steps", default=16_000)
    ensemble_size: int = json_field("members", default=1)
    evaluation_count: int = json_field("checks", default=10)


DEFAULT_SETTINGS = Settings()
FULL_SETTINGS = Settings(ensemble_size=10)


@dataclass(frozen=True)
class Measurement:
    """The result of one network, or of an ensemble. `predictions` holds a class index per test image."""

    name: str
    parameter_count: int
    training_seconds: float
    test_error: float
    published: str
    predictions: Tensor


def run_experiment(data_path: Path, settings: Settings) -> Result:
    """Train each candidate on augmented images, and compare the test error of each CNN with that of the MLP."""
    splits = load_tensor_splits(data_path, settings.input_size)
    runs = {}
    for candidate in (MLP, SIMPLE_CNN, LENET, DEEPER_CNN):
        hyperparameters = Hyperparameters(
            step_count=round(candidate.step_fraction * settings.step_count),
            batch_size=BATCH_SIZE,
            learning_rate=candidate.learning_rate,
            label_smoothing=0.05,
            augmentations=AUGMENTATIONS,
            evaluation_count=settings.evaluation_count,
        )
        runs[candidate] = train_classifier(candidate.name, candidate.architecture, splits, hyperparameters)
    measurements = [_measure_ensemble(candidate.name, [run], candidate.published) for candidate, run in runs.items()]
    if settings.ensemble_size > 1:
        members = [runs[DEEPER_CNN]]
        for seed in range(1, settings.ensemble_size):
            hyperparameters = replace(runs[DEEPER_CNN].hyperparameters, seed=seed)
            run_name = f"{DEEPER_CNN.name}, seed {seed}"
            members.append(train_classifier(run_name, DEEPER_CNN.architecture, splits, hyperparameters))
        measurements.append(_measure_ensemble(f"ensemble of {len(members)}", members, DEEPER_CNN.published))

    mlp, *cnns = measurements
    last_cnn = cnns[-1]
    cells: list[list[Cell]] = [
        [row.name, row.parameter_count, row.training_seconds, row.test_error, row.published] for row in measurements
    ]
    lines = [Line(candidate.name, run.curves.steps, run.curves.val_errors) for candidate, run in runs.items()]
    return Result(
        headline=(
            f"The {last_cnn.name} misclassifies {last_cnn.test_error:.2%} of {len(splits.test):,} test images, "
            f"and the MLP {mlp.test_error:.2%}"
        ),
        verdict=[
            evaluate_superiority(f"{cnn.name} beats the MLP", cnn.test_error, mlp.test_error, len(splits.test))
            for cnn in cnns
        ],
        columns=[
            NETWORK_COLUMN,
            PARAMETERS_COLUMN,
            SECONDS_COLUMN,
            Column("test_error", "Test error", ".2%"),
            Column("published", "Published on MNIST"),
        ],
        cells=cells,
        method=[
            splits.describe_sizes(),
            "Every network trains on images that are scaled, translated, rotated and sheared at random.",
            *(
                f"{candidate.name}: {candidate.architecture}, {run.hyperparameters.step_count:,} steps of "
                f"{BATCH_SIZE} images."
                for candidate, run in runs.items()
            ),
        ],
        sections=[
            Section("Validation error", [build_plot(lines, "Steps", "Validation error", log_x=True)]),
            _build_misclassified_section(last_cnn, splits),
        ],
    )


def _measure_ensemble(name: str, members: Sequence[InMemoryClassifier], published: str) -> Measurement:
    """Evaluate the mean probabilities of one or more networks on the test split."""
    test_split = members[0].splits.test
    probabilities = torch.stack([member.compute_logits(test_split.images).softmax(1) for member in members]).mean(0)
    return Measurement(
        name=name,
        parameter_count=sum(member.count_parameters() for member in members),
        training_seconds=sum(member.training_seconds for member in members),
        test_error=test_split.compute_error_rate(probabilities),
        published=published,
        predictions=probabilities.argmax(1),
    )


def _build_misclassified_section(measurement: Measurement, splits: TensorSplits) -> Section:
    error_indices = (measurement.predictions != splits.test.labels).nonzero().flatten().tolist()
    figures = []
    for index in error_indices[:MAX_MISCLASSIFIED_FIGURES]:
        label = splits.classes[splits.test.labels[index]]
        prediction = splits.classes[measurement.predictions[index]]
        figures.append(make_figure(splits.test.images[index], f"{label}, predicted as {prediction}"))
    return Section(f"Misclassified by the {measurement.name}", [Gallery(figures)] if figures else [])
