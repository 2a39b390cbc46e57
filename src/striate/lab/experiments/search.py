"""An Optuna search over depth, width and kernel size, within a budget of trials and of multiply-adds."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path

import optuna

from striate.concurrency import share_between_threads
from striate.errors import InvalidParameterError
from striate.lab.classifier import Hyperparameters, InMemoryClassifier
from striate.lab.result import TEST_ERROR_COLUMN, Cell, Column, Result
from striate.lab.tensor_data import TensorSplits, load_tensor_splits
from striate.lab.verdicts import evaluate_superiority
from striate.logging import format_count
from striate.reporting.page import Section
from striate.reporting.plot import Line, build_plot
from striate.serialization import json_field

BASELINE_PARAMETERS = {"depth": 2, "width": 16, "kernel": 3}
# A proposal that repeats an earlier one, or exceeds the budget, is replaced by another.
MAX_PROPOSALS_PER_TRIAL = 20


@dataclass(frozen=True, kw_only=True)
class Settings:
    """`step_count` and `max_multiply_adds` apply to each trial."""

    input_size: int = json_field("side", default=32)
    trial_count: int = json_field("trials", default=12)
    step_count: int = json_field("steps", default=1200)
    max_multiply_adds: int = json_field("multiply_adds", default=6_000_000)


DEFAULT_SETTINGS = Settings()
FULL_SETTINGS = Settings(trial_count=40, step_count=3000, max_multiply_adds=20_000_000)


@dataclass(frozen=True)
class Architecture:
    """A point of the search space: the number of convolutions, the channels of the first, and their kernel size."""

    depth: int
    width: int
    kernel_size: int

    def to_layer_spec(self) -> str:
        """Return its spec. The second and fourth convolutions follow a pooling layer and double the width."""
        tokens = ["bn", f"conv{self.width}k{self.kernel_size}s2"]
        for layer_number in range(2, self.depth + 1):
            if layer_number % 2 == 0:
                tokens.append("maxpool")
            tokens.append(f"conv{self.width * 2 ** (layer_number // 2)}k{self.kernel_size}")
        return ",".join([*tokens, "maxpool"])


def run_experiment(data_path: Path, settings: Settings) -> Result:
    """Select an architecture by validation error, and compare it with the first trial on the test split."""
    splits = load_tensor_splits(data_path, settings.input_size, max_val_count=2000)
    runs = _run_trials(splits, settings)
    if not runs:
        raise InvalidParameterError(f"No network fits in multiply_adds={settings.max_multiply_adds}. Raise it.")
    val_errors = {architecture: run.curves.val_errors[-1] for architecture, run in runs.items()}
    baseline = next(iter(runs))
    best = min(val_errors, key=val_errors.__getitem__)
    test_errors = {
        architecture: runs[architecture].compute_error_rate(splits.test) for architecture in (baseline, best)
    }

    cells: list[list[Cell]] = [
        [
            trial_number,
            architecture.depth,
            architecture.width,
            architecture.kernel_size,
            run.count_multiply_adds(),
            val_errors[architecture],
            test_errors.get(architecture),
        ]
        for trial_number, (architecture, run) in enumerate(runs.items(), start=1)
    ]
    trial_numbers = range(1, len(runs) + 1)
    lines = [
        Line("each trial", trial_numbers, list(val_errors.values())),
        Line("best so far", trial_numbers, list(accumulate(val_errors.values(), min)), is_reference=True),
    ]
    claim = "the best trial beats the first on the test images"
    return Result(
        headline=f"The best of {format_count(len(runs), 'network')} has {test_errors[best]:.1%} test error",
        verdict=[
            evaluate_superiority(claim, test_errors[best], test_errors[baseline], len(splits.test)),
            f"Train it with: striate train DATA --net {best.to_layer_spec()} --size {settings.input_size}",
        ],
        columns=[
            Column("trial", "Trial"),
            Column("depth", "Depth"),
            Column("width", "Width"),
            Column("kernel", "Kernel"),
            Column("multiply_adds", "Multiply-adds", ","),
            Column("val_error", "Validation error", ".1%"),
            TEST_ERROR_COLUMN,
        ],
        cells=cells,
        method=[
            splits.describe_sizes(),
            f"Each network has at most {settings.max_multiply_adds:,} multiply-adds and takes {settings.step_count:,} "
            "steps, which favors those that learn quickly. Validation error selected the best trial, so its value is "
            "optimistic. Only the best and the first trial are evaluated on the test images. No published figure "
            "applies to this search.",
        ],
        sections=[Section("Trials", [build_plot(lines, "Trial", "Validation error")])],
    )


def _run_trials(splits: TensorSplits, settings: Settings) -> dict[Architecture, InMemoryClassifier]:
    """Train up to `settings.trial_count` distinct architectures within the budget, and return them in trial order."""
    tpe_sampler = optuna.samplers.TPESampler(seed=0, n_startup_trials=max(1, settings.trial_count // 2))
    random_sampler = optuna.samplers.RandomSampler(seed=1)
    with _silence_optuna():
        study = optuna.create_study(sampler=tpe_sampler)
    study.enqueue_trial(BASELINE_PARAMETERS)
    hyperparameters = Hyperparameters(step_count=settings.step_count, learning_rate=5e-3)
    runs: dict[Architecture, InMemoryClassifier] = {}
    for _ in range(MAX_PROPOSALS_PER_TRIAL * settings.trial_count):
        trial = study.ask()
        architecture = Architecture(
            depth=trial.suggest_int("depth", 1, 5),
            width=trial.suggest_int("width", 8, 64, step=8),
            kernel_size=trial.suggest_int("kernel", 3, 7, step=2),
        )
        classifier = InMemoryClassifier(architecture.to_layer_spec(), splits, hyperparameters)
        if architecture in runs or classifier.count_multiply_adds() > settings.max_multiply_adds:
            # TPE ignores failed trials. It would count pruned ones as bad, and drift to the smallest networks.
            study.tell(trial, state=optuna.trial.TrialState.FAIL)
            # Without a new observation, TPE would propose the same architecture again.
            study.sampler = random_sampler
            continue
        classifier.fit(architecture.to_layer_spec())
        runs[architecture] = classifier
        study.tell(trial, classifier.curves.val_errors[-1])
        study.sampler = tpe_sampler
        if len(runs) == settings.trial_count:
            break
    return runs


@share_between_threads
@contextmanager
def _silence_optuna() -> Iterator[None]:
    """Suppress Optuna's info messages, and restore its logging level on exit."""
    logger = logging.getLogger("optuna")
    previous_level = logger.level
    logger.setLevel(logging.WARNING)
    try:
        yield
    finally:
        logger.setLevel(previous_level)
