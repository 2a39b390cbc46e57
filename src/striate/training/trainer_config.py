"""The settings of one training stage."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import nn


@dataclass(frozen=True, kw_only=True)
class TrainerConfig:
    """A linear warmup and a cosine decay that ends at `max_epochs` or `max_seconds`, whichever comes first.

    Attributes:
        batch_size: The approximate number of samples per step, summed over all ranks.
        learning_rate: The peak learning rate.
        max_epochs: The number of epochs, or None to train until the deadline.
        max_seconds: The duration of the whole schedule, including its last validation and checkpoint, or None for no
            deadline. A resumed stage takes the fraction of it that its checkpoint had not completed.
        get_reserved_seconds: Maps the current seconds per training sample to the part of `max_seconds` to leave unused
            for the work that follows the stage. It is called after every step on rank 0 only, so it must be cheap and
            must not be a collective operation.
        optimizer: `adamw`, or `sgd` with Nesterov momentum.
        weight_decay: Applied to weight matrices and kernels, not to biases or normalization parameters.
        betas: AdamW's decay rates.
        head_lr_factor: Multiplies the learning rate of the output layer, which starts untrained.
        pretrained_module: A part of the network that trains at `PRETRAINED_LR_FACTOR` times the learning rate.
        seed: Determines the sample order and every random draw in a step.
        stage: The stage's name in the log and in each `EpochRecord`.
        log_epochs: Log a line after every epoch.
    """

    batch_size: int
    learning_rate: float
    max_epochs: int | None = None
    max_seconds: float | None = None
    get_reserved_seconds: Callable[[float], float] | None = None
    optimizer: str = "adamw"
    weight_decay: float = 0.05
    betas: tuple[float, float] = (0.9, 0.999)
    head_lr_factor: float = 1.0
    pretrained_module: nn.Module | None = None
    seed: int = 0
    stage: str | None = None
    log_epochs: bool = True
