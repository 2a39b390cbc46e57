"""Scoring a saved GAN."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from striate.data.dataset import Sample
from striate.errors import UnsupportedOperationError
from striate.evaluation.bootstrap import find_group_ids
from striate.evaluation.evaluator import EvaluationResult, Evaluator, score_samples
from striate.evaluation.leakage import EvaluationSubset
from striate.features.image_cache import DecodedImageCache
from striate.inference.predictor import PredictOptions
from striate.inference.runtime import Runtime
from striate.reporting.page import Section
from striate.tasks.generation.config import FEATURES_GRAPH
from striate.tasks.generation.metrics import (
    MAX_FRECHET_IMAGES,
    MIN_FRECHET_IMAGES,
    GenerationMetrics,
    compute_copy_fraction,
    compute_frechet_distance,
    compute_frechet_features,
    compute_generation_metrics,
    find_nearest_images,
)
from striate.tasks.generation.predict import ImageSampler, select_class_indices
from striate.tasks.generation.report import (
    SampleSnapshot,
    build_memorization_section,
    build_progress_section,
    build_samples_section,
)

EVALUATION_SEED = 0
MEMORIZATION_SAMPLE_COUNT = 200


def get_class_indices(samples: Sequence[Sample], classes: Sequence[str], default_indices: np.ndarray) -> np.ndarray:
    """Return each sample's index in `classes`, or its entry of `default_indices` unless it has exactly one of them."""
    index_by_labels: dict[tuple[str, ...], int] = {(name,): index for index, name in enumerate(classes)}
    return np.array([index_by_labels.get(sample.labels, index) for sample, index in zip(samples, default_indices)], int)


class GenerationEvaluator(Evaluator[GenerationMetrics]):
    """Compares up to `MAX_FRECHET_IMAGES` unseen images with as many samples. It refuses an export."""

    def __init__(self, runtime: Runtime, options: PredictOptions | None = None) -> None:
        super().__init__(runtime, options)
        if runtime.artifact.is_export:
            raise UnsupportedOperationError(
                f"{runtime.artifact.path} is an export, which holds only the generator. `evaluate` needs the model's "
                "directory, which also holds the backbone for the Frechet distance."
            )

    def score(self, subset: EvaluationSubset) -> EvaluationResult[GenerationMetrics]:
        eligible_samples = subset.samples
        order = np.random.default_rng(EVALUATION_SEED).permutation(len(eligible_samples))
        samples = [eligible_samples[index] for index in order[:MAX_FRECHET_IMAGES]]
        unreadable_names: list[str] = []
        results = list(score_samples(self._load_pixels, samples, unreadable_names))
        if len(results) < MIN_FRECHET_IMAGES:
            return EvaluationResult(GenerationMetrics(images=len(results), unreadable=unreadable_names), list)

        # The samples have the real images' class distribution, where that is known.
        classes = self.runtime.manifest.classes
        default_indices = select_class_indices(classes, len(results))
        class_indices = get_class_indices([sample for sample, _ in results], classes, default_indices)
        generated_images = ImageSampler(self.runtime).sample_images(class_indices, EVALUATION_SEED)
        backbone = self.runtime.get_onnx_backend(FEATURES_GRAPH)
        metrics = compute_generation_metrics(
            compute_frechet_features(backbone, [pixels for _, pixels in results]),
            compute_frechet_features(backbone, generated_images),
            find_group_ids(subset.audit, [sample for sample, _ in results]),
        )
        metrics = replace(metrics, unreadable=unreadable_names)
        return EvaluationResult(metrics, lambda: [build_samples_section(generated_images)])

    def _load_pixels(self, sample: Sample) -> np.ndarray:
        preprocessing = self.runtime.manifest.preprocessing
        return preprocessing.apply(preprocessing.decode(sample.source))


def evaluate_after_training(
    runtime: Runtime,
    images: DecodedImageCache,
    val_class_indices: np.ndarray,
    val_group_ids: np.ndarray,
    snapshots: Sequence[SampleSnapshot],
) -> EvaluationResult[GenerationMetrics]:
    """Compute every metric, including those that need the training images.

    Args:
        images: The training images, followed by the validation images.
        val_class_indices: The class of each validation image.
        val_group_ids: The group of each validation image.
        snapshots: The samples that training recorded, for the report.
    """
    val_count = len(val_class_indices)
    train_count = len(images) - val_count
    sampler = ImageSampler(runtime)
    class_indices = select_class_indices(runtime.manifest.classes, MEMORIZATION_SAMPLE_COUNT)
    generated_images = sampler.sample_images(class_indices, EVALUATION_SEED)
    distances, nearest_indices = find_nearest_images(generated_images, images, train_count)
    nearest_images = images[nearest_indices]

    def build_sections() -> list[Section]:
        return [
            build_samples_section(generated_images),
            build_progress_section(snapshots),
            build_memorization_section(generated_images, nearest_images, distances),
        ]

    if val_count < MIN_FRECHET_IMAGES:
        return EvaluationResult(GenerationMetrics(images=val_count), build_sections)

    backbone = runtime.get_onnx_backend(FEATURES_GRAPH)
    val_images = images[np.arange(train_count, len(images))]
    val_features = compute_frechet_features(backbone, val_images)

    def compute_distance_to(other_images: np.ndarray) -> float:
        return compute_frechet_distance(val_features, compute_frechet_features(backbone, other_images))

    train_indices = np.sort(np.random.default_rng(EVALUATION_SEED).permutation(train_count)[:val_count])
    val_distances, _ = find_nearest_images(val_images[:MEMORIZATION_SAMPLE_COUNT], images, train_count)
    generated_features = compute_frechet_features(backbone, sampler.sample_images(val_class_indices, EVALUATION_SEED))
    metrics = replace(
        compute_generation_metrics(val_features, generated_features, val_group_ids),
        frechet_of_real=compute_distance_to(images[train_indices]) if train_count >= MIN_FRECHET_IMAGES else None,
        copies=compute_copy_fraction(distances, val_distances),
    )
    return EvaluationResult(metrics, build_sections)
