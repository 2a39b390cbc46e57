"""One network, trained with a learning rate that is too low, suitable and too high."""

from dataclasses import dataclass
from pathlib import Path

from striate.lab.classifier import Hyperparameters, InMemoryClassifier
from striate.lab.result import EXPECTED_COLUMN, TEST_ERROR_COLUMN, Cell, Column, Result
from striate.lab.tensor_data import load_tensor_splits
from striate.lab.verdicts import evaluate_superiority
from striate.reporting.page import Section
from striate.reporting.plot import Line, build_plot
from striate.serialization import json_field


@dataclass(frozen=True)
class Condition:
    """A peak learning rate, its row's name and the behavior that is expected of it."""

    name: str
    learning_rate: float
    expected: str


TOO_LOW = Condition("too low", 1e-4, "learns slowly")
SUITABLE = Condition("right", 0.03, "learns fast and converges")
TOO_HIGH = Condition("too high", 1.0, "stalls or diverges")


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The three runs differ only in their learning rate."""

    input_size: int = json_field("side", default=28)
    step_count: int = json_field("steps", default=2000)
    evaluation_count: int = json_field("checks", default=25)


DEFAULT_SETTINGS = Settings()
FULL_SETTINGS = Settings(step_count=30_000, evaluation_count=30)


def run_experiment(data_path: Path, settings: Settings) -> Result:
    """Train LeNet-5 from the same initial weights at each learning rate."""
    splits = load_tensor_splits(data_path, settings.input_size, max_val_count=100)
    test_errors = {}
    cells: list[list[Cell]] = []
    lines = []
    for condition in (TOO_LOW, SUITABLE, TOO_HIGH):
        hyperparameters = Hyperparameters(
            step_count=settings.step_count,
            learning_rate=condition.learning_rate,
            optimizer="sgd",
            weight_decay=0,
            evaluation_count=settings.evaluation_count,
        )
        classifier = InMemoryClassifier("lenet5", splits, hyperparameters)
        # With a point at step 0, a run that diverges before its first evaluation still has a curve.
        initial_error = classifier.compute_error_rate(classifier.train_subset)
        classifier.fit(f"learning rate {condition.learning_rate:g}", allow_divergence=True)
        curves = classifier.curves
        test_errors[condition] = classifier.compute_error_rate(splits.test)
        final_loss: Cell = "diverged" if classifier.has_diverged else curves.train_losses[-1]
        cells.append([condition.name, condition.learning_rate, final_loss, test_errors[condition], condition.expected])
        line_name = f"{condition.name}, {condition.learning_rate:g}"
        lines.append(Line(line_name, [0, *curves.steps], [initial_error, *curves.train_errors]))

    best_condition = min(test_errors, key=test_errors.__getitem__)
    return Result(
        headline=(
            f"A learning rate of {best_condition.learning_rate:g} does best, "
            f"with {test_errors[best_condition]:.1%} test error"
        ),
        verdict=[
            evaluate_superiority(
                f"{condition.learning_rate:g} is {condition.name}",
                test_errors[SUITABLE],
                test_errors[condition],
                len(splits.test),
            )
            for condition in (TOO_LOW, TOO_HIGH)
        ],
        columns=[
            Column("rate", "Learning rate"),
            Column("lr", "Peak", "g"),
            Column("loss", "Training loss", ".3f"),
            TEST_ERROR_COLUMN,
            EXPECTED_COLUMN,
        ],
        cells=cells,
        method=[
            splits.describe_sizes(),
            f"LeNet-5 takes {settings.step_count:,} steps of SGD with momentum, warmup and cosine decay.",
        ],
        sections=[Section("Training error", [build_plot(lines, "Steps", "Training error")])],
    )
