"""What the training stages of one run share: the views, the validation images, and the step from head to candidate."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from striate.artifacts.artifact import Artifact
from striate.artifacts.manifest import MAIN_GRAPH, EpochRecord, Manifest, OptimizerRecord, TrainingRecord
from striate.artifacts.weights import HEAD_PREFIX
from striate.concurrency import map_in_threads
from striate.data.classes import match_class_spelling
from striate.data.dataset import Sample
from striate.errors import TrainingError
from striate.features.compiled_backbone import CompiledBackbone
from striate.graphs.verification import OutputComparison
from striate.inference.backend import Backend
from striate.inference.runtime import Runtime
from striate.models.device import Device
from striate.models.weights import get_stored_weights
from striate.serialization import to_json
from striate.tasks.dense.config import DenseModelConfig
from striate.tasks.dense.evaluate import DenseEvaluator
from striate.tasks.dense.geometry import InputGeometry, get_original_size
from striate.tasks.dense.model import DenseHead
from striate.tasks.dense.plan import DEFAULT_PIXEL_BUDGET
from striate.tasks.dense.views import AugmentedCropDataset, ProposalFunction, View
from striate.training.context import TrainingContext
from striate.training.data import TrainingData
from striate.training.recipe import Candidate, TrainedModel

DEFAULT_AUGMENTATIONS = ("scale", "translate")
MIN_VALIDATION_IMAGES = 5
VERIFICATION_VIEW_COUNT = 2
# Tracing the head, writing the report and saving the model.
FINALIZATION_SECONDS = 3


@dataclass(frozen=True, kw_only=True)
class ModelDesign[HeadT: DenseHead]:
    """What a task chooses from its training data.

    Attributes:
        description: The head in words, such as `a dense detector`.
        min_stride: The stride of the finest feature map that the head reads.
        head_config: The task's dataclass for `DenseModelConfig.head`.
        build_head: Takes the backbone's channel count at each stride, and returns the head with random weights.
        postprocessing: The task's dataclass for `manifest.postprocessing`.
        calibrate_postprocessing: Takes the validation metrics, and returns `postprocessing` with what they chose.
        create_evaluator: Returns what scores a finished model.
        compare_outputs: See `verify_outputs`.
        propose_boxes: For a head that takes proposals.
    """

    description: str
    classes: list[str]
    geometry: InputGeometry
    min_stride: int
    head_config: object
    build_head: Callable[[Mapping[int, int]], HeadT]
    postprocessing: object
    calibrate_postprocessing: Callable[[Any], object] | None = None
    create_evaluator: Callable[[Runtime], DenseEvaluator[Any]]
    compare_outputs: OutputComparison | None = None
    propose_boxes: ProposalFunction | None = None


@dataclass(frozen=True, kw_only=True)
class StageResult:
    """A network at the end of a training stage.

    Attributes:
        graph: The verified graph of the backbone and the head.
        torch_backend: The same network on a GPU. Without it, `graph` itself is scored.
        fine_tuned_part: The part of the backbone that was trained, in words; or None if it is frozen.
        histories: The epochs of this stage and of those before it.
    """

    backbone: CompiledBackbone
    graph: bytes
    torch_backend: Backend | None = None
    fine_tuned_part: str | None = None
    histories: Sequence[list[EpochRecord]] = ()
    optimizer: OptimizerRecord | None = None


class DenseRun[HeadT: DenseHead]:
    """One run's data and head.

    Attributes:
        views: The training views.
        val_samples: The images that score every candidate.
    """

    def __init__(
        self, context: TrainingContext, data: TrainingData, design: ModelDesign[HeadT], head: HeadT, device: Device
    ) -> None:
        self.context = context
        self.design = design
        self.head = head
        self.device = device
        self._data = data
        augmentations = context.config.augmentations
        self.views = AugmentedCropDataset(
            data.train_samples,
            design.classes,
            design.geometry,
            context.dataset.annotation_kind,
            DEFAULT_AUGMENTATIONS if augmentations is None else augmentations,
            context.config.seed,
            design.propose_boxes,
        )
        self.val_samples = match_class_spelling(data.val_samples, design.classes)
        self._limit_validation_pixels(DEFAULT_PIXEL_BUDGET)
        # Rendered before training, so that a file that is missing afterward cannot fail a finished stage.
        self.verification_views = list(map_in_threads(self.views.render_view, range(VERIFICATION_VIEW_COUNT)))

    def describe_method(self, backbone_name: str, fine_tuned_part: str | None = None) -> str:
        """Return `training.method` of the manifest."""
        preprocessing = self.design.geometry.preprocessing
        resolution = f"at {preprocessing.size} px"
        if preprocessing.resize_mode == "scale":
            resolution = f"in tiles at {preprocessing.scale:.2f} times the size"
        if fine_tuned_part is None:
            return f"{self.design.description} on frozen {backbone_name} {resolution}"
        return f"{self.design.description} on {backbone_name} {resolution}, fine-tuned in {fine_tuned_part}"

    def limit_validation_time(self, seconds: float, seconds_per_view: float) -> None:
        """Keep an even sample of `val_samples` that can be scored in about `seconds`. A resumed run keeps the same.

        Args:
            seconds_per_view: The time that prediction takes for as many pixels as a view has.
        """
        max_pixels = max(1, seconds / seconds_per_view) * math.prod(self.design.geometry.window_size)
        self._limit_validation_pixels(self.context.resume_state.decide_once("val pixels", float, lambda: max_pixels))

    def estimate_closing_seconds(self, seconds_per_view: float) -> float:
        """Return the time from the end of a stage to the saved model. See `limit_validation_time` for the argument."""
        view_count = self._count_pixels(self.val_samples) / math.prod(self.design.geometry.window_size)
        return FINALIZATION_SECONDS + seconds_per_view * view_count

    def render_validation_views(self, max_count: int) -> list[View]:
        """Return up to `max_count` windows of the validation images, without augmentation and always the same.

        An image that cannot be read is left out, since these views only monitor training.
        """
        if not self.val_samples:
            return []

        def render_if_readable(view_index: int) -> View | None:
            with suppress(TrainingError):
                return validation_dataset.render_view(view_index)
            return None

        validation_dataset = replace(self.views, samples=self.val_samples, augmentations=(), seed=0)
        view_indices = range(min(max_count, validation_dataset.views_per_pass))
        return [view for view in map_in_threads(render_if_readable, view_indices) if view is not None]

    def evaluate_candidate(self, result: StageResult) -> Candidate:
        """Score the network on `val_samples`, and copy the head's weights, which a later stage may change."""
        manifest = self._build_manifest(result)
        graphs = {MAIN_GRAPH: result.graph}
        artifact = Artifact.from_graphs(self.context.run_directory.display_path, manifest, graphs)
        torch_backend = result.torch_backend
        runtime = Runtime(artifact, None if torch_backend is None else lambda: torch_backend)
        # Created here, or each of the evaluation's threads would create its own.
        runtime.backend  # noqa: B018
        evaluator = self.design.create_evaluator(runtime)
        evaluation = evaluator.evaluate_samples(self.val_samples, self.views.samples, self._data.audit)
        metrics = replace(evaluation.metrics, scored_on="val")
        if self.design.calibrate_postprocessing:
            manifest = replace(manifest, postprocessing=to_json(self.design.calibrate_postprocessing(metrics)))
        head_weights = {key: array.copy() for key, array in get_stored_weights(self.head, HEAD_PREFIX).items()}
        backbone = result.backbone

        def build_model() -> TrainedModel:
            return TrainedModel(
                manifest=manifest,
                graphs=graphs,
                weights=backbone.get_stored_weights() | head_weights,
                evaluation=replace(evaluation, metrics=metrics),
                seen_indices=self._data.train_indices,
            )

        return Candidate(method=manifest.training.method, validation_score=metrics.primary_value, build=build_model)

    def _build_manifest(self, result: StageResult) -> Manifest:
        design = self.design
        return Manifest(
            task=self.context.dataset.task,
            classes=design.classes,
            preprocessing=design.geometry.preprocessing,
            backbones=[result.backbone.config],
            model_config=to_json(DenseModelConfig(list(self.head.channels_by_stride.items()), design.head_config)),
            precision=result.backbone.precision,
            postprocessing=to_json(design.postprocessing),
            training=TrainingRecord(
                method=self.describe_method(result.backbone.config.name, result.fine_tuned_part),
                image_count=len(self.views.samples),
                is_backbone_tuned=result.fine_tuned_part is not None,
                device=str(self.device),
                augmentations=list(self.views.augmentations),
                optimizer=result.optimizer,
                histories=list(result.histories),
            ),
            weights_license=result.backbone.license,
        )

    def _limit_validation_pixels(self, max_pixels: float) -> None:
        step = math.ceil(self._count_pixels(self.val_samples) / max_pixels)
        max_step = len(self.val_samples) // MIN_VALIDATION_IMAGES
        self.val_samples = self.val_samples[:: max(1, min(step, max_step))]

    def _count_pixels(self, samples: Sequence[Sample]) -> int:
        preprocessing = self.design.geometry.preprocessing
        return sum(math.prod(preprocessing.get_input_size(get_original_size(sample))) for sample in samples)
