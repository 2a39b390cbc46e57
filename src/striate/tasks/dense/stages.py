"""Gradient training of a dense model: the head on a frozen backbone, and then optionally the backbone's last stages.

Under a time budget, each step is planned from the time that remains and from the speed measured so far.
"""

import math
import time
from dataclasses import replace
from typing import Any

import numpy as np

from striate.artifacts.manifest import EpochRecord, OptimizerRecord
from striate.concurrency import map_in_threads
from striate.distributed import broadcast_from_rank_zero
from striate.errors import format_parameter
from striate.features.buffer import get_buffer_capacity
from striate.features.compilation import compile_backbone, load_torch_backbone
from striate.features.compiled_backbone import FEATURE_STRIDES
from striate.logging import format_count, log_info, silence_logging, track_progress
from striate.tasks.dense.backbone import FrozenBackbone
from striate.tasks.dense.feature_maps import get_row_specs
from striate.tasks.dense.graph import build_graph, get_feature_map_name
from striate.tasks.dense.model import AnyTrainableHead, DenseNetwork
from striate.tasks.dense.plan import (
    EPOCHS_PER_VIEW,
    FINE_TUNING_COST,
    MIN_VIEW_COUNT,
    TrainingPlan,
    Workload,
    count_fine_tuning_validation_views,
    plan_fixed_work,
    plan_timed_work,
)
from striate.tasks.dense.run import DenseRun, StageResult
from striate.tasks.dense.training_modules import FineTuningModule, HeadTrainingModule
from striate.training.module import TrainingModule
from striate.training.recipe import Candidate
from striate.training.trainer import fit
from striate.training.trainer_config import TrainerConfig

HEAD_STAGE = "head"
FINE_TUNING_STAGE = "backbone"
HEAD_LEARNING_RATE = 1e-2
FINE_TUNING_LEARNING_RATE = 1.5e-3
SGD_LEARNING_RATE_FACTOR = 3
WEIGHT_DECAYS = {"adamw": 0.3, "sgd": 5e-4}
ADAMW_BETAS = (0.9, 0.99)
CPU_BATCH_SIZE = 4
GPU_BATCH_SIZE = 8
STANDARDIZATION_VIEW_COUNT = 12

# Under a time budget. Predicting on a view costs `PREDICTION_COST` times what the backbone alone does.
EVALUATION_TIME_FRACTION = 1 / 7
PREDICTION_COST = 1.3
COMPILATION_SECONDS = 10
MIN_STAGE_SECONDS = 1.0
# The first feature maps are computed in this many parts, and stop early if they overrun their time by this factor.
FILL_PART_COUNT = 8
MAX_FILL_OVERRUN = 1.2
# A view that is computed less than this many renewals before the deadline is not trained on enough to repay its cost.
MIN_RENEWALS_BEFORE_DEADLINE = 2.5


class GradientStages:
    """Trains `run.head` in place, and evaluates it after each stage."""

    def __init__(self, run: DenseRun[AnyTrainableHead], backbone: FrozenBackbone) -> None:
        self._run = run
        self._backbone = backbone
        self._context = run.context
        self._budget = run.context.budget
        self._resume_state = run.context.resume_state
        self._head = run.device.move_module(run.head)
        self._histories: list[list[EpochRecord]] = []
        self._optimizer_record: OptimizerRecord | None = None
        self._seconds_per_view = 0.0

    def train(self) -> list[Candidate]:
        """Return the candidate of the head stage, followed by that of the fine-tuning stage if there is one."""
        is_head_trained = "head trained" in self._resume_state
        if is_head_trained:
            self._seconds_per_view = self._resume_state.load("seconds per view", float)
        else:
            self._seconds_per_view = self._fit_standardization()
            self._resume_state.save("seconds per view", self._seconds_per_view)
        if self._budget.is_limited:
            evaluation_seconds = EVALUATION_TIME_FRACTION * self._budget.seconds
            self._run.limit_validation_time(evaluation_seconds, PREDICTION_COST * self._seconds_per_view)
            self._context.require_time(self._estimate_minimum_seconds())
        plan = self._resume_state.decide_once("plan", TrainingPlan, self._create_plan)

        if is_head_trained:
            self._restore_head(plan)
        else:
            self._train_head(plan)
            self._resume_state.save("head trained", True)
        start_time = time.monotonic()
        candidates = [self._evaluate(self._backbone)]
        if plan.unfrozen_stage_count:
            candidates += self._fine_tune(plan, evaluation_seconds=time.monotonic() - start_time)
        return candidates

    def _fit_standardization(self) -> float:
        """Fit the head's input statistics, and return the seconds that a view took with every core busy."""
        views = self._run.views
        backend = self._backbone.backend
        step = views.views_per_pass // STANDARDIZATION_VIEW_COUNT + 1
        view_indices = range(0, STANDARDIZATION_VIEW_COUNT * step, step)
        if not self._run.device.is_cpu:
            # The first call with a new shape selects the GPU's kernels, which must not be timed.
            backend(self._run.verification_views[0].pixels[None])
        start_time = time.monotonic()
        outputs = list(map_in_threads(lambda index: backend(views.render_view(index).pixels[None]), view_indices))
        seconds_per_view = (time.monotonic() - start_time) / STANDARDIZATION_VIEW_COUNT
        for stride, layer in zip(self._head.strides, self._head.get_standardizations()):
            layer.fit(np.concatenate([view_outputs[get_feature_map_name(stride)] for view_outputs in outputs]))
        return broadcast_from_rank_zero(seconds_per_view)

    def _estimate_closing_seconds(self) -> float:
        return self._run.estimate_closing_seconds(PREDICTION_COST * self._seconds_per_view)

    def _estimate_minimum_seconds(self) -> float:
        """Return the time for the fewest views, and for fine-tuning on as many if the user requested it."""
        view_seconds = MIN_VIEW_COUNT * self._seconds_per_view
        seconds = view_seconds + max(view_seconds, MIN_STAGE_SECONDS) + self._estimate_closing_seconds()
        if self._context.config.unfrozen_stage_count:
            seconds += FINE_TUNING_COST * view_seconds + COMPILATION_SECONDS + self._estimate_closing_seconds()
        return seconds

    def _create_plan(self) -> TrainingPlan:
        views = self._run.views
        workload = Workload(
            image_count=len(views.samples),
            views_per_pass=views.views_per_pass,
            pixels_per_view=math.prod(views.geometry.window_size),
            max_cached_views=get_buffer_capacity(get_row_specs(self._head, views.geometry.window_size)),
            seconds_per_view=self._seconds_per_view,
        )
        if not self._budget.is_limited:
            return plan_fixed_work(self._context.config, workload)
        seconds = self._budget.get_remaining_seconds() - self._estimate_closing_seconds()
        return plan_timed_work(self._context.config, workload, max(seconds, MIN_STAGE_SECONDS))

    def _create_head_module(self, plan: TrainingPlan) -> HeadTrainingModule:
        """Return the module with its validation views computed, and its training cache empty."""
        views = self._run.views
        window_size = views.geometry.window_size
        val_views = self._run.render_validation_views(plan.validation_view_count)
        val_cache = self._backbone.create_cache(self._head, val_views.__getitem__, window_size, len(val_views))
        val_slots = list(range(len(val_views)))
        list(val_cache.fill_slots(val_slots, val_slots))
        cache = self._backbone.create_cache(self._head, views.render_view, window_size, plan.cached_view_count)
        return HeadTrainingModule(self._head, views, cache, val_cache, plan.view_lifetime, self._run.device)

    def _restore_head(self, plan: TrainingPlan) -> None:
        """Load the finished stage from its checkpoint, without computing any feature map."""
        module = self._create_head_module(replace(plan, cached_view_count=1, validation_view_count=0))
        self._fit(module, self._create_trainer_config(HEAD_STAGE, HEAD_LEARNING_RATE, None, MIN_STAGE_SECONDS))

    def _train_head(self, plan: TrainingPlan) -> None:
        module = self._create_head_module(plan)
        max_epochs = plan.head_epochs
        max_seconds = None
        if self._budget.is_limited:
            self._fill_cache_within_plan(module)
            if max_epochs:
                max_epochs = math.ceil(max_epochs * plan.cached_view_count / module.sample_count)
            reserved_seconds = self._estimate_closing_seconds() + plan.fine_tuning_seconds
            max_seconds = self._decide_stage_seconds(HEAD_STAGE, reserved_seconds)
            renewal_seconds = module.sample_count / EPOCHS_PER_VIEW * self._seconds_per_view
            module.renewal_deadline = time.monotonic() + max_seconds - MIN_RENEWALS_BEFORE_DEADLINE * renewal_seconds
        else:
            module.update_cache(epoch=0)
        if max_epochs and self._context.config.epochs:
            # The user counts passes over the images, and the trainer counts passes over the cache.
            module.epoch_scale = self._context.config.epochs / max_epochs
        self._fit(module, self._create_trainer_config(HEAD_STAGE, HEAD_LEARNING_RATE, max_epochs, max_seconds))

    def _fill_cache_within_plan(self, module: HeadTrainingModule) -> None:
        """Compute the first views, and shrink `module.sample_count` if the machine is slower than was measured."""
        if "cached views" in self._resume_state:
            module.sample_count = self._resume_state.load("cached views", int)
            module.update_cache(epoch=0)
            return
        planned_count = module.sample_count
        max_seconds = MAX_FILL_OVERRUN * planned_count * self._seconds_per_view
        part_size = max(MIN_VIEW_COUNT, math.ceil(planned_count / FILL_PART_COUNT))
        start_time = time.monotonic()
        with track_progress("Computing feature maps", planned_count) as update_progress:
            for first_slot in range(0, planned_count, part_size):
                module.sample_count = min(first_slot + part_size, planned_count)
                with silence_logging():
                    module.update_cache(epoch=0)
                update_progress(module.sample_count)
                elapsed_seconds = broadcast_from_rank_zero(time.monotonic() - start_time)
                if elapsed_seconds > max_seconds:
                    break
        # A GPU computes the cache in batches, which is faster than the evaluation that this figure must also predict.
        self._seconds_per_view = max(self._seconds_per_view, elapsed_seconds / module.sample_count)
        self._resume_state.save("cached views", module.sample_count)

    def _fine_tune(self, plan: TrainingPlan, evaluation_seconds: float) -> list[Candidate]:
        """Return the fine-tuned candidate, or none if it was optional and its time has run out.

        Args:
            evaluation_seconds: What tracing and scoring the first candidate took.
        """
        max_seconds = None
        if self._budget.is_limited:
            closing_seconds = max(evaluation_seconds, self._estimate_closing_seconds())
            max_seconds = self._decide_stage_seconds(FINE_TUNING_STAGE, closing_seconds + COMPILATION_SECONDS)
            if max_seconds <= MIN_STAGE_SECONDS and self._context.config.unfrozen_stage_count is None:
                return []
        fine_tuned_part = "every layer"
        if plan.unfrozen_stage_count <= len(FEATURE_STRIDES):
            fine_tuned_part = f"its last {format_count(plan.unfrozen_stage_count, 'stage')}"
        log_info(f"Fine-tuning the backbone in {fine_tuned_part}.")

        device = self._run.device
        views = self._run.views
        frozen = self._backbone.compiled
        backbone = device.move_module(load_torch_backbone(frozen))
        val_views = self._run.render_validation_views(count_fine_tuning_validation_views(views.views_per_pass))
        module = FineTuningModule(self._head, backbone, plan.unfrozen_stage_count, views, val_views, device)
        config = self._create_trainer_config(
            FINE_TUNING_STAGE, FINE_TUNING_LEARNING_RATE, plan.fine_tuning_epochs, max_seconds
        )
        self._fit(module, replace(config, pretrained_module=module.unfrozen_blocks))
        compiled = compile_backbone(backbone, frozen.license, allow_int8=frozen.precision == "int8", dynamic_size=True)
        return [self._evaluate(FrozenBackbone(compiled, device), fine_tuned_part)]

    def _decide_stage_seconds(self, stage: str, reserved_seconds: float) -> float:
        def compute_seconds() -> float:
            return max(MIN_STAGE_SECONDS, self._budget.get_remaining_seconds() - reserved_seconds)

        return self._resume_state.decide_once(f"{stage} seconds", float, compute_seconds)

    def _create_trainer_config(
        self, stage: str, default_learning_rate: float, max_epochs: int | None, max_seconds: float | None
    ) -> TrainerConfig:
        config = self._context.config
        optimizer = config.optimizer or "adamw"
        if optimizer == "sgd":
            default_learning_rate *= SGD_LEARNING_RATE_FACTOR
        return TrainerConfig(
            batch_size=config.batch or (CPU_BATCH_SIZE if self._run.device.is_cpu else GPU_BATCH_SIZE),
            learning_rate=config.lr or default_learning_rate,
            max_epochs=max_epochs,
            max_seconds=max_seconds,
            optimizer=optimizer,
            weight_decay=WEIGHT_DECAYS[optimizer],
            betas=ADAMW_BETAS,
            seed=config.seed,
            stage=stage,
        )

    def _fit(self, module: TrainingModule[Any], config: TrainerConfig) -> None:
        checkpoint_path = self._context.run_directory.get_checkpoint_path(str(config.stage))
        state = fit(module, config, self._run.device, checkpoint_path, self._context.on_epoch_end)
        self._histories.append(state.history)
        self._optimizer_record = OptimizerRecord(
            config.optimizer, config.learning_rate, config.batch_size, config.weight_decay
        )
        if config.max_epochs and state.epoch < config.max_epochs:
            log_info(f"{format_parameter('time')} ended training before {format_parameter('epochs')} did.")

    def _evaluate(self, backbone: FrozenBackbone, fine_tuned_part: str | None = None) -> Candidate:
        run = self._run
        graph = build_graph(
            backbone.compiled.graph, backbone.backend, self._head, run.verification_views, run.design.compare_outputs
        )
        torch_backend = None
        if not run.device.is_cpu:
            torch_backend = DenseNetwork(backbone.features.backbone, self._head).create_backend(run.device)
        result = StageResult(
            backbone=backbone.compiled,
            graph=graph,
            torch_backend=torch_backend,
            fine_tuned_part=fine_tuned_part,
            histories=self._histories,
            optimizer=self._optimizer_record,
        )
        return run.evaluate_candidate(result)
