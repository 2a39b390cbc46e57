"""The training loop that every task shares.

Invariant: every random draw in a step is a function of the seed, the epoch, the step and the rank. A resumed run
therefore repeats an uninterrupted one, and several processes that each take part of every batch repeat a single one.
"""

import math
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.optim import Optimizer

from striate.artifacts.manifest import EpochRecord
from striate.distributed import broadcast_from_rank_zero
from striate.environment import get_rank, get_world_size
from striate.errors import DivergenceError, format_parameter
from striate.logging import log_info, track_progress
from striate.models.device import Device
from striate.models.random_state import seed_torch
from striate.training.checkpoint import StateDict, TrainerState, clone_weights, load_checkpoint, save_checkpoint
from striate.training.data_parallel import Replica, open_replica
from striate.training.epoch_log import format_epoch
from striate.training.interrupt import defer_interrupt
from striate.training.module import TrainingModule, ValidationResult
from striate.training.optim import create_optimizer, set_learning_rate
from striate.training.stage_clock import StageClock
from striate.training.step_runner import StepRunner, choose_prefetch_thread_count
from striate.training.trainer_config import TrainerConfig

# Earlier weights are preferred to later ones only if the later validation loss is greater by more than this factor.
VAL_LOSS_TOLERANCE = 1.1
# Steps between reads of the loss, by device type. On a GPU, a read waits for all queued kernels.
LOSS_CHECK_INTERVALS = {"cpu": 1, "cuda": 50, "mps": 50}


def fit[Batch](
    module: TrainingModule[Batch],
    config: TrainerConfig,
    device: Device,
    checkpoint_path: Path | None = None,
    on_epoch_end: Callable[[EpochRecord], object] | None = None,
) -> TrainerState:
    """Train `module.network` in place, and leave it in evaluation mode with the weights that validation selected.

    Args:
        module: The network, its samples and its loss.
        config: The optimizer and the schedule.
        device: The device that the network is on.
        checkpoint_path: Resumed from if it exists, and never deleted. It is written at intervals, at the end, on
            Ctrl-C, and on any error between two steps. Resuming a finished stage only loads its result.
        on_epoch_end: Called on rank 0 with each epoch's record.

    Returns:
        The final state, whose `history` has one record per epoch.

    Raises:
        DivergenceError: The loss is not finite in float32, or the validation loss or the weights are not finite.
        TrainingError: The device is out of memory, even for micro-batches.
        ModelFormatError: The checkpoint is damaged.
    """
    if not config.max_epochs and config.max_seconds is None:
        raise ValueError("TrainerConfig needs max_epochs or max_seconds, or training would not end.")
    start_time = time.monotonic()
    network = module.network
    with device.activate():
        optimizer = create_optimizer(network, config)
        checkpoint = load_checkpoint(checkpoint_path, network, optimizer) if checkpoint_path else None
        state, best_weights = checkpoint or (TrainerState(), None)
        if checkpoint:
            module.load_state(state.module_state)
            log_info(f"Resuming from {state.progress:.0%} of the {config.stage or 'training'} stage.")
        if not state.is_finished:
            seconds = None if config.max_seconds is None else config.max_seconds * (1 - state.time_progress)
            clock = StageClock(start_time, seconds, module.val_sample_count, config.get_reserved_seconds)
            with open_replica(module, device) as replica, device.accelerate_convolutions(network):
                trainer = _Trainer(
                    module, config, device, replica, optimizer, clock, state, best_weights, checkpoint_path
                )
                trainer.run(on_epoch_end)
    network.zero_grad()
    network.eval()
    return state


class _Trainer[Batch]:
    """One stage in progress. Every rank takes the same branches, because rank 0's clock makes all timing decisions."""

    def __init__(
        self,
        module: TrainingModule[Batch],
        config: TrainerConfig,
        device: Device,
        replica: Replica[Batch],
        optimizer: Optimizer,
        clock: StageClock,
        state: TrainerState,
        best_weights: StateDict | None,
        checkpoint_path: Path | None,
    ) -> None:
        self._module = module
        self._config = config
        self._replica = replica
        self._optimizer = optimizer
        self._clock = clock
        self._state = state
        self._best_weights = best_weights or clone_weights(module.network)
        self._checkpoint_path = checkpoint_path
        self._rank = get_rank()
        step_device = replace(device, autocast_dtype=None) if state.is_float32_fallback else device
        self._runner = StepRunner(replica, optimizer, step_device)
        self._loss_check_interval = LOSS_CHECK_INTERVALS[device.type]
        # Batches have nearly equal sizes, so that none is a single sample, which batch normalization would reject.
        self._steps_per_epoch = max(1, round(module.sample_count / config.batch_size))
        # False while the weights and `state` may describe different steps.
        self._is_consistent = True

    def run(self, on_epoch_end: Callable[[EpochRecord], object] | None) -> None:
        state = self._state
        title = f"Training ({self._config.stage})" if self._config.stage else "Training"
        with track_progress(title, 1) as update_progress, defer_interrupt() as interrupt_event:
            try:
                while not state.is_finished:
                    # A loop, because a fallback to float32 restarts the epoch.
                    while state.step == 0 or (state.step < self._steps_per_epoch and state.progress < 1):
                        self._run_steps(update_progress, interrupt_event)
                    self._report_epoch(self._finish_epoch(), on_epoch_end)
            except BaseException as error:
                if not isinstance(error, DivergenceError):
                    self._save_after_error()
                raise
        if interrupt_event.is_set():
            raise KeyboardInterrupt

    def _run_steps(self, update_progress: Callable[[float], None], interrupt_event: threading.Event) -> None:
        """Run the rest of the epoch, or until the schedule ends or a fallback to float32 resets `state.step`."""
        state = self._state
        setup_start_time = time.monotonic()
        order = self._module.draw_epoch_order(np.random.default_rng([self._config.seed, state.epoch]))
        batches = np.array_split(order, self._steps_per_epoch)[state.step :]
        make_batch = self._module.prepare_epoch(state.epoch)
        self._module.network.train()
        thread_count = choose_prefetch_thread_count(self._runner.device, self._module.max_prefetch_threads)
        step_start_time = time.monotonic()
        state.training_seconds += step_start_time - setup_start_time
        with closing(self._runner.prepare_steps(make_batch, batches, thread_count)) as steps:
            for inputs in steps:
                self._is_consistent = False
                set_learning_rate(self._optimizer, state.progress)
                self._runner.run_step(inputs, hash((self._config.seed, state.epoch, state.step, self._rank)) % 2**63)
                state.step += 1
                state.trained_sample_count += inputs.global_batch_size
                step_seconds = time.monotonic() - step_start_time
                state.training_seconds += step_seconds
                self._clock.record_step(step_seconds, len(inputs.indices))

                is_checkpoint_due, is_interrupted = self._synchronize_clock(interrupt_event.is_set())
                is_last_step = state.step == self._steps_per_epoch or state.progress >= 1
                if is_last_step or is_checkpoint_due or is_interrupted or state.step % self._loss_check_interval == 0:
                    self._check_losses()
                self._is_consistent = True

                update_progress(state.progress)
                if is_interrupted:
                    raise KeyboardInterrupt
                if is_checkpoint_due and state.progress < 1:
                    self._save_on_rank_zero()
                if state.step == 0 or is_last_step:
                    return
                step_start_time = time.monotonic()

    def _synchronize_clock(self, is_interrupted: bool = False) -> tuple[bool, bool]:
        """Update the progress, and return whether a checkpoint is due and whether any rank was interrupted."""
        state = self._state
        time_progress = 0.0
        is_checkpoint_due = False
        if self._rank == 0:
            time_progress = self._clock.advance_progress(state.time_progress)
            is_checkpoint_due = self._checkpoint_path is not None and self._clock.is_checkpoint_due()
        values = self._replica.reduce_max([time_progress, is_checkpoint_due, is_interrupted])
        state.time_progress = values[0]
        self._update_progress()
        return bool(values[1]), bool(values[2])

    def _update_progress(self) -> None:
        max_epochs = self._config.max_epochs
        epoch_progress = self._get_epochs_completed() / max_epochs if max_epochs else 0.0
        self._state.progress = min(1.0, max(epoch_progress, self._state.time_progress))

    def _get_epochs_completed(self) -> float:
        return self._state.epoch + self._state.step / self._steps_per_epoch

    def _check_losses(self) -> None:
        """Read the pending losses. After an overflow in mixed precision, restart the epoch in float32."""
        state = self._state
        wait_start_time = time.monotonic()
        losses = self._replica.reduce_mean(self._runner.pop_losses())
        state.training_seconds += time.monotonic() - wait_start_time
        if self._add_losses(losses):
            return
        if self._runner.device.autocast_dtype is None:
            raise self._create_divergence_error()
        log_info("The loss overflowed in mixed precision. Continuing in float32 from the best weights so far.")
        self._module.network.load_state_dict(self._best_weights)
        self._runner.fall_back_to_float32()
        state.is_float32_fallback = True
        state.step = 0
        state.loss_sum = 0.0
        self._update_progress()

    def _add_losses(self, losses: Sequence[float]) -> bool:
        """Add to the epoch's sum, in step order so that rounding is reproducible. Return whether it is finite."""
        for loss in losses:
            self._state.loss_sum += loss
        return math.isfinite(self._state.loss_sum)

    def _finish_epoch(self) -> EpochRecord:
        """Validate if that is due, record the epoch, and finish the stage if its schedule has ended."""
        state = self._state
        epochs_completed = self._get_epochs_completed()
        result = ValidationResult()
        if state.progress >= 1 or broadcast_from_rank_zero(self._rank == 0 and self._clock.is_validation_due()):
            with self._clock.time_validation():
                result = self._validate(epochs_completed)
            # If validation took the remaining time, one more step would need another validation.
            self._synchronize_clock()
        record = EpochRecord(
            epoch=round(epochs_completed * self._module.epoch_scale, 3),
            loss=state.loss_sum / state.step,
            val_loss=result.loss,
            val_score=result.score,
            val_metric=result.metric_name,
            stage=self._config.stage,
        )
        state.history.append(record)
        state.loss_sum = 0.0
        if state.step >= self._steps_per_epoch:
            state.epoch += 1
            state.step = 0
        if state.progress >= 1:
            state.is_finished = True
            self._module.network.load_state_dict(self._best_weights)
            self._save_on_rank_zero()
        return record

    def _validate(self, epochs_completed: float) -> ValidationResult:
        """Return rank 0's validation result, and keep the current weights if it selects them."""
        module = self._module
        device = self._runner.device
        self._replica.broadcast_buffers()
        module.network.eval()
        with seed_torch(self._config.seed, device), torch.no_grad(), device.autocast():
            result = module.validate(epochs_completed)
        if get_world_size() > 1:
            module.load_state(broadcast_from_rank_zero(module.get_state()))
        local_values = [None if value is None else float(value) for value in (result.loss, result.score)]
        loss, score = broadcast_from_rank_zero(local_values)
        if not math.isfinite(loss or 0.0) or not _has_finite_weights(module.network):
            raise self._create_divergence_error()
        earlier_losses = (record.val_loss for record in self._state.history if record.val_loss is not None)
        if loss is None or loss <= VAL_LOSS_TOLERANCE * min(earlier_losses, default=math.inf):
            self._best_weights = clone_weights(module.network)
        return ValidationResult(loss, score, result.metric_name)

    def _report_epoch(self, record: EpochRecord, on_epoch_end: Callable[[EpochRecord], object] | None) -> None:
        if self._rank != 0:
            return
        if self._config.log_epochs:
            max_epochs = self._config.max_epochs
            log_info(format_epoch(record, max_epochs * self._module.epoch_scale if max_epochs else None))
        if on_epoch_end is not None:
            on_epoch_end(record)

    def _save_on_rank_zero(self) -> None:
        if self._rank == 0:
            with self._clock.time_checkpoint():
                self._save()

    def _save_after_error(self) -> None:
        """Save the last whole step on the rank that failed, without waiting for ranks that may not know of it."""
        if self._is_consistent:
            # A full disk or a failed device must not replace the original error.
            with suppress(OSError, RuntimeError):
                if self._add_losses(self._runner.pop_losses()):
                    self._save()

    def _save(self) -> None:
        if self._checkpoint_path is not None:
            self._state.module_state = self._module.get_state()
            network = self._module.network
            save_checkpoint(self._checkpoint_path, self._state, network, self._optimizer, self._best_weights)

    def _create_divergence_error(self) -> DivergenceError:
        return DivergenceError(
            "The loss is no longer finite, so no model was saved. "
            f"Set {format_parameter('lr')} below {self._config.learning_rate:g}."
        )


def _has_finite_weights(network: nn.Module) -> bool:
    tensors = [tensor for tensor in network.state_dict().values() if tensor.is_floating_point()]
    return math.isfinite(nn.utils.get_total_norm(tensors, norm_type=1))
