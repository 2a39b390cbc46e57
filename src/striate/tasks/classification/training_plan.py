"""Planning gradient training: the network, its trained stages and the schedule that suit the data and the time."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import nn

from striate.distributed import broadcast_from_rank_zero
from striate.errors import InvalidParameterError, format_argument
from striate.estimators.ood import get_reference_count
from striate.logging import format_count
from striate.models.architectures.layer_spec import make_default_layer_spec
from striate.models.backbone import BackboneWrapper
from striate.models.builder import supports_grayscale
from striate.models.device import Device
from striate.models.random_state import seed_torch
from striate.models.structure import split_network
from striate.models.weights import initialize_backbone, validate_onnx_size
from striate.models.weights_source import WeightsSource
from striate.serialization import json_field
from striate.tasks.classification import hyperparameters
from striate.tasks.classification.labeled_data import LabeledData
from striate.tasks.classification.time_estimates import SAVE_SECONDS
from striate.training.config import ALL_STAGES, TrainConfig
from striate.training.optim import create_optimizer

# The channels of the first stage of a generated network. More time allows a wider one.
NETWORK_WIDTHS = (32, 48, 64, 96)
# The next wider network is about this many times slower.
WIDER_NETWORK_COST = 1.6
MAX_CPU_TIMING_BATCH_SIZE = 8
# Tracing a network, verifying its graph and saving both.
EXPORTED_PARAMETERS_PER_SECOND = 5e6
# A forward pass is a third of a training step. After training it runs in float32, at half the speed of bfloat16.
FORWARD_FRACTION = 1 / 3
CPU_FLOAT32_SLOWDOWN = 2


@dataclass(frozen=True, kw_only=True)
class TrainingPlan:
    """How each member of the ensemble is trained.

    Attributes:
        stage_count: How many of the last stages are trained, or `ALL_STAGES`.
        max_epochs: None to train until the deadline.
        expected_epochs: How many epochs should fit in the time.
        reserved_seconds: Under a time budget, the time for calibration, export and saving after training.
        fixed_seconds: The part of `reserved_seconds` that is not spent on the training device.
        seconds_per_sample: The training speed that was measured together with `reserved_seconds`.
    """

    network_name: str = json_field("net")
    size: int = json_field("size")
    input_channels: int = json_field("channels")
    stage_count: int = json_field("stages")
    batch_size: int = json_field("batch")
    max_epochs: int | None = json_field("epochs")
    expected_epochs: float = json_field("expected_epochs")
    reserved_seconds: float = json_field("reserved_seconds", default=0.0)
    fixed_seconds: float = json_field("fixed_seconds", default=0.0)
    seconds_per_sample: float = json_field("seconds_per_sample", default=0.0)

    def scale_reserve(self, seconds_per_sample: float) -> float:
        """Return `reserved_seconds`, lengthened in proportion if training has become slower since it was planned."""
        if seconds_per_sample <= self.seconds_per_sample or not self.seconds_per_sample:
            return self.reserved_seconds
        slowdown = seconds_per_sample / self.seconds_per_sample
        return self.fixed_seconds + slowdown * (self.reserved_seconds - self.fixed_seconds)


@dataclass(frozen=True)
class NetworkWithLicense:
    """A network with its initial weights, and their license."""

    backbone: BackboneWrapper
    license: str | None


def build_classifier_network(source: WeightsSource | None, plan: TrainingPlan, class_count: int) -> NetworkWithLicense:
    """Build the planned network on the CPU. Call it inside `seed_torch`.

    Raises:
        InvalidParameterError: It cannot take the input size, or does not output one score per class.
    """
    source = source or WeightsSource(plan.network_name, is_pretrained=False)
    initialized = initialize_backbone(source, class_count, plan.size, plan.input_channels)
    backbone = BackboneWrapper(initialized.network, initialized.config)
    output_shape = backbone.trace_calls().output_shape
    if output_shape != (1, class_count):
        raise InvalidParameterError(
            f"For {format_count(class_count, 'class')}, the network's output for one image must have shape "
            f"(1, {class_count}), got {output_shape}."
        )
    return NetworkWithLicense(backbone, initialized.license)


def split_stages(backbone: BackboneWrapper, stage_count: int) -> tuple[nn.Sequential, nn.Module] | None:
    """Return the frozen stages and the last `stage_count`, or None if the network cannot be split there."""
    if stage_count == ALL_STAGES:
        return nn.Sequential(), backbone.network
    return split_network(backbone.network, backbone.make_example_input(), stage_count)


def make_unsplittable_error(network_name: str) -> InvalidParameterError:
    """Return the error for a network that `split_stages` cannot split."""
    return InvalidParameterError(
        f"{network_name} has connections that cross its stages, so its first stages cannot be frozen. "
        f"Use {format_argument('unfreeze', 'all')}."
    )


@dataclass(frozen=True)
class TrainingPlanner:
    """Plans training on `labeled`, which has its holdout. A `source` of None generates a compact network."""

    labeled: LabeledData
    source: WeightsSource | None
    config: TrainConfig
    device: Device

    def create_plan(self, sizes: Sequence[int], is_grayscale: bool, available_seconds: float) -> TrainingPlan:
        """Return the most ambitious plan for which `available_seconds` allows enough epochs, or else the fastest.

        Args:
            sizes: The possible input sizes, in descending order.
            is_grayscale: Use one input channel, where the network allows it.
            available_seconds: For training and saving all members. With infinity, nothing is timed.
        """
        source = self.source
        image_count = len(self.labeled.data.train_indices)
        is_pretrained = source is not None and source.is_pretrained
        epoch_count = self.config.epochs or hyperparameters.select_epoch_count(image_count, sizes[0], is_pretrained)
        plans = [
            TrainingPlan(
                network_name=source.name if source else make_default_layer_spec(size, NETWORK_WIDTHS[0]),
                size=size,
                input_channels=1 if is_grayscale and (source is None or supports_grayscale(source.name)) else 3,
                stage_count=stage_count,
                batch_size=self.config.batch
                or hyperparameters.select_batch_size(image_count, size, is_pretrained, self.device),
                max_epochs=epoch_count,
                expected_epochs=epoch_count,
            )
            for stage_count in hyperparameters.list_stage_counts(self.config, image_count, source)
            for size in sizes
        ]
        if available_seconds == math.inf:
            return plans[0]
        deadline = time.monotonic() + available_seconds
        min_epochs = epoch_count / 2 if is_pretrained and not self.config.epochs else epoch_count
        if source is None:
            plan = self._select_width(plans[0], min_epochs, deadline)
        else:
            plan = self._select_first_affordable(plans, min_epochs, deadline)
        if plan is None:
            raise make_unsplittable_error(plans[0].network_name)
        return plan

    def _select_first_affordable(
        self, plans: Sequence[TrainingPlan], min_epochs: float, deadline: float
    ) -> TrainingPlan | None:
        selected = None
        for plan in plans:
            selected = self._time_plan(plan, deadline) or selected
            if selected and selected.expected_epochs >= min_epochs:
                break
        return selected

    def _select_width(self, plan: TrainingPlan, min_epochs: float, deadline: float) -> TrainingPlan | None:
        """Try the narrowest network first, since timing a wide one would use much of a short budget."""
        selected = None
        for width in NETWORK_WIDTHS:
            timed = self._time_plan(replace(plan, network_name=make_default_layer_spec(plan.size, width)), deadline)
            if timed and (selected is None or timed.expected_epochs >= min_epochs):
                selected = timed
            if not timed or timed.expected_epochs < WIDER_NETWORK_COST * min_epochs:
                break
        return selected

    def _time_plan(self, plan: TrainingPlan, deadline: float) -> TrainingPlan | None:
        """Return `plan` with its timing, or None if its network cannot be split."""
        data = self.labeled.data
        class_count = len(self.labeled.classes)
        with seed_torch(0, self.device), self.device.activate():
            backbone = build_classifier_network(self.source, plan, class_count).backbone
            validate_onnx_size(backbone.network, self.config.ensemble)
            stages = split_stages(self.device.move_module(backbone), plan.stage_count)
            if stages is None:
                return None
            frozen_seconds, trainable_seconds, update_seconds = self._time_step(backbone, *stages, plan)
        forward_seconds = frozen_seconds + FORWARD_FRACTION * trainable_seconds
        if self.device.is_cpu and self.device.autocast_dtype:
            forward_seconds *= CPU_FLOAT32_SLOWDOWN
        final_pass_count = len(data.val_indices) + min(len(data.train_indices), get_reference_count(class_count))
        export_seconds = hyperparameters.count_parameters(backbone) / EXPORTED_PARAMETERS_PER_SECOND
        reserved_seconds = SAVE_SECONDS + export_seconds + forward_seconds * final_pass_count
        # The frozen stages' outputs are cached in about half of the epochs, and about half of those are validated.
        seconds_per_sample = trainable_seconds + update_seconds + frozen_seconds / 2
        epoch_seconds = len(data.train_indices) * seconds_per_sample + forward_seconds * len(data.val_indices) / 2
        training_seconds = (deadline - time.monotonic()) / self.config.ensemble - reserved_seconds
        expected_epochs, reserved_seconds, seconds_per_sample = broadcast_from_rank_zero(
            [max(training_seconds, 0) / epoch_seconds, reserved_seconds, seconds_per_sample]
        )
        return replace(
            plan,
            max_epochs=self.config.epochs,
            expected_epochs=min(expected_epochs, self.config.epochs or math.inf),
            reserved_seconds=reserved_seconds,
            fixed_seconds=SAVE_SECONDS if self.device.is_cpu else SAVE_SECONDS + export_seconds,
            seconds_per_sample=seconds_per_sample,
        )

    def _time_step(
        self, backbone: BackboneWrapper, frozen_stages: nn.Sequential, trainable_stages: nn.Module, plan: TrainingPlan
    ) -> list[float]:
        """Return the seconds per sample of the frozen stages, the trainable ones with backward, and the update."""
        trainer_config = hyperparameters.make_trainer_config(self.config, backbone, plan.batch_size, is_pretrained=True)
        optimizer = create_optimizer(trainable_stages, replace(trainer_config, learning_rate=0))
        image_count = plan.batch_size
        if self.device.is_cpu and plan.size > hyperparameters.MAX_SMALL_SIZE:
            image_count = min(image_count, MAX_CPU_TIMING_BATCH_SIZE)
        images = (
            backbone.make_example_input().repeat(image_count, 1, 1, 1).contiguous(memory_format=torch.channels_last)
        )

        def read_clock() -> float:
            if not self.device.is_cpu:
                torch.accelerator.synchronize(self.device.torch_device)
            return time.perf_counter()

        for _ in range(2):  # The first step only warms up.
            timestamps = [read_clock()]
            with torch.no_grad(), self.device.autocast():
                feature_maps = frozen_stages(images)
            timestamps.append(read_clock())
            with self.device.autocast():
                loss = trainable_stages.train()(feature_maps).float().square().mean()
            loss.backward()
            timestamps.append(read_clock())
            optimizer.step()
            timestamps.append(read_clock())
        return (np.diff(timestamps) / [image_count, image_count, plan.batch_size]).tolist()
