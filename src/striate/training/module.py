"""The interface between a task and the trainer."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from torch import Tensor, nn

from striate.serialization import JsonObject


@dataclass(frozen=True)
class ValidationResult:
    """What a module measured on its validation samples.

    Attributes:
        loss: Selects the weights to keep. Without it, the last weights are kept.
        score: The value of the validation metric, for the log and the report.
        metric_name: The name of that metric, such as `accuracy`.
    """

    loss: float | None = None
    score: float | None = None
    metric_name: str | None = None


class TrainingModule[Batch](ABC):
    """A network with its training samples, loss and validation, as `fit` needs them.

    Attributes:
        network: Everything that is trained, already on the device. It is what a checkpoint stores.
        sample_count: Training samples per epoch.
        sampling_weights: Shape (sample_count,). An epoch draws samples in proportion to these; without them, once each.
        val_sample_count: Samples that `validate` runs the network on. Under a deadline, it predicts the cost of
            validation until one has been timed.
        max_prefetch_threads: Limits the threads that prepare batches. Use 0 or 1 where preparing a batch only
            launches kernels, since more threads would compete with the training thread for the interpreter.
        epoch_scale: Passes over the data set per epoch. Only the epoch numbers in records and logs depend on it.
    """

    network: nn.Module
    sample_count: int
    sampling_weights: np.ndarray | None = None
    val_sample_count: int = 0
    max_prefetch_threads: int | None = None
    epoch_scale: float = 1.0

    def draw_epoch_order(self, rng: np.random.Generator) -> np.ndarray:
        """Return the `sample_count` sample indices of one epoch, in random order."""
        order = rng.permutation(self.sample_count)
        if self.sampling_weights is None or np.ptp(self.sampling_weights) == 0:
            return order
        # Systematic sampling draws each sample within one of its expected number of times.
        boundaries = self.sampling_weights[order].cumsum()
        positions = (rng.random() + np.arange(self.sample_count)) * boundaries[-1] / self.sample_count
        return rng.permutation(order[np.searchsorted(boundaries[:-1], positions)])

    @abstractmethod
    def prepare_epoch(self, epoch: int) -> Callable[[np.ndarray], Batch]:
        """Return a function from sample indices, each in [0, sample_count), to a batch of that zero-based epoch.

        The function may run on several threads at once, and more than once for the same sample. Its result must
        depend on the epoch and the indices only, so it must not draw from torch's global generators.
        """

    @abstractmethod
    def compute_loss(self, batch: Batch) -> Tensor:
        """Return the mean loss over `batch`, as a scalar. It runs under autocast, with torch's generators seeded.

        Anything that reads a tensor's value on the host, such as `item` or boolean indexing, stalls a GPU.
        """

    def validate(self, epochs_completed: float) -> ValidationResult:
        """Measure the network, which is in evaluation mode, under autocast and without gradients.

        It is called after every epoch, or less often under a deadline, and always at the end. `epochs_completed` is
        fractional if the deadline ended an epoch early.
        """
        return ValidationResult()

    def get_state(self) -> JsonObject:
        """Return what this module must remember across a resume, other than the network's weights."""
        return {}

    def load_state(self, state: JsonObject) -> None:  # noqa: B027
        """Restore what `get_state` returned. In a distributed run, each rank gets rank 0's after every validation."""
