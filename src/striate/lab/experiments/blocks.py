"""Three ways to save parameters, each compared with its baseline as one block of a small CNN."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch
from torch import nn

from striate.lab.classifier import Hyperparameters, train_classifier
from striate.lab.result import EXPECTED_COLUMN, SECONDS_COLUMN, TEST_ERROR_COLUMN, Cell, Column, Result
from striate.lab.tensor_data import TensorSplits, load_tensor_splits
from striate.lab.verdicts import evaluate_noninferiority
from striate.models.layers import Branches, conv_block, global_average_pool, infer_output_shape, linear_block
from striate.models.random_state import preserve_random_state
from striate.models.summary import count_multiply_adds
from striate.reporting.page import Section
from striate.reporting.plot import Line, build_plot
from striate.serialization import json_field

STAGE_CHANNELS = (16, 48, 96)
DENSE_HEAD_FEATURES = 256

_conv_bn = partial(conv_block, batch_norm=True)


@dataclass(frozen=True, kw_only=True)
class Settings:
    """Every network has the same input size and schedule."""

    input_size: int = json_field("side", default=32)
    step_count: int = json_field("steps", default=1200)


DEFAULT_SETTINGS = Settings()
FULL_SETTINGS = Settings(step_count=15_000)


@dataclass(frozen=True)
class Block:
    """A module to insert into the CNN.

    Attributes:
        name: Its row in the table.
        stage: The number of the stage that it follows, from 1.
        build: Builds it for an input of shape (channels, height, width).
        expected: What theory predicts for it.
    """

    name: str
    stage: int
    build: Callable[[torch.Size], nn.Module]
    expected: str | None = None


def _build_conv_stack(input_shape: torch.Size, kernel_size: int, layer_count: int) -> nn.Module:
    channels = input_shape[0]
    return nn.Sequential(*(_conv_bn(channels, channels, kernel_size) for _ in range(layer_count)))


def _build_naive_inception(input_shape: torch.Size) -> nn.Module:
    """GoogLeNet's module 3a at a quarter of its width, without its 1x1 reductions."""
    channels = input_shape[0]
    return Branches(
        [_conv_bn(channels, 16, 1)],
        [_conv_bn(channels, 32, 3)],
        [_conv_bn(channels, 8, 5)],
        [nn.MaxPool2d(3, 1, padding=1)],
    )


def _build_bottleneck_inception(input_shape: torch.Size) -> nn.Module:
    """GoogLeNet's module 3a at a quarter of its width."""
    channels = input_shape[0]
    branch_3x3: list[nn.Module] = [_conv_bn(channels, 24, 1), _conv_bn(24, 32, 3)]
    branch_5x5: list[nn.Module] = [_conv_bn(channels, 4, 1), _conv_bn(4, 8, 5)]
    return Branches(
        [_conv_bn(channels, 16, 1)],
        branch_3x3,
        branch_5x5,
        [nn.MaxPool2d(3, 1, padding=1), _conv_bn(channels, 8, 1)],
    )


def _build_dense_head(input_shape: torch.Size) -> nn.Module:
    return nn.Sequential(nn.Flatten(), linear_block(input_shape.numel(), DENSE_HEAD_FEATURES))


# Each pair is a baseline and its cheaper replacement.
BLOCK_PAIRS = (
    (
        Block("one 5x5", 1, partial(_build_conv_stack, kernel_size=5, layer_count=1), "25 weights per channel pair"),
        Block("two 3x3", 1, partial(_build_conv_stack, kernel_size=3, layer_count=2), "18, same receptive field"),
    ),
    (
        Block("one 7x7", 1, partial(_build_conv_stack, kernel_size=7, layer_count=1), "49 weights per channel pair"),
        Block("three 3x3", 1, partial(_build_conv_stack, kernel_size=3, layer_count=3), "27, same receptive field"),
    ),
    (
        Block("naive Inception", 2, _build_naive_inception),
        Block("1x1 bottlenecks", 2, _build_bottleneck_inception, "cheaper, as accurate"),
    ),
    (
        Block("dense head", 3, _build_dense_head),
        Block("average head", 3, lambda _: global_average_pool(), "no weights, as accurate"),
    ),
)


@dataclass(frozen=True)
class Measurement:
    """The cost of a block alone, and the result of the whole network that contains it."""

    block_parameter_count: int
    block_multiply_adds: int
    network_parameter_count: int
    test_error: float
    training_seconds: float


def run_experiment(data_path: Path, settings: Settings) -> Result:
    """Train one network per block, and compare each cheaper block with its baseline."""
    splits = load_tensor_splits(data_path, settings.input_size, max_val_count=200)
    hyperparameters = Hyperparameters(step_count=settings.step_count, learning_rate=5e-3)
    cells = []
    verdict = []
    lines = []
    saved_fractions = []
    for baseline_block, cheap_block in BLOCK_PAIRS:
        baseline = _measure_block(baseline_block, splits, hyperparameters)
        cheap = _measure_block(cheap_block, splits, hyperparameters)
        cells += [_make_row(baseline_block, baseline), _make_row(cheap_block, cheap)]
        claim = f"no accuracy is lost with {cheap_block.name} instead of {baseline_block.name}"
        verdict.append(evaluate_noninferiority(claim, cheap.test_error, baseline.test_error, len(splits.test)))
        parameter_counts = [baseline.network_parameter_count, cheap.network_parameter_count]
        lines.append(Line(cheap_block.name, parameter_counts, [baseline.test_error, cheap.test_error]))
        saved_fractions.append(1 - cheap.block_parameter_count / baseline.block_parameter_count)

    plot = build_plot(lines, "Parameters of the whole network", "Test error", log_x=True)
    return Result(
        headline=f"The cheaper blocks have {min(saved_fractions):.0%} to {max(saved_fractions):.0%} fewer parameters",
        verdict=verdict,
        columns=[
            Column("block", "Block"),
            Column("parameters", "Block parameters", ","),
            Column("multiply_adds", "Block multiply-adds", ","),
            TEST_ERROR_COLUMN,
            SECONDS_COLUMN,
            EXPECTED_COLUMN,
        ],
        cells=cells,
        method=[
            splits.describe_sizes(),
            f"Each block is inserted into the same CNN of three convolutions, and takes {settings.step_count:,} steps.",
        ],
        sections=[Section("Error against size", ["Each line joins a block, on the left, to its baseline.", plot])],
    )


def _build_network(block: Block, splits: TensorSplits) -> nn.Sequential:
    """Build the CNN, with `block` at the index `block.stage`."""
    layers = nn.Sequential()

    def infer_shape() -> torch.Size:
        return infer_output_shape(layers, splits.channel_count, splits.input_size)

    for stage, channels in enumerate(STAGE_CHANNELS, start=1):
        if stage == 1:
            layers.append(_conv_bn(splits.channel_count, channels, 3, stride=2))
        else:
            layers.append(nn.Sequential(nn.MaxPool2d(2), _conv_bn(infer_shape()[0], channels, 3)))
        if stage == block.stage:
            layers.append(block.build(infer_shape()))
    return layers.extend([nn.Flatten(), nn.Linear(infer_shape().numel(), len(splits.classes))])


def _measure_block(block: Block, splits: TensorSplits, hyperparameters: Hyperparameters) -> Measurement:
    classifier = train_classifier(block.name, partial(_build_network, block, splits), splits, hyperparameters)
    # The cost is counted on an untrained copy, which is on the CPU.
    with preserve_random_state():
        layers = _build_network(block, splits)
    input_shape = infer_output_shape(layers[: block.stage], splits.channel_count, splits.input_size)
    return Measurement(
        block_parameter_count=sum(parameter.numel() for parameter in layers[block.stage].parameters()),
        block_multiply_adds=count_multiply_adds(layers[block.stage], torch.zeros(1, *input_shape)),
        network_parameter_count=classifier.count_parameters(),
        test_error=classifier.compute_error_rate(splits.test),
        training_seconds=classifier.training_seconds,
    )


def _make_row(block: Block, measurement: Measurement) -> list[Cell]:
    return [
        block.name,
        measurement.block_parameter_count,
        measurement.block_multiply_adds,
        measurement.test_error,
        measurement.training_seconds,
        block.expected,
    ]
