"""The training recipe of dense tasks: design a model from the annotations, run its stages, and rank the results."""

import time
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace

from striate.data.scan import ProgressCallback
from striate.environment import get_world_size
from striate.errors import InvalidParameterError, format_argument, format_parameter
from striate.logging import log_info
from striate.models.device import select_device
from striate.models.random_state import seed_torch
from striate.models.weights_source import resolve_pretrained_weights
from striate.tasks.dense.backbone import FrozenBackbone
from striate.tasks.dense.model import AnyTrainableHead, DenseHead
from striate.tasks.dense.run import FINALIZATION_SECONDS, DenseRun, ModelDesign
from striate.tasks.dense.stages import GradientStages
from striate.training.context import TrainingContext
from striate.training.data import ScanPlan, TrainingData
from striate.training.recipe import Candidate, TrainedModel, TrainingRecipe
from striate.transforms.augmentation_names import WINDOW_AUGMENTATION_NAMES
from striate.transforms.preprocessing import AUDIT_SIZE, Preprocessing

MAX_VALIDATION_IMAGES = 500
# The scan's speed is extrapolated once it has run for this long.
MIN_TIMED_SCAN_SECONDS = 2


class DenseRecipe[HeadT: DenseHead](TrainingRecipe):
    """The steps around the training stages, which are the same for every head on a pretrained backbone."""

    def __init__(self, context: TrainingContext) -> None:
        super().__init__(context)
        config = context.config
        task_argument = format_argument("task", context.dataset.task)
        config.require_supported(self.get_supported_options(), self.describe_subject())
        unsupported_names = set(config.augmentations or ()) - set(WINDOW_AUGMENTATION_NAMES)
        if unsupported_names:
            raise InvalidParameterError(
                f"With {task_argument}, {format_parameter('augment')} must be among "
                f"{', '.join(WINDOW_AUGMENTATION_NAMES)}, got {min(unsupported_names)!r}."
            )
        self._weights_source = resolve_pretrained_weights(config.net, context.dataset.task)
        self._device = select_device(config.device)
        context.require_time(FINALIZATION_SECONDS)

    @abstractmethod
    def get_supported_options(self) -> frozenset[str]:
        """Return the options that apply, besides those of every task."""

    @abstractmethod
    def design_model(self, data: TrainingData) -> ModelDesign[HeadT]:
        """Choose the classes, the input geometry and the head from the training samples."""

    @abstractmethod
    def run_stages(self, run: DenseRun[HeadT], backbone: FrozenBackbone) -> list[Candidate]:
        """Train `run.head`, and return the candidate of each stage, in order."""

    def describe_subject(self) -> str:
        """Return what an unsupported option does not apply to, for its error message."""
        return format_argument("task", self.context.dataset.task)

    def plan_scan(self) -> ScanPlan:
        return ScanPlan(
            Preprocessing(AUDIT_SIZE),
            inherited_fingerprints=self._weights_source.read_training_fingerprints(),
            on_progress=self._create_scan_monitor(),
        )

    def train(self, data: TrainingData) -> Sequence[Candidate]:
        config = self.context.config
        data = data.with_holdout(MAX_VALIDATION_IMAGES, config.seed).without_surplus_copies()
        data = data.limit_validation(MAX_VALIDATION_IMAGES)
        design = self.design_model(data)
        backbone = FrozenBackbone.load(self._weights_source, self._device)
        channels_by_stride = backbone.count_channels(design.min_stride)
        with seed_torch(config.seed):
            head = design.build_head(channels_by_stride)
        run = DenseRun(self.context, data, design, head, self._device)
        log_info(f"Training on {self._device}: {run.describe_method(backbone.compiled.config.name)}.")
        with self._device.activate():
            candidates = self.run_stages(run, backbone)
        # With an explicit `unfreeze`, all selection scores tie, and the pipeline saves the last stage.
        if len(candidates) == 1 or config.unfrozen_stage_count is not None:
            return candidates
        return [_enter_selection(candidate, len(candidates)) for candidate in candidates]

    def _create_scan_monitor(self) -> ProgressCallback | None:
        """Return a callback that refuses the time budget as soon as the scan alone is expected to exceed it."""
        # `require_time` is a collective operation, and each rank's scan reports progress at its own pace.
        if not self.context.budget.is_limited or get_world_size() > 1:
            return None
        start_time = time.monotonic()

        def check_remaining_time(done_count: int, total_count: int) -> None:
            elapsed_seconds = time.monotonic() - start_time
            if elapsed_seconds > MIN_TIMED_SCAN_SECONDS and done_count:
                remaining_seconds = elapsed_seconds * (total_count - done_count) / done_count
                self.context.require_time(remaining_seconds + FINALIZATION_SECONDS)

        return check_remaining_time


class GradientRecipe(DenseRecipe[AnyTrainableHead]):
    """The recipe of every head that is trained by gradient descent."""

    def get_supported_options(self) -> frozenset[str]:
        return frozenset({"net", "size", "epochs", "unfreeze", "augment", "lr", "batch", "optimizer", "ignore"})

    def run_stages(self, run: DenseRun[AnyTrainableHead], backbone: FrozenBackbone) -> list[Candidate]:
        return GradientStages(run, backbone).train()


def _enter_selection(candidate: Candidate, candidate_count: int) -> Candidate:
    """Rank a candidate by its validation score, and record in its metrics that the same images selected it."""

    def build_model() -> TrainedModel:
        model = candidate.build()
        metrics = replace(model.evaluation.metrics, chose=f"between {candidate_count} models")
        return replace(model, evaluation=replace(model.evaluation, metrics=metrics))

    return replace(candidate, selection_score=candidate.validation_score or 0.0, build=build_model)
