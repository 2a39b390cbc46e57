"""A classifier that trains for a fixed number of steps on images in memory.

One epoch of the trainer is the interval between two evaluations, not a pass over the data. No validation loss is
reported, so the last weights are kept, and neither validation nor test images affect them.
"""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from striate.errors import DivergenceError, TrainingError
from striate.lab.tensor_data import TensorSplit, TensorSplits
from striate.logging import format_count, log_info
from striate.models.builder import build_network
from striate.models.device import select_device
from striate.models.random_state import seed_torch
from striate.models.summary import count_multiply_adds
from striate.training.module import TrainingModule, ValidationResult
from striate.training.trainer import fit
from striate.training.trainer_config import TrainerConfig
from striate.transforms.augmentation import augment_batch, sample_draws

# The training images that give the input statistics and the training curves.
TRAIN_SUBSET_SIZE = 1000
PIXELS_PER_INFERENCE_BATCH = 2**17

Batch = tuple[Tensor, Tensor]


@dataclass(frozen=True, kw_only=True)
class Hyperparameters:
    """How one network is trained.

    Attributes:
        step_count: Optimizer steps. It is rounded down to a multiple of `evaluation_count`, but not to zero.
        learning_rate: The peak of the trainer's warmup and cosine decay.
        augmentations: Names from `AUGMENTATION_NAMES`.
        evaluation_count: The number of evenly spaced points on the learning curves.
        seed: Determines the initial weights, the sample order, the augmentation and the dropout.
    """

    step_count: int
    batch_size: int = 64
    learning_rate: float = 3e-3
    optimizer: str = "adamw"
    weight_decay: float = 0.05
    label_smoothing: float = 0.0
    augmentations: tuple[str, ...] = ()
    evaluation_count: int = 1
    seed: int = 0


@dataclass(frozen=True)
class LearningCurves:
    """Parallel lists with one entry per evaluation. The training values are measured without augmentation."""

    steps: list[int] = field(default_factory=list)
    train_losses: list[float] = field(default_factory=list)
    train_errors: list[float] = field(default_factory=list)
    val_errors: list[float] = field(default_factory=list)


class InMemoryClassifier(TrainingModule[Batch]):
    """A network with its data and its learning curves. It has random weights until `fit` is called.

    Args:
        architecture: A name for `build_network`, or a function that builds the network.
        splits: The data, which also sets the input shape and the number of outputs.
        hyperparameters: The optimizer, the schedule and the seed.

    Attributes:
        curves: They end at the last evaluation before any divergence.
        training_seconds: The duration of `fit`, including its evaluations.
        has_diverged: Whether `fit` stopped at a loss that was not finite.
    """

    def __init__(
        self, architecture: str | Callable[[], nn.Module], splits: TensorSplits, hyperparameters: Hyperparameters
    ) -> None:
        self.splits = splits
        self.hyperparameters = hyperparameters
        self.curves = LearningCurves()
        self.training_seconds = 0.0
        self.has_diverged = False
        self.device = select_device()
        with seed_torch(hyperparameters.seed):
            if isinstance(architecture, str):
                network = build_network(architecture, len(splits.classes), splits.input_size, splits.channel_count)
            else:
                network = architecture()
        self.network = self.device.move_module(network)

        self._steps_per_epoch = max(1, hyperparameters.step_count // hyperparameters.evaluation_count)
        self.sample_count = self._steps_per_epoch * hyperparameters.batch_size
        # Consecutive epochs take consecutive slices of shuffled passes over the training split.
        pass_count = math.ceil(self.sample_count * hyperparameters.evaluation_count / len(splits.train))
        rng = np.random.default_rng(hyperparameters.seed)
        self._image_order = np.concatenate([rng.permutation(len(splits.train)) for _ in range(pass_count)])

        self.train_subset = splits.train.take_first(TRAIN_SUBSET_SIZE)
        pixels = self.train_subset.images.float()
        self._pixel_mean = pixels.mean().item()
        self._pixel_std = max(pixels.std().item(), 1)

    def fit(self, run_name: str, *, allow_divergence: bool = False) -> None:
        """Train the network in place.

        Args:
            run_name: Identifies this network in the log and in an error message.
            allow_divergence: Set `has_diverged` instead of raising.

        Raises:
            TrainingError: The loss is no longer finite.
        """
        hyperparameters = self.hyperparameters
        log_info(f"{run_name}: {format_count(self._steps_per_epoch * hyperparameters.evaluation_count, 'step')}")
        config = TrainerConfig(
            batch_size=hyperparameters.batch_size,
            learning_rate=hyperparameters.learning_rate,
            max_epochs=hyperparameters.evaluation_count,
            optimizer=hyperparameters.optimizer,
            weight_decay=hyperparameters.weight_decay,
            seed=hyperparameters.seed,
            log_epochs=False,
        )
        start_time = time.monotonic()
        try:
            fit(self, config, self.device)
        except DivergenceError as error:
            if not allow_divergence:
                raise TrainingError(f"The loss of {run_name} is no longer finite on {self.splits.name}.") from error
            self.has_diverged = True
        self.training_seconds = time.monotonic() - start_time

    def prepare_epoch(self, epoch: int) -> Callable[[np.ndarray], Batch]:
        train_split = self.splits.train
        torch_device = self.device.torch_device
        draws = sample_draws(self.sample_count, self.hyperparameters.seed, epoch)

        def make_batch(sample_indices: np.ndarray) -> Batch:
            image_indices = self._image_order[epoch * self.sample_count + sample_indices]
            images = train_split.images[image_indices].to(torch_device).float()
            batch_draws = self.device.to_tensor(draws[sample_indices])
            images = augment_batch(images, batch_draws, self.hyperparameters.augmentations)
            return self.normalize_images(images), train_split.labels[image_indices].to(torch_device)

        return make_batch

    def compute_loss(self, batch: Batch) -> Tensor:
        images, labels = batch
        logits = self.network(images).float()
        return functional.cross_entropy(logits, labels, label_smoothing=self.hyperparameters.label_smoothing)

    def validate(self, epochs_completed: float) -> ValidationResult:
        logits = self.compute_logits(self.train_subset.images)
        self.curves.steps.append(round(epochs_completed * self._steps_per_epoch))
        self.curves.train_losses.append(functional.cross_entropy(logits, self.train_subset.labels).item())
        self.curves.train_errors.append(self.train_subset.compute_error_rate(logits))
        self.curves.val_errors.append(self.compute_error_rate(self.splits.val))
        return ValidationResult()

    def normalize_images(self, images: Tensor) -> Tensor:
        """Convert (N, channels, size, size) images from 0 to 255 to the network's input, on its device."""
        images = (images.to(self.device.torch_device).float() - self._pixel_mean) / self._pixel_std
        return images.contiguous(memory_format=torch.channels_last)

    def compute_logits(self, images: Tensor) -> Tensor:
        """Map (N, channels, size, size) images from 0 to 255 to float32 (N, classes) logits on the CPU."""
        batches = images.split(max(1, PIXELS_PER_INFERENCE_BATCH // self.splits.input_size**2))
        self.network.eval()
        with self.device.activate(), self.device.autocast(), torch.no_grad():
            return torch.cat([self.network(self.normalize_images(batch)).float().cpu() for batch in batches])

    def compute_error_rate(self, split: TensorSplit) -> float:
        """Return the fraction of `split` that the network misclassifies."""
        return split.compute_error_rate(self.compute_logits(split.images))

    def count_parameters(self) -> int:
        """Return the number of weights and biases."""
        return sum(parameter.numel() for parameter in self.network.parameters())

    def count_multiply_adds(self) -> int:
        """Return the cost of a forward pass for one image."""
        return count_multiply_adds(self.network, self.normalize_images(self.splits.train.images[:1]))


def train_classifier(
    run_name: str,
    architecture: str | Callable[[], nn.Module],
    splits: TensorSplits,
    hyperparameters: Hyperparameters,
    *,
    allow_divergence: bool = False,
) -> InMemoryClassifier:
    """Build an `InMemoryClassifier`, call its `fit`, and return it."""
    classifier = InMemoryClassifier(architecture, splits, hyperparameters)
    classifier.fit(run_name, allow_divergence=allow_divergence)
    return classifier
