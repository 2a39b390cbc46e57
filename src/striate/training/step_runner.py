"""Batch preparation and optimizer steps. Nothing on the per-step path waits for the device."""

from collections.abc import Callable, Generator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.optim import Optimizer

from striate.concurrency import get_cpu_count, map_in_threads
from striate.environment import get_rank, get_world_size
from striate.errors import TrainingError, format_parameter
from striate.logging import log_info
from striate.models.device import Device
from striate.models.random_state import seed_torch
from striate.training.data_parallel import Replica
from striate.training.optim import get_parameters, reset_optimizer

# With fewer cores, a prefetch thread only takes them from a CPU step: a third slower on two.
MIN_CORES_FOR_CPU_PREFETCH = 8
MAX_PREFETCH_THREADS = 8


@dataclass(frozen=True)
class StepInputs[Batch]:
    """This rank's part of one step.

    Attributes:
        indices: The sample indices of this rank.
        loss_weight: The factor on this rank's mean loss that makes the mean over ranks that of the whole batch.
        global_batch_size: The number of samples over all ranks.
        make_batch: The function from `TrainingModule.prepare_epoch`.
        batch: The result of `make_batch(indices)`, or None if it must be prepared in micro-batches.
    """

    indices: np.ndarray
    loss_weight: float
    global_batch_size: int
    make_batch: Callable[[np.ndarray], Batch]
    batch: Batch | None


def choose_prefetch_thread_count(device: Device, max_thread_count: int | None = None) -> int:
    """Return how many threads prepare batches ahead of the step. With 0, the training thread prepares them."""
    if device.is_cpu:
        thread_count = 1 if get_cpu_count() >= MIN_CORES_FOR_CPU_PREFETCH else 0
    else:
        thread_count = min(MAX_PREFETCH_THREADS, max(1, get_cpu_count() // 2))
    return thread_count if max_thread_count is None else min(thread_count, max_thread_count)


class StepRunner[Batch]:
    """Runs optimizer steps, and keeps their losses on the device until `pop_losses` reads them.

    Attributes:
        device: The device, with the precision that is in use.
    """

    def __init__(self, replica: Replica[Batch], optimizer: Optimizer, device: Device) -> None:
        self.device = device
        self._replica = replica
        self._optimizer = optimizer
        self._parameters = get_parameters(optimizer)
        self._scaler = self._create_scaler()
        self._can_skip_on_device = bool(optimizer.defaults.get("fused")) and device.type != "mps"
        self._rank = get_rank()
        self._world_size = get_world_size()
        self._micro_batch_count = 1
        self._is_communicating = False
        self._losses: list[Tensor] = []

    def prepare_steps(
        self, make_batch: Callable[[np.ndarray], Batch], batches: Sequence[np.ndarray], thread_count: int
    ) -> Generator[StepInputs[Batch]]:
        """Yield the inputs for each array of sample indices in `batches`, prepared ahead on `thread_count` threads."""
        prepare_step = partial(self._prepare_step, make_batch)
        if thread_count:
            yield from map_in_threads(prepare_step, batches, thread_count)
        else:
            yield from map(prepare_step, batches)

    def run_step(self, inputs: StepInputs[Batch], seed: int) -> None:
        """Compute the gradients and update the weights.

        If the device runs out of memory, this step and all later ones accumulate gradients over micro-batches.

        Raises:
            TrainingError: Splitting the batch cannot avoid running out of memory.
        """
        while (loss := self._try_backward(inputs, seed)) is None:
            self._micro_batch_count *= 2
            log_info(f"Out of memory on {self.device.type}. Using {self._micro_batch_count} micro-batches per step.")
        self._replica.finish_gradient_sync()
        if self._scaler is not None:
            self._scaler.step(self._optimizer)
            self._scaler.update()
        else:
            if self._can_skip_on_device:
                # A fused optimizer skips its update where this attribute is 1. A non-finite loss times 0 is NaN.
                self._optimizer.found_inf = loss.mul(0).nan_to_num_(nan=1.0)  # type: ignore[attr-defined]
            self._optimizer.step()
        self._losses.append(loss)

    def pop_losses(self) -> list[float]:
        """Wait for the device, and return this rank's weighted loss of each step since the previous call."""
        losses = torch.stack(self._losses).tolist() if self._losses else []
        self._losses.clear()
        return losses

    def fall_back_to_float32(self) -> None:
        """Turn off mixed precision, and discard the optimizer state that it produced."""
        self.device = replace(self.device, autocast_dtype=None)
        self._scaler = None
        reset_optimizer(self._optimizer)

    def _create_scaler(self) -> torch.amp.GradScaler | None:
        return torch.amp.GradScaler(self.device.type) if self.device.autocast_dtype == torch.float16 else None

    def _prepare_step(self, make_batch: Callable[[np.ndarray], Batch], indices: np.ndarray) -> StepInputs[Batch]:
        rank_indices = indices[self._rank :: self._world_size]
        loss_weight = self._world_size * len(rank_indices) / len(indices)
        if len(rank_indices) == 0:
            # A rank without samples still takes part in the gradient exchange, with a weight of 0.
            rank_indices = indices[:1]
        batch = None
        if self._micro_batch_count == 1:
            # The current CUDA device is per thread, and pinning memory would create a context on device 0.
            with torch.cuda.device(self.device.torch_device) if self.device.type == "cuda" else nullcontext():
                try:
                    batch = make_batch(rank_indices)
                except RuntimeError as error:
                    if not _is_out_of_memory(error):
                        raise
        return StepInputs(rank_indices, loss_weight, len(indices), make_batch, batch)

    def _try_backward(self, inputs: StepInputs[Batch], seed: int) -> Tensor | None:
        """Replace the gradients by those of `inputs`. Return the loss, or None if a finer split should be tried."""
        for parameter in self._parameters:
            parameter.grad = None
        try:
            with seed_torch(seed, self.device):
                if inputs.batch is not None and self._micro_batch_count == 1:
                    return self._run_backward(inputs.batch, inputs.loss_weight, syncs_gradients=True)
                return self._accumulate_micro_batches(inputs)
        except RuntimeError as error:
            if not _is_out_of_memory(error):
                raise
            # Gradients that were partly sent to other ranks cannot be recomputed by this rank alone.
            if self._is_communicating or self._micro_batch_count >= len(inputs.indices):
                raise TrainingError(
                    f"Out of memory on {self.device.type} with a batch of {inputs.global_batch_size}. "
                    f"Use a smaller {format_parameter('size')}, {format_parameter('batch')} or network."
                ) from error
            # The retry happens after this handler, whose traceback keeps the failed pass's activations allocated.
            return None

    def _accumulate_micro_batches(self, inputs: StepInputs[Batch]) -> Tensor:
        micro_batches = np.array_split(inputs.indices, min(self._micro_batch_count, len(inputs.indices)))
        losses = []
        for position, indices in enumerate(micro_batches, 1):
            is_last = position == len(micro_batches)
            loss_weight = inputs.loss_weight * len(indices) / len(inputs.indices)
            with nullcontext() if is_last else self._replica.defer_gradient_sync():
                losses.append(self._run_backward(inputs.make_batch(indices), loss_weight, syncs_gradients=is_last))
        return torch.stack(losses).sum()

    def _run_backward(self, batch: Batch, loss_weight: float, *, syncs_gradients: bool) -> Tensor:
        with self.device.autocast():
            loss = self._replica.compute_loss(batch).float()
        if loss_weight != 1:
            loss = loss * loss_weight
        self._is_communicating = syncs_gradients and self._replica.is_backward_collective
        scaled_loss = loss if self._scaler is None else self._scaler.scale(loss)
        scaled_loss.backward()
        self._is_communicating = False
        return loss.detach()


def _is_out_of_memory(error: RuntimeError) -> bool:
    # MPS raises a plain RuntimeError.
    return isinstance(error, torch.OutOfMemoryError) or "MPS backend out of memory" in str(error)
