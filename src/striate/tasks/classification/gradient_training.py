"""Training by gradient descent: fine-tuning the last stages or training from scratch, of one network or an ensemble."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import safetensors.numpy
from torch import nn

from striate.artifacts.manifest import OptimizerRecord, TrainingRecord
from striate.errors import DatasetError
from striate.estimators.ood import fit_ood_scorer
from striate.features.compilation import serialize_weights
from striate.features.compiled_backbone import FEATURES_OUTPUT
from striate.features.extraction import measure_seconds_per_item
from striate.features.image_cache import DecodedImageCache, require_unchanged_image
from striate.graphs.tracing import check_exportable, trace_image_module
from striate.inference.backend import Outputs
from striate.inference.torch_backend import TorchBackend
from striate.io.decode import decode_image
from striate.io.image import ImageSource
from striate.logging import format_count, log_info
from striate.models.backbone import BackboneWrapper
from striate.models.catalog import find_catalog_entry, is_generated_name
from striate.models.device import select_device
from striate.models.random_state import seed_torch
from striate.models.weights import validate_onnx_size
from striate.models.weights_source import WeightsSource
from striate.tasks.classification.config import NETWORK_SCORES_OUTPUT
from striate.tasks.classification.fitted import SAMPLE_FEATURE_COUNT, FittedClassifier, TrainedNetwork
from striate.tasks.classification.head import FittedHead
from striate.tasks.classification.hyperparameters import make_trainer_config, select_inference_batch_size
from striate.tasks.classification.labeled_data import LabeledData
from striate.tasks.classification.model import NetworkGraphModule
from striate.tasks.classification.ridge_head import select_ood_references
from striate.tasks.classification.training_module import ClassificationModule
from striate.tasks.classification.training_plan import (
    NetworkWithLicense,
    TrainingPlan,
    TrainingPlanner,
    build_classifier_network,
    make_unsplittable_error,
    split_stages,
)
from striate.training.checkpoint import TrainerState
from striate.training.config import ALL_STAGES
from striate.training.context import TrainingContext
from striate.training.dataloader import MIN_CACHED_VIEWS, BatchLoader
from striate.training.optim import find_output_layer
from striate.training.trainer import fit
from striate.training.trainer_config import TrainerConfig

# None of these changes what an image shows, whatever the classes. Flips are added only once validation supports them.
FINE_TUNING_AUGMENTATIONS = ("crop",)
SCRATCH_AUGMENTATIONS = ("scale", "translate", "rotate", "shear")
MAX_CACHED_VIEWS = 8
EPOCHS_PER_VIEW = 3
MIN_WORTHWHILE_EPOCHS = 1.5
MIN_STEP_COUNT = 3
SEED_STRIDE = 1000
# Random outputs of a new output layer would send large, meaningless gradients through the pretrained layers.
OUTPUT_LAYER_STD = 1e-3
# From each split. A user's module gets more, since it may behave differently on some inputs only.
VERIFIED_IMAGE_COUNT = 2
USER_MODULE_VERIFIED_IMAGE_COUNT = 32


@dataclass(frozen=True)
class _Member:
    """One trained network of the ensemble."""

    backbone: BackboneWrapper
    license: str | None
    module: ClassificationModule
    config: TrainerConfig
    state: TrainerState


class GradientTrainer:
    """Trains a classifier by gradient descent. The constructor holds out validation images and makes the plan.

    Args:
        source: The network, or None to generate a compact one.
        sizes: The possible input sizes, in descending order. Only a time budget selects other than the first.
        is_grayscale: Use one input channel, where the network allows it.

    Raises:
        DatasetError: There is only one class.
    """

    def __init__(
        self,
        context: TrainingContext,
        labeled: LabeledData,
        source: WeightsSource | None,
        sizes: Sequence[int],
        *,
        is_grayscale: bool = False,
    ) -> None:
        if labeled.is_one_class:
            raise DatasetError(
                f"Gradient training requires at least 2 classes, but {context.dataset.name!r} has 1 "
                f"({labeled.classes[0]!r}). Use a pretrained network with the default options."
            )
        self._context = context
        self._labeled = labeled.with_holdout(context.config.seed)
        self._source = source
        self._is_pretrained = source is not None and source.is_pretrained
        self._is_user_module = source is not None and source.module is not None
        self._device = select_device(context.config.device)
        self._loading_seconds = self._estimate_loading_seconds(sizes[0]) if context.budget.is_limited else 0.0
        planner = TrainingPlanner(self._labeled, source, context.config, self._device)
        self._plan = context.resume_state.decide_once(
            "plan",
            TrainingPlan,
            lambda: planner.create_plan(
                sizes, is_grayscale, context.budget.get_remaining_seconds() - self._loading_seconds
            ),
        )

    @property
    def is_worthwhile(self) -> bool:
        """Whether the time allows enough epochs, and there are validation images to show what they gained."""
        return self._plan.expected_epochs >= MIN_WORTHWHILE_EPOCHS and self._labeled.has_validation

    @property
    def min_seconds(self) -> float:
        """The time of a run that takes only a few steps."""
        plan = self._plan
        member_seconds = plan.reserved_seconds + MIN_STEP_COUNT * plan.batch_size * plan.seconds_per_sample
        return self._loading_seconds + self._context.config.ensemble * member_seconds

    def train(self) -> FittedClassifier:
        """Train every member, or resume from its checkpoint.

        Raises:
            ExportError: Before training, if the network cannot be saved as ONNX; after it, if a graph does not match.
        """
        first_network = self._initialize_network(0)
        self._require_exportable(first_network.backbone)
        preprocessing = replace(self._labeled.data.preprocessing, size=self._plan.size)
        images = DecodedImageCache(self._labeled.sources, preprocessing)
        log_info(f"Training on {self._device}: {self._describe_method()}.")
        members = [self._train_member(0, first_network, images)]
        for index in range(1, self._context.config.ensemble):
            members.append(self._train_member(index, self._initialize_network(index), images))
        return self._build_classifier(members, images)

    def _estimate_loading_seconds(self, size: int) -> float:
        preprocessing = replace(self._labeled.data.preprocessing, size=size)

        def load_image(source: ImageSource) -> None:
            with require_unchanged_image(source):
                preprocessing.apply(decode_image(source, size))

        sources = self._labeled.sources
        return len(sources) * measure_seconds_per_item(load_image, sources)

    def _describe_method(self) -> str:
        plan = self._plan
        stages = f"the last {format_count(plan.stage_count, 'stage')}"
        if self._is_pretrained:
            training = f"fine-tuned in {'every layer' if plan.stage_count == ALL_STAGES else stages}"
        elif self._is_user_module:
            training = f"trained in {'full' if plan.stage_count == ALL_STAGES else stages}"
        else:
            training = "trained from scratch"
        method = f"{plan.network_name} at {plan.size} px, {training}"
        member_count = self._context.config.ensemble
        return f"{method}, ensemble of {member_count}" if member_count > 1 else method

    def _get_seed(self, member_index: int) -> int:
        return self._context.config.seed + SEED_STRIDE * member_index

    def _initialize_network(self, member_index: int) -> NetworkWithLicense:
        source = self._source
        classes = self._labeled.classes
        has_trained_output = bool(
            source and source.artifact and source.fixed_size and source.artifact.manifest.classes == classes
        )
        with seed_torch(self._get_seed(member_index)):
            network = build_classifier_network(source, self._plan, len(classes))
            output_layer = find_output_layer(network.backbone.network)
            if self._is_pretrained and not has_trained_output and output_layer is not None:
                for parameter in output_layer.parameters():
                    nn.init.normal_(parameter, std=OUTPUT_LAYER_STD)
        return network

    def _require_exportable(self, backbone: BackboneWrapper) -> None:
        validate_onnx_size(backbone.network, self._context.config.ensemble)
        name = self._plan.network_name
        if find_catalog_entry(name) is None and not is_generated_name(name):
            module = NetworkGraphModule(backbone)
            check_exportable(module, self._plan.size, module.output_names, check_control_flow=self._is_user_module)

    def _train_member(self, index: int, network: NetworkWithLicense, images: DecodedImageCache) -> _Member:
        context = self._context
        config = context.config
        plan = self._plan
        backbone = self._device.move_module(network.backbone)
        with self._device.activate():
            stages = split_stages(backbone, plan.stage_count)
        if stages is None and config.unfrozen_stage_count is not None:
            raise make_unsplittable_error(plan.network_name)
        frozen_stages, trainable_stages = stages or (nn.Sequential(), backbone.network)
        augmentations = config.augmentations
        if augmentations is None:
            augmentations = FINE_TUNING_AUGMENTATIONS if self._is_pretrained else SCRATCH_AUGMENTATIONS
        view_count = int(np.clip(plan.expected_epochs // EPOCHS_PER_VIEW, MIN_CACHED_VIEWS, MAX_CACHED_VIEWS))
        if not augmentations:
            view_count = 1
        loader = BatchLoader(
            images,
            self._labeled.data.train_indices,
            backbone,
            frozen_stages,
            self._device,
            seed=self._get_seed(index),
            view_count=view_count if len(frozen_stages) else None,
            is_reproducible=not context.budget.is_limited,
        )
        module = ClassificationModule(
            trainable_stages,
            backbone.network,
            loader,
            self._labeled,
            self._device,
            augmentations=augmentations,
            tests_flips=config.augmentations is None,
            uses_squared_error=config.loss == "mse",
            inference_batch_size=select_inference_batch_size(plan.batch_size, self._device),
        )
        trainer_config = self._make_trainer_config(index, backbone)
        checkpoint_path = context.run_directory.get_checkpoint_path(f"member-{index}")
        state = fit(module, trainer_config, self._device, checkpoint_path, context.on_epoch_end)
        loader.release_caches()
        epochs_completed = state.history[-1].epoch
        if config.epochs and epochs_completed < config.epochs:
            log_info(f"The time budget ended training after {epochs_completed:g} of {config.epochs} epochs.")
        return _Member(backbone, network.license, module, trainer_config, state)

    def _make_trainer_config(self, member_index: int, backbone: BackboneWrapper) -> TrainerConfig:
        context = self._context
        plan = self._plan
        member_count = context.config.ensemble
        stage = "fine-tuning" if self._is_pretrained else "network"
        trainer_config = replace(
            make_trainer_config(context.config, backbone, plan.batch_size, self._is_pretrained),
            max_epochs=plan.max_epochs,
            seed=self._get_seed(member_index),
            stage=f"member {member_index + 1}" if member_count > 1 else stage,
        )
        if not context.budget.is_limited:
            return trainer_config
        # The remaining members divide the remaining time, and also the reserve of all members, which is spent last.
        remaining_count = member_count - member_index
        remaining_seconds = context.resume_state.decide_once(
            f"seconds before member {member_index}", float, context.budget.get_remaining_seconds
        )
        return replace(
            trainer_config,
            max_seconds=remaining_seconds / remaining_count,
            get_reserved_seconds=lambda speed: plan.scale_reserve(speed) * member_count / remaining_count,
        )

    def _build_classifier(self, members: Sequence[_Member], images: DecodedImageCache) -> FittedClassifier:
        """Fit the head on float32 outputs, which is the precision of the saved graphs."""
        labeled = self._labeled
        first_member = members[0]
        reference_indices = select_ood_references(labeled)
        features = self._compute_outputs(first_member, images, reference_indices)[FEATURES_OUTPUT]
        ood_scorer, _ = fit_ood_scorer(
            features, labeled.data.group_ids[reference_indices], len(labeled.classes), np.ones(features.shape[1])
        )
        val_indices = labeled.data.val_indices
        scores = np.zeros(labeled.targets.shape, np.float32)
        ood_scores = np.full(len(scores), np.inf)
        if labeled.has_validation:
            outputs = [self._compute_outputs(member, images, val_indices) for member in members]
            scores[val_indices] = np.mean([output[NETWORK_SCORES_OUTPUT] for output in outputs], axis=0)
            ood_scores[val_indices] = ood_scorer.score_samples(outputs[0][FEATURES_OUTPUT])
        calibration = first_member.module.calibrate(scores[val_indices])
        return FittedClassifier(
            method=self._describe_method(),
            preprocessing=images.preprocessing,
            head=FittedHead(
                ood_scorer=ood_scorer, logit_bias=calibration.logit_bias, network_logit_scale=calibration.logit_scale
            ),
            logits=calibration.apply(scores),
            ood_scores=ood_scores,
            selection_mask=labeled.is_val,
            sample_features=features[:SAMPLE_FEATURE_COUNT].copy(),
            training_record=self._build_training_record(members),
            networks=[self._export_member(member, images) for member in members],
        )

    def _compute_outputs(self, member: _Member, images: DecodedImageCache, indices: np.ndarray) -> Outputs:
        module = NetworkGraphModule(member.backbone)
        batch_size = select_inference_batch_size(self._plan.batch_size, self._device)
        backend = TorchBackend(module, module.output_names, self._device, batch_size)
        results = [backend(images[batch]) for batch in np.array_split(indices, len(indices) // batch_size + 1)]
        return {name: np.concatenate([result[name] for result in results]) for name in module.output_names}

    def _export_member(self, member: _Member, images: DecodedImageCache) -> TrainedNetwork:
        """Trace a trained network, and verify its graph on validation and training images of several classes."""
        data = self._labeled.data
        count = USER_MODULE_VERIFIED_IMAGE_COUNT if self._is_user_module else VERIFIED_IMAGE_COUNT
        indices = [self._labeled.sample_per_class(split, count) for split in (data.val_indices, data.train_indices)]
        module = NetworkGraphModule(member.backbone)
        graph = trace_image_module(
            module, images[np.concatenate(indices)], module.output_names, check_control_flow=self._is_user_module
        )
        weights = safetensors.numpy.load(serialize_weights(member.backbone))
        return TrainedNetwork(member.backbone.config, graph, weights, member.license)

    def _build_training_record(self, members: Sequence[_Member]) -> TrainingRecord:
        config = members[0].config
        state = members[0].state
        return TrainingRecord(
            image_count=len(self._labeled.data.train_indices),
            device=str(self._device),
            images_per_second=state.samples_per_second,
            augmentations=members[0].module.list_augmentations(len(state.history) - 1),
            optimizer=OptimizerRecord(config.optimizer, config.learning_rate, config.batch_size, config.weight_decay),
            histories=[member.state.history for member in members],
        )
