"""The default batch sizes, epochs, trained stages and learning rates of gradient training."""

import math

from torch import nn

from striate.errors import InvalidParameterError, format_argument
from striate.models.device import Device
from striate.models.weights_source import WeightsSource
from striate.training.config import ALL_STAGES, TrainConfig
from striate.training.trainer_config import TrainerConfig

MAX_SMALL_SIZE = 64
MAX_MEDIUM_SIZE = 160
MIN_BATCH_SIZE = 8
MIN_STEPS_PER_EPOCH = 12
GPU_BATCH_FACTOR = 4
# Inference keeps no activations, so it takes a multiple of the training batch.
CPU_INFERENCE_BATCH_FACTOR = 2
GPU_INFERENCE_BATCH_FACTOR = 4
MIN_IMAGES_FOR_ALL_STAGES = 20_000
MIN_IMAGES_FOR_TWO_STAGES = 500
MAX_TINY_PARAMETER_COUNT = 3e5
MAX_SMALL_PARAMETER_COUNT = 3e6
PRETRAINED_HEAD_LR_FACTOR = 5
WEIGHT_DECAYS = {"adamw": 0.05, "sgd": 5e-4}


def select_batch_size(image_count: int, size: int, is_pretrained: bool, device: Device) -> int:
    """Return the training batch size. Activations, and so memory, grow with the square of the input `size`."""
    if size > MAX_MEDIUM_SIZE:
        max_batch_size = 16
    elif size > MAX_SMALL_SIZE or is_pretrained:
        max_batch_size = 32
    else:
        max_batch_size = 128
    if not device.is_cpu:
        max_batch_size *= GPU_BATCH_FACTOR
    batch_size = 2 ** int(math.log2(max(image_count / MIN_STEPS_PER_EPOCH, 1)))
    return max(MIN_BATCH_SIZE, min(max_batch_size, batch_size))


def select_inference_batch_size(batch_size: int, device: Device) -> int:
    """Return the batch size for forward passes without gradients, given that of training."""
    return batch_size * (CPU_INFERENCE_BATCH_FACTOR if device.is_cpu else GPU_INFERENCE_BATCH_FACTOR)


def select_epoch_count(image_count: int, size: int, is_pretrained: bool) -> int:
    """Return the number of epochs that shows a roughly constant number of samples, within limits."""
    if is_pretrained:
        return max(4, min(12, 12_000 // image_count))
    sample_count = 400_000 if size <= MAX_SMALL_SIZE else 40_000
    return max(8, min(60, sample_count // image_count))


def list_stage_counts(config: TrainConfig, image_count: int, source: WeightsSource | None) -> list[int]:
    """Return the numbers of last stages that could be trained, the preferred one first.

    Raises:
        InvalidParameterError: `config` would keep random weights frozen.
    """
    stage_count = config.unfrozen_stage_count
    is_pretrained = source is not None and source.is_pretrained
    if stage_count is not None:
        is_user_module = source is not None and source.module is not None
        if stage_count != ALL_STAGES and not (is_pretrained or is_user_module):
            raise InvalidParameterError(
                f"{format_argument('unfreeze', config.unfreeze)} requires pretrained weights to keep frozen. "
                "Leave it out."
            )
        return [stage_count]
    if not is_pretrained:
        return [ALL_STAGES]
    if image_count >= MIN_IMAGES_FOR_ALL_STAGES:
        return [ALL_STAGES, 2, 1]
    return [2, 1] if image_count >= MIN_IMAGES_FOR_TWO_STAGES else [1]


def make_trainer_config(config: TrainConfig, network: nn.Module, batch_size: int, is_pretrained: bool) -> TrainerConfig:
    """Return the optimizer's settings, without a schedule length."""
    optimizer = config.optimizer or "adamw"
    return TrainerConfig(
        batch_size=batch_size,
        learning_rate=config.lr or _select_learning_rate(network, optimizer, is_pretrained),
        optimizer=optimizer,
        weight_decay=WEIGHT_DECAYS[optimizer],
        head_lr_factor=PRETRAINED_HEAD_LR_FACTOR if is_pretrained else 1,
    )


def count_parameters(network: nn.Module) -> int:
    """Return the number of values in the network's parameters."""
    return sum(parameter.numel() for parameter in network.parameters())


def _select_learning_rate(network: nn.Module, optimizer: str, is_pretrained: bool) -> float:
    has_batch_norm = any(isinstance(layer, nn.BatchNorm2d) for layer in network.modules())
    if optimizer == "sgd":
        learning_rate = 0.01 if is_pretrained else 0.1
        return learning_rate if has_batch_norm else 0.2 * learning_rate
    parameter_count = count_parameters(network)
    if is_pretrained or parameter_count >= MAX_SMALL_PARAMETER_COUNT:
        # Without normalization, a large network's ReLUs die at the rate that suits a small one.
        return 1e-3 if has_batch_norm else 2e-4
    if has_batch_norm:
        return 1e-2
    return 3e-3 if parameter_count < MAX_TINY_PARAMETER_COUNT else 1e-3
