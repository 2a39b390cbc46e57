"""How much work a dense model gets: a fixed amount by default, so that runs repeat, or what a time budget allows.

Costs are in *view units*: the time that the frozen backbone takes for one view.
"""

import math
from dataclasses import dataclass

import numpy as np

from striate.serialization import json_field
from striate.training.config import TrainConfig

# The head trains on each view this many times, which costs about one view unit.
EPOCHS_PER_VIEW = 4
# The pixels that pass through the backbone in a default run.
DEFAULT_PIXEL_BUDGET = 130_000_000
MIN_VIEW_COUNT = 8
MAX_VIEWS_PER_WINDOW = 24
MIN_CROPS_PER_LARGE_IMAGE = 4

# Under a time budget, the first feature maps may take this fraction of the head stage, up to this many seconds.
FILL_TIME_FRACTION = 0.25
MAX_FILL_SECONDS = 45

# `unfreeze="auto"` fine-tunes if the budget exceeds both this many seconds and this multiple of a default run.
MIN_FINE_TUNING_SECONDS = 120
MIN_FINE_TUNING_BUDGET_RATIO = 4
AUTO_UNFROZEN_STAGE_COUNT = 2
DEFAULT_FINE_TUNING_EPOCHS = 4
# The head stage's fraction of the budget if fine-tuning follows it.
HEAD_STAGE_TIME_FRACTION = 0.25

# Validation after each epoch may add this fraction to the cost of a stage.
VALIDATION_COST_FRACTION = 0.025
# The cost of the head's forward pass, its postprocessing and the metric, in view units.
HEAD_VALIDATION_COST = 0.15
# The cost of a fine-tuning step, and of a forward pass of the same network, per view and in view units.
FINE_TUNING_COST = 3.0
FINE_TUNING_VALIDATION_COST = 1.6
MIN_VALIDATION_VIEWS = 2
MAX_VALIDATION_VIEWS = 128


@dataclass(frozen=True, kw_only=True)
class Workload:
    """The size of a run's training data.

    Attributes:
        views_per_pass: The number of views that cover all images once.
        pixels_per_view: The window's area.
        max_cached_views: How many views' feature maps fit in the feature buffer.
        seconds_per_view: One view unit, with every core busy.
    """

    image_count: int
    views_per_pass: int
    pixels_per_view: int
    max_cached_views: int
    seconds_per_view: float

    @property
    def default_view_count(self) -> int:
        """The number of distinct views in a run without `epochs` or `time`."""
        min_count = min(self.views_per_pass, MIN_CROPS_PER_LARGE_IMAGE * self.image_count)
        max_count = MAX_VIEWS_PER_WINDOW * self.views_per_pass
        return int(np.clip(DEFAULT_PIXEL_BUDGET // self.pixels_per_view, min_count, max_count))


@dataclass(frozen=True, kw_only=True)
class TrainingPlan:
    """The head stage, and the fine-tuning stage if there is one.

    Attributes:
        cached_view_count: The number of views whose feature maps are held at once.
        view_lifetime: The number of epochs after which a new view replaces a cached one, or None to keep them all.
        head_epochs: The number of passes over the cache, or None to train until the deadline.
        validation_view_count: The number of validation views that are scored after each of those epochs.
        unfrozen_stage_count: How many of the backbone's last stages to fine-tune afterward.
        fine_tuning_epochs: The number of passes over the images, or None to train until the deadline.
        fine_tuning_seconds: The part of the time budget that the head stage must leave.
    """

    cached_view_count: int = json_field("views")
    view_lifetime: int | None = json_field("view_lifetime")
    head_epochs: int | None = json_field("head_epochs")
    validation_view_count: int = json_field("validation_views")
    unfrozen_stage_count: int = json_field("unfrozen_stages")
    fine_tuning_epochs: int | None = json_field("fine_tuning_epochs")
    fine_tuning_seconds: float = json_field("fine_tuning_seconds", default=0.0)


def plan_fixed_work(config: TrainConfig, workload: Workload) -> TrainingPlan:
    """Return the plan for a run without a time budget. It does not depend on the machine's speed."""
    if config.epochs:
        trained_view_count = config.epochs * workload.views_per_pass
        distinct_view_count = max(workload.views_per_pass, trained_view_count // EPOCHS_PER_VIEW)
    else:
        distinct_view_count = workload.default_view_count
        trained_view_count = EPOCHS_PER_VIEW * distinct_view_count
    capacity = max(MIN_VIEW_COUNT, workload.max_cached_views)
    head_epochs = math.ceil(trained_view_count / min(distinct_view_count, capacity))
    view_lifetime = None
    if distinct_view_count > capacity:
        view_lifetime = min(EPOCHS_PER_VIEW, max(1, trained_view_count // distinct_view_count))
    stage_cost = distinct_view_count + trained_view_count / EPOCHS_PER_VIEW
    return TrainingPlan(
        cached_view_count=max(1, round(trained_view_count / head_epochs)),
        view_lifetime=view_lifetime,
        head_epochs=head_epochs,
        validation_view_count=_count_head_validation_views(stage_cost, head_epochs),
        unfrozen_stage_count=config.unfrozen_stage_count or 0,
        fine_tuning_epochs=config.epochs or DEFAULT_FINE_TUNING_EPOCHS,
    )


def plan_timed_work(config: TrainConfig, workload: Workload, seconds: float) -> TrainingPlan:
    """Return the plan for `seconds` of training. `config.epochs`, if set, is an upper limit."""
    unfrozen_stage_count = config.unfrozen_stage_count
    if unfrozen_stage_count is None:
        default_seconds = 2 * workload.default_view_count * workload.seconds_per_view
        is_worthwhile = seconds > max(MIN_FINE_TUNING_SECONDS, MIN_FINE_TUNING_BUDGET_RATIO * default_seconds)
        unfrozen_stage_count = AUTO_UNFROZEN_STAGE_COUNT if is_worthwhile else 0
    head_seconds = seconds * HEAD_STAGE_TIME_FRACTION if unfrozen_stage_count else seconds

    affordable_count = min(FILL_TIME_FRACTION * head_seconds, MAX_FILL_SECONDS) / workload.seconds_per_view
    max_count = min(max(MIN_VIEW_COUNT, workload.max_cached_views), MAX_VIEWS_PER_WINDOW * workload.views_per_pass)
    view_count = int(np.clip(affordable_count, MIN_VIEW_COUNT, max_count))
    stage_cost = max(head_seconds / workload.seconds_per_view, 1)
    head_epochs = None
    if config.epochs:
        trained_view_count = config.epochs * workload.views_per_pass
        view_count = min(view_count, trained_view_count)
        head_epochs = math.ceil(trained_view_count / view_count)
        stage_cost = min(stage_cost, view_count + 2 * trained_view_count / EPOCHS_PER_VIEW)
    epoch_cost = 2 * view_count / EPOCHS_PER_VIEW
    return TrainingPlan(
        cached_view_count=view_count,
        view_lifetime=EPOCHS_PER_VIEW,
        head_epochs=head_epochs,
        validation_view_count=_count_head_validation_views(stage_cost, stage_cost / epoch_cost),
        unfrozen_stage_count=unfrozen_stage_count,
        fine_tuning_epochs=config.epochs,
        fine_tuning_seconds=seconds - head_seconds,
    )


def count_fine_tuning_validation_views(views_per_pass: int) -> int:
    """Return how many views to validate on after a fine-tuning epoch, when each needs the backbone again."""
    return _limit_validation_views(FINE_TUNING_COST * views_per_pass, FINE_TUNING_VALIDATION_COST)


def _count_head_validation_views(stage_cost: float, epoch_count: float) -> int:
    """A validation view passes through the backbone once, and through the head in every epoch."""
    return _limit_validation_views(stage_cost, 1 + epoch_count * HEAD_VALIDATION_COST)


def _limit_validation_views(training_cost: float, cost_per_view: float) -> int:
    affordable_count = VALIDATION_COST_FRACTION * training_cost / cost_per_view
    return int(np.clip(affordable_count, MIN_VALIDATION_VIEWS, MAX_VALIDATION_VIEWS))
