"""Optimizers, their parameter groups and the learning-rate schedule."""

import math

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from striate.training.trainer_config import TrainerConfig

WARMUP_FRACTION = 0.08
INITIAL_LR_FACTOR = 0.05
PRETRAINED_LR_FACTOR = 0.1
SGD_MOMENTUM = 0.9


def compute_lr_factor(progress: float) -> float:
    """Return the fraction of the peak learning rate at `progress`, from 0 to 1: linear warmup, then cosine decay."""
    if progress < WARMUP_FRACTION:
        return INITIAL_LR_FACTOR + (1 - INITIAL_LR_FACTOR) * progress / WARMUP_FRACTION
    decay_progress = min(1, (progress - WARMUP_FRACTION) / (1 - WARMUP_FRACTION))
    return (1 + math.cos(math.pi * decay_progress)) / 2


def set_learning_rate(optimizer: Optimizer, progress: float) -> None:
    """Set the learning rate of each group of an optimizer from `create_optimizer` to its value at `progress`."""
    lr_factor = compute_lr_factor(progress)
    for group in optimizer.param_groups:
        group["lr"] = group["peak_lr"] * lr_factor


def find_output_layer(network: nn.Module) -> nn.Linear | nn.Conv2d | None:
    """Return the last registered linear or convolutional layer, or None if there is none."""
    layers = [layer for layer in network.modules() if isinstance(layer, nn.Linear | nn.Conv2d)]
    return layers[-1] if layers else None


def create_optimizer(network: nn.Module, config: TrainerConfig) -> Optimizer:
    """Create the optimizer that `config` describes, for the parameters of `network` that require gradients."""
    lr_factors: dict[Tensor, float] = {}
    output_layer = find_output_layer(network)
    if output_layer is not None:
        lr_factors |= dict.fromkeys(output_layer.parameters(), config.head_lr_factor)
    if config.pretrained_module is not None:
        lr_factors |= dict.fromkeys(config.pretrained_module.parameters(), PRETRAINED_LR_FACTOR)

    trainable_parameters = [parameter for parameter in network.parameters() if parameter.requires_grad]
    parameters_by_setting: dict[tuple[float, float], list[Tensor]] = {}
    for parameter in trainable_parameters:
        peak_lr = config.learning_rate * lr_factors.get(parameter, 1)
        weight_decay = config.weight_decay if parameter.ndim > 1 else 0.0
        parameters_by_setting.setdefault((peak_lr, weight_decay), []).append(parameter)
    groups = [
        {"params": parameters, "peak_lr": peak_lr, "weight_decay": weight_decay}
        for (peak_lr, weight_decay), parameters in parameters_by_setting.items()
    ]

    if config.optimizer != "sgd":
        return torch.optim.AdamW(groups, config.learning_rate, config.betas, fused=True)
    # Only the fused implementation can skip a non-finite step without synchronizing with the host.
    is_fused = all(parameter.is_cuda for parameter in trainable_parameters)
    optimizer = torch.optim.SGD(
        groups, config.learning_rate, momentum=SGD_MOMENTUM, nesterov=True, foreach=not is_fused, fused=is_fused
    )
    reset_optimizer(optimizer)
    return optimizer


def get_parameters(optimizer: Optimizer) -> list[Tensor]:
    """Return the parameters of all groups, in order."""
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]


def reset_optimizer(optimizer: Optimizer) -> None:
    """Discard the momentum and the running averages."""
    optimizer.state.clear()
    if isinstance(optimizer, torch.optim.SGD):
        # Fused SGD would leave these uninitialized if it skipped its first step.
        for parameter in get_parameters(optimizer):
            optimizer.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
