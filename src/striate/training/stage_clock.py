"""The timing decisions of a training stage: its progress toward a deadline, and when to validate and checkpoint."""

import statistics
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager

# After a validation (under a deadline) or a checkpoint, the next one waits this many times its duration.
VALIDATION_SPACING = 15
CHECKPOINT_SPACING = 40
FIRST_CHECKPOINT_SECONDS = 0.25
MIN_CHECKPOINT_INTERVAL_SECONDS = 1
STEP_WINDOW_SIZE = 15
# Until a validation has been timed, a validation sample is assumed to cost this fraction of a training sample.
# That estimate reserves at most the second fraction of the stage.
VALIDATION_SAMPLE_COST = 0.5
MAX_ESTIMATED_VALIDATION_FRACTION = 0.5


class StageClock:
    """Measures steps, validations and checkpoints, and plans the rest of the stage from their current cost.

    Args:
        start_time: When the stage began or resumed, on `time.monotonic`.
        seconds: The time available from `start_time`, or None for no deadline.
        val_sample_count: See `TrainingModule`.
        get_reserved_seconds: See `TrainerConfig`.
    """

    def __init__(
        self,
        start_time: float,
        seconds: float | None,
        val_sample_count: int = 0,
        get_reserved_seconds: Callable[[float], float] | None = None,
    ) -> None:
        self._start_time = start_time
        self._seconds = seconds
        self._val_sample_count = val_sample_count
        self._get_reserved_seconds = get_reserved_seconds
        self._progress_time = start_time
        self._next_validation_time = start_time
        self._next_checkpoint_time = start_time + FIRST_CHECKPOINT_SECONDS
        self._recent_step_seconds: deque[float] = deque(maxlen=STEP_WINDOW_SIZE)
        self._step_seconds = 0.0
        self._batch_size = 1
        self._validation_seconds: float | None = None
        self._step_seconds_at_validation = 0.0
        self._checkpoint_seconds = 0.0

    def record_step(self, seconds: float, batch_size: int) -> None:
        """Update the estimated duration of a step. A median ignores the one-time costs of the first."""
        self._recent_step_seconds.append(seconds)
        self._batch_size = batch_size
        if len(self._recent_step_seconds) > 1:
            self._step_seconds = statistics.median_low(self._recent_step_seconds)

    @contextmanager
    def time_validation(self) -> Iterator[None]:
        """Measure the enclosed validation, and schedule the next."""
        start_time = time.monotonic()
        yield
        end_time = time.monotonic()
        self._validation_seconds = end_time - start_time
        self._step_seconds_at_validation = self._step_seconds
        self._next_validation_time = end_time + VALIDATION_SPACING * self._validation_seconds

    @contextmanager
    def time_checkpoint(self) -> Iterator[None]:
        """Measure the enclosed checkpoint, and schedule the next."""
        start_time = time.monotonic()
        yield
        end_time = time.monotonic()
        self._checkpoint_seconds = end_time - start_time
        interval_seconds = max(MIN_CHECKPOINT_INTERVAL_SECONDS, CHECKPOINT_SPACING * self._checkpoint_seconds)
        self._next_checkpoint_time = end_time + interval_seconds

    def is_checkpoint_due(self) -> bool:
        """Return whether the interval since the last checkpoint has elapsed."""
        return time.monotonic() > self._next_checkpoint_time

    def is_validation_due(self) -> bool:
        """Return whether to validate after an epoch that is not the last. Without a deadline, it is always True."""
        if self._seconds is None:
            return True
        now = time.monotonic()
        end_time = now + self._estimate_validation_seconds(self._seconds)
        return now >= self._next_validation_time and end_time < self._get_stop_time(self._seconds)

    def advance_progress(self, time_progress: float) -> float:
        """Return the fraction of the stage's duration that has elapsed, given the result of the previous call.

        The remaining fraction is spread over the remaining time, so the result never decreases when the plan changes.
        It is 1 once another step would not fit, and stays unchanged without a deadline.
        """
        if self._seconds is None:
            return time_progress
        now = time.monotonic()
        stop_time = self._get_stop_time(self._seconds)
        if now + self._step_seconds >= stop_time:
            return 1.0
        elapsed_fraction = (now - self._progress_time) / (stop_time - self._progress_time)
        self._progress_time = now
        return time_progress + (1 - time_progress) * elapsed_fraction

    def _get_stop_time(self, stage_seconds: float) -> float:
        """Return when the last step must end."""
        reserved_seconds = self._estimate_validation_seconds(stage_seconds) + self._checkpoint_seconds
        if self._get_reserved_seconds is not None and self._step_seconds:
            reserved_seconds += self._get_reserved_seconds(self._step_seconds / self._batch_size)
        return self._start_time + stage_seconds - reserved_seconds

    def _estimate_validation_seconds(self, stage_seconds: float) -> float:
        if self._validation_seconds is None:
            seconds = VALIDATION_SAMPLE_COST * self._val_sample_count * self._step_seconds / self._batch_size
            return min(seconds, MAX_ESTIMATED_VALIDATION_FRACTION * stage_seconds)
        if not self._step_seconds_at_validation:
            return self._validation_seconds
        # If the machine has slowed down since the last validation, the next one will be slower too.
        return self._validation_seconds * max(1, self._step_seconds / self._step_seconds_at_validation)
