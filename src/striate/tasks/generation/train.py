"""Training a GAN."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from striate.artifacts.artifact import Artifact
from striate.artifacts.manifest import MAIN_GRAPH, BackboneConfig, Manifest, TrainingRecord
from striate.artifacts.weights import GENERATOR_PREFIX, get_backbone_prefix
from striate.data.classes import collect_classes
from striate.data.dataset import GENERATE
from striate.data.image_statistics import compute_image_statistics
from striate.errors import InvalidParameterError, format_parameter
from striate.evaluation.bootstrap import find_group_ids
from striate.evaluation.leakage import count_unknown_classes
from striate.features.extraction import open_extractor
from striate.features.image_cache import DecodedImageCache
from striate.graphs.tracing import trace_module
from striate.inference.runtime import Runtime
from striate.logging import log_info
from striate.models.architectures.gan import LATENT_SIZE
from striate.models.catalog import DEFAULT_BACKBONE, DISCRIMINATOR
from striate.models.device import select_device
from striate.models.random_state import seed_torch
from striate.models.weights import get_stored_weights
from striate.models.weights_source import resolve_weights
from striate.serialization import to_json
from striate.tasks.generation.clustering import cluster_images
from striate.tasks.generation.config import CLASSES_INPUT, FEATURES_GRAPH, IMAGES_OUTPUT, NOISE_INPUT, ModelConfig
from striate.tasks.generation.evaluate import evaluate_after_training, get_class_indices
from striate.tasks.generation.metrics import FRECHET_INPUT_SIZE, MAX_FRECHET_IMAGES
from striate.tasks.generation.model import GAN, PixelGenerator
from striate.tasks.generation.report import SampleSnapshot
from striate.tasks.generation.training_module import GANModule
from striate.training.context import TrainingContext
from striate.training.data import ScanPlan, TrainingData
from striate.training.recipe import Candidate, TrainedModel, TrainingRecipe
from striate.training.trainer import fit
from striate.training.trainer_config import TrainerConfig
from striate.transforms.preprocessing import Preprocessing

SUPPORTED_OPTIONS = ("size", "epochs", "lr", "batch", "augment")
MIN_SIZE = 28
MAX_SIZE = 64
DEFAULT_BATCH_SIZE = 64
DEFAULT_LEARNING_RATE = 2e-3
ADAM_BETAS = (0.5, 0.99)
STEPS_PER_EPOCH = 100
# By default, the discriminator is shown enough real images to reach all three of these.
MIN_DEFAULT_PIXELS = 400_000_000
MIN_DEFAULT_SAMPLES = 200_000
MIN_DEFAULT_PASSES = 3
# The discriminator would memorize a data set of fewer images, unless they are augmented.
MIN_IMAGES_WITHOUT_AUGMENTATION = 10_000
DEFAULT_AUGMENTATIONS = ("translate", "colour")
MAX_GRAYSCALE_CHECK_IMAGES = 2000
# The mean and the standard deviation that map [0, 1] to the discriminator's input range of [-1, 1].
DISCRIMINATOR_NORMALIZATION = (0.5, 0.5, 0.5)
VERIFICATION_IMAGE_COUNT = 5

# A time budget limits the validation images to this many per second, though not below `MIN_VAL_IMAGE_LIMIT`.
VAL_IMAGES_PER_BUDGET_SECOND = 8
MIN_VAL_IMAGE_LIMIT = 100
# Each validation image costs three passes of the backbone: its own, a sample's and a training image's.
SECONDS_PER_VAL_IMAGE = 0.006
# For tracing the generator and saving the model: what is reserved, and the least that it takes.
RESERVED_SAVING_SECONDS = 2.5
MIN_SAVING_SECONDS = 0.5
MIN_TRAINING_SECONDS = 1.0


class GenerationRecipe(TrainingRecipe):
    """Trains one GAN, conditioned on the images' classes or else on clusters of them."""

    def __init__(self, context: TrainingContext) -> None:
        super().__init__(context)
        config = context.config
        config.require_supported(SUPPORTED_OPTIONS, "a GAN")
        if config.size is not None and not MIN_SIZE <= config.size <= MAX_SIZE:
            raise InvalidParameterError(
                f"{format_parameter('size')} must be in [{MIN_SIZE}, {MAX_SIZE}] for a GAN, got {config.size}."
            )
        context.require_time(MIN_TRAINING_SECONDS + MIN_SAVING_SECONDS)

    def plan_scan(self) -> ScanPlan:
        size = self.context.config.size or compute_image_statistics(self.context.dataset.samples).median_side
        return ScanPlan(Preprocessing(int(np.clip(size, MIN_SIZE, MAX_SIZE))))

    def train(self, data: TrainingData) -> Sequence[Candidate]:
        context = self.context
        affordable_val_count = VAL_IMAGES_PER_BUDGET_SECOND * context.budget.seconds
        max_val_count = int(np.clip(affordable_val_count, MIN_VAL_IMAGE_LIMIT, MAX_FRECHET_IMAGES))
        data = (
            data.with_holdout(max_val_count, context.config.seed)
            .without_surplus_copies()
            .limit_validation(max_val_count)
        )
        train_count = len(data.train_indices)
        classes = collect_classes(data.train_samples)
        val_samples = [sample for sample in data.val_samples if set(sample.labels).issubset(classes)]
        samples = data.train_samples + val_samples
        images = DecodedImageCache([sample.source for sample in samples], data.preprocessing)
        class_indices = get_class_indices(samples, classes, np.zeros(len(samples), int))
        conditioning_indices = class_indices[:train_count] if classes else cluster_images(images, train_count)
        backbone = open_extractor(resolve_weights(DEFAULT_BACKBONE), FRECHET_INPUT_SIZE, "cpu", 0).backbone
        evaluation_seconds = SECONDS_PER_VAL_IMAGE * len(val_samples)
        context.require_time(MIN_TRAINING_SECONDS + evaluation_seconds + MIN_SAVING_SECONDS)

        size = data.preprocessing.size
        channels = 1 if _is_grayscale(images, train_count) else 3
        with seed_torch(context.config.seed):
            gan = GAN(len(classes) or int(conditioning_indices.max()) + 1, size, channels)
        training, snapshots = self._fit(gan, images, conditioning_indices, evaluation_seconds + RESERVED_SAVING_SECONDS)

        discriminator_config = BackboneConfig(
            DISCRIMINATOR, gan.class_count, size, channels, DISCRIMINATOR_NORMALIZATION, DISCRIMINATOR_NORMALIZATION
        )
        cluster_sizes = [] if classes else np.bincount(conditioning_indices).tolist()
        manifest = Manifest(
            task=GENERATE,
            classes=classes,
            preprocessing=data.preprocessing,
            backbones=[discriminator_config],
            model_config=to_json(ModelConfig(LATENT_SIZE, cluster_sizes)),
            precision="float32",
            training=training,
            weights_license=backbone.license,
        )

        def build_model() -> TrainedModel:
            graphs = {MAIN_GRAPH: _trace_generator(gan), FEATURES_GRAPH: backbone.graph}
            runtime = Runtime(Artifact.from_graphs(context.run_directory.display_path, manifest, graphs))
            val_group_ids = find_group_ids(data.audit, val_samples)
            evaluation = evaluate_after_training(runtime, images, class_indices[train_count:], val_group_ids, snapshots)
            unknown_classes = count_unknown_classes(data.val_samples, classes)
            metrics = replace(evaluation.metrics, scored_on="val", unknown_classes=unknown_classes)
            gan.remove_spectral_norm()
            weights = get_stored_weights(gan.discriminator, get_backbone_prefix(0))
            return TrainedModel(
                manifest=manifest,
                graphs=graphs,
                weights=weights | get_stored_weights(gan.generator, GENERATOR_PREFIX),
                evaluation=replace(evaluation, metrics=metrics),
                seen_indices=data.train_indices,
            )

        conditioning = ", conditional on the class" if classes else ""
        return [Candidate(method=f"a convolutional GAN at {size} px{conditioning}", build=build_model)]

    def _fit(
        self, gan: GAN, images: DecodedImageCache, class_indices: np.ndarray, reserved_seconds: float
    ) -> tuple[TrainingRecord, list[SampleSnapshot]]:
        """Train `gan` in place on the first `len(class_indices)` images, leaving `reserved_seconds` of any budget."""
        context = self.context
        config = context.config
        image_count = len(class_indices)
        size = images.preprocessing.size
        batch_size = config.batch or DEFAULT_BATCH_SIZE
        total_sample_count = max(MIN_DEFAULT_PIXELS // size**2, MIN_DEFAULT_SAMPLES, MIN_DEFAULT_PASSES * image_count)
        if config.epochs:
            total_sample_count = config.epochs * image_count
        epoch_count = math.ceil(total_sample_count / (batch_size * STEPS_PER_EPOCH))
        augmentations = config.augmentations
        if augmentations is None:
            augmentations = DEFAULT_AUGMENTATIONS if image_count < MIN_IMAGES_WITHOUT_AUGMENTATION else ()
        max_seconds = None
        if context.budget.is_limited:
            available_seconds = max(MIN_TRAINING_SECONDS, context.budget.get_remaining_seconds() - reserved_seconds)
            max_seconds = context.resume_state.decide_once("gan seconds", float, lambda: available_seconds)

        device = select_device(config.device)
        # Batch normalization needs at least 2 samples.
        sample_count = max(2, total_sample_count // epoch_count)
        module = GANModule(device.move_module(gan), images, class_indices, sample_count, device, augmentations)
        trainer_config = TrainerConfig(
            batch_size=batch_size,
            learning_rate=config.lr or DEFAULT_LEARNING_RATE,
            # A GAN keeps improving, so it uses all of a time budget.
            max_epochs=None if max_seconds and not config.epochs else epoch_count,
            max_seconds=max_seconds,
            weight_decay=0,
            betas=ADAM_BETAS,
            seed=config.seed,
            stage="GAN",
        )
        log_info(f"Training a GAN at {size} px on {device}.")
        checkpoint_path = context.run_directory.get_checkpoint_path("gan")
        history = fit(module, trainer_config, device, checkpoint_path, context.on_epoch_end).history
        record = TrainingRecord(
            image_count=image_count, device=str(device), augmentations=list(augmentations), histories=[history]
        )
        return record, module.snapshots


def _is_grayscale(images: DecodedImageCache, image_count: int) -> bool:
    indices = np.arange(0, image_count, image_count // MAX_GRAYSCALE_CHECK_IMAGES + 1)
    return not np.ptp(images[indices], axis=3).any()


def _trace_generator(gan: GAN) -> bytes:
    noise = np.random.default_rng(0).standard_normal((VERIFICATION_IMAGE_COUNT, LATENT_SIZE), np.float32)
    class_weights = np.eye(gan.class_count, dtype=np.float32)[np.arange(len(noise)) % gan.class_count]
    inputs = {NOISE_INPUT: noise, CLASSES_INPUT: class_weights}
    example_inputs = {name: np.zeros_like(values[:2]) for name, values in inputs.items()}
    dynamic_axes = {name: {0: "images"} for name in (*inputs, IMAGES_OUTPUT)}
    return trace_module(PixelGenerator(gan.generator), example_inputs, [IMAGES_OUTPUT], dynamic_axes, [inputs])
