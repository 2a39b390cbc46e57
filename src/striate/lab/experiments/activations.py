"""The first figure of the AlexNet paper: the steps that one CNN needs to fit its data with ReLU, tanh and sigmoid."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from striate.lab.classifier import Hyperparameters, InMemoryClassifier, train_classifier
from striate.lab.result import PUBLISHED_COLUMN, TRAIN_ERROR_COLUMN, Cell, Column, Result
from striate.lab.tensor_data import load_tensor_splits
from striate.lab.verdicts import format_verdict
from striate.reporting.page import Section
from striate.reporting.plot import Line, build_plot
from striate.serialization import json_field

LAYER_SPEC = "conv16k5s2,conv32,maxpool,conv32,maxpool,dense64"
ACTIVATIONS = ("relu", "tanh", "sigmoid")
TARGET_ERROR = 0.25
PUBLISHED_SPEEDUP = 6
PUBLISHED_RESULTS = {"relu": f"about {PUBLISHED_SPEEDUP} times as fast as tanh"}
MIN_REPRODUCED_SPEEDUP = 0.75 * PUBLISHED_SPEEDUP
MIN_VANISHING_RATIO = 10
# Keeps a gradient that underflowed on the logarithmic axis.
MIN_GRADIENT_RMS = 1e-12


@dataclass(frozen=True, kw_only=True)
class Settings:
    """Each activation trains once at each of `learning_rates`."""

    input_size: int = json_field("side", default=32)
    train_count: int = json_field("images", default=5000)
    step_count: int = json_field("steps", default=1800)
    learning_rates: tuple[float, ...] = json_field("rates", default=(0.01, 0.03, 0.1))
    evaluation_count: int = json_field("checks", default=36)


DEFAULT_SETTINGS = Settings()
FULL_SETTINGS = Settings(
    train_count=50_000, step_count=20_000, learning_rates=(0.003, 0.01, 0.03, 0.1), evaluation_count=100
)


def run_experiment(data_path: Path, settings: Settings) -> Result:
    """Find each activation's fastest run to `TARGET_ERROR`, and measure its gradients before training."""
    splits = load_tensor_splits(
        data_path, settings.input_size, max_train_count=settings.train_count, max_val_count=100, max_test_count=100
    )
    hyperparameter_grid = [
        Hyperparameters(
            step_count=settings.step_count,
            learning_rate=learning_rate,
            optimizer="sgd",
            weight_decay=0,
            evaluation_count=settings.evaluation_count,
        )
        for learning_rate in settings.learning_rates
    ]
    best_runs = {}
    gradients = {}
    for activation in ACTIVATIONS:
        spec = f"{activation},{LAYER_SPEC}"
        gradients[activation] = _compute_gradient_rms(InMemoryClassifier(spec, splits, hyperparameter_grid[0]))
        runs = []
        for hyperparameters in hyperparameter_grid:
            run_name = f"{activation}, learning rate {hyperparameters.learning_rate:g}"
            runs.append(train_classifier(run_name, spec, splits, hyperparameters, allow_divergence=True))
        best_runs[activation] = min(runs, key=lambda run: (_find_target_step(run) or math.inf, _get_final_error(run)))

    target_steps = {activation: _find_target_step(run) for activation, run in best_runs.items()}
    step_texts = [
        f"{activation} {step:,}" if step else f"{activation} over {settings.step_count:,}"
        for activation, step in target_steps.items()
    ]
    cells: list[list[Cell]] = [
        [
            activation,
            run.hyperparameters.learning_rate,
            target_steps[activation],
            _get_final_error(run),
            gradients[activation][0],
            PUBLISHED_RESULTS.get(activation),
        ]
        for activation, run in best_runs.items()
    ]
    error_lines = [Line(name, run.curves.steps, run.curves.train_errors) for name, run in best_runs.items()]
    gradient_lines = [Line(name, range(1, len(values) + 1), values) for name, values in gradients.items()]
    gradient_plot = build_plot(gradient_lines, "Layer, from the input", "Gradient RMS", percent_axes="", log_y=True)
    gradient_ratio = gradients["relu"][0] / gradients["sigmoid"][0]
    return Result(
        headline=f"Steps to {TARGET_ERROR:.0%} training error: {', '.join(step_texts)}",
        verdict=[
            *_evaluate_speedup(target_steps, settings.step_count),
            format_verdict(
                "sigmoid's gradient vanishes toward the first layer",
                gradient_ratio > MIN_VANISHING_RATIO,
                f"ReLU's is {gradient_ratio:,.0f} times as large there",
            ),
        ],
        columns=[
            Column("activation", "Activation"),
            Column("lr", "Best learning rate", "g"),
            Column("steps", f"Steps to {TARGET_ERROR:.0%}", ","),
            TRAIN_ERROR_COLUMN,
            Column("first_gradient", "First layer's gradient", ".1e"),
            PUBLISHED_COLUMN,
        ],
        cells=cells,
        method=[
            splits.describe_sizes(),
            f"The network is {LAYER_SPEC}, without normalization. Each activation takes {settings.step_count:,} steps "
            f"of SGD at peak learning rates of {', '.join(map(str, settings.learning_rates))}, and its fastest run is "
            "shown. A dash means that no run reached the target. Gradients are the root mean square (RMS) over a "
            "layer's weights, before training.",
        ],
        sections=[
            Section("Training error", [build_plot(error_lines, "Steps", "Training error")]),
            Section("Gradient by layer", [gradient_plot]),
        ],
    )


def _evaluate_speedup(target_steps: Mapping[str, int | None], step_count: int) -> list[str]:
    relu_step = target_steps["relu"]
    tanh_step = target_steps["tanh"]
    if relu_step is None:
        speedup = 0.0
        evidence = f"not in {step_count:,} steps"
    elif tanh_step is None:
        # The length of the run is a lower bound on the steps that tanh needs.
        speedup = step_count / relu_step
        evidence = f"over {speedup:.1f} times as fast as tanh"
    else:
        speedup = tanh_step / relu_step
        evidence = f"{speedup:.1f} times as fast as tanh"
    return [
        format_verdict("ReLU reaches the target before tanh", speedup > 1, evidence),
        format_verdict(f"it is about {PUBLISHED_SPEEDUP} times as fast", speedup >= MIN_REPRODUCED_SPEEDUP, evidence),
    ]


def _find_target_step(classifier: InMemoryClassifier) -> int | None:
    """Return the first evaluated step with a training error of at most `TARGET_ERROR`, or None."""
    curves = classifier.curves
    return next((step for step, error in zip(curves.steps, curves.train_errors) if error <= TARGET_ERROR), None)


def _get_final_error(classifier: InMemoryClassifier) -> float:
    return 1.0 if classifier.has_diverged else classifier.curves.train_errors[-1]


def _compute_gradient_rms(classifier: InMemoryClassifier) -> list[float]:
    """Return the root mean square of each layer's weight gradient on one batch, starting at the input."""
    make_batch = classifier.prepare_epoch(0)
    with classifier.device.activate():
        classifier.compute_loss(make_batch(np.arange(classifier.hyperparameters.batch_size))).backward()
    weights = [parameter for parameter in classifier.network.parameters() if parameter.ndim > 1]
    gradients = [weight.grad for weight in weights if weight.grad is not None]
    return [max(gradient.square().mean().sqrt().item(), MIN_GRADIENT_RMS) for gradient in gradients]
