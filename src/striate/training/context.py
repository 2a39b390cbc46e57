"""What the pipeline gives a task's training recipe."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from striate.artifacts.manifest import EpochRecord
from striate.data.dataset import Dataset
from striate.distributed import broadcast_from_rank_zero
from striate.errors import InvalidParameterError, format_argument
from striate.training.config import TrainConfig
from striate.training.resume_state import ResumeState
from striate.training.run_directory import RunDirectory
from striate.training.time_budget import TimeBudget

# Estimates are rough, so a budget is refused only if the least work would pass it by this much.
BUDGET_TOLERANCE = 1.15
BUDGET_TOLERANCE_SECONDS = 1.0
SUGGESTED_BUDGET_MARGIN = 1.3


@dataclass(frozen=True)
class TrainingContext:
    """One run's data set, options, deadline and files."""

    dataset: Dataset
    config: TrainConfig
    budget: TimeBudget
    run_directory: RunDirectory
    resume_state: ResumeState
    on_epoch_end: Callable[[EpochRecord], object] | None = None

    def require_time(self, minimum_seconds: float) -> None:
        """Refuse the time budget if the least remaining work, estimated at `minimum_seconds`, does not fit in it.

        A run with a checkpoint is never refused, since that would strand its work. This is a collective operation.

        Raises:
            InvalidParameterError: With a budget that would be enough.
        """
        total_seconds = self.budget.get_elapsed_seconds() + minimum_seconds
        allowed_seconds = BUDGET_TOLERANCE * self.budget.seconds + BUDGET_TOLERANCE_SECONDS
        if broadcast_from_rank_zero(total_seconds <= allowed_seconds or self.run_directory.has_checkpoint):
            return
        suggestion = f"{math.ceil(SUGGESTED_BUDGET_MARGIN * total_seconds)}s"
        raise InvalidParameterError(
            f"{format_argument('time', self.config.time)} cannot be met: the fastest model for {self.dataset.name} "
            f"takes about {total_seconds:.0f} s on this machine. Use {format_argument('time', suggestion)} or more."
        )
