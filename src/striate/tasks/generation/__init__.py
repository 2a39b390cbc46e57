"""Image generation: a GAN that samples new images like the training images."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from striate.artifacts.artifact import Artifact
from striate.data.dataset import GENERATE, Dataset
from striate.export.verification import VerificationSet
from striate.inference.predictor import PredictOptions
from striate.inference.runtime import Runtime
from striate.tasks.base import GenerateMixin, GenerateOptions, Task
from striate.tasks.generation.comparison import build_noise_verification_set
from striate.tasks.generation.evaluate import GenerationEvaluator
from striate.tasks.generation.metrics import GenerationMetrics
from striate.tasks.generation.predict import generate_images, write_images

if TYPE_CHECKING:
    from torch import nn

    from striate.training.context import TrainingContext
    from striate.training.recipe import TrainingRecipe


class GenerationTask(GenerateMixin, Task):
    """Generates images from noise, and from a class if the training images had labels."""

    name = GENERATE
    metrics_type = GenerationMetrics

    def create_recipe(self, context: TrainingContext) -> TrainingRecipe:
        from striate.tasks.generation.train import GenerationRecipe

        return GenerationRecipe(context)

    def create_evaluator(self, runtime: Runtime, options: PredictOptions) -> GenerationEvaluator:
        return GenerationEvaluator(runtime, options)

    def build_verification_set(self, runtime: Runtime, dataset: Dataset | None, max_count: int) -> VerificationSet:
        return build_noise_verification_set(runtime, max_count)

    def load_torch_module(self, artifact: Artifact, user_module: nn.Module | None) -> nn.Module:
        from striate.tasks.generation.model import load_unit_range_generator

        return load_unit_range_generator(artifact)

    def generate(self, runtime: Runtime, options: GenerateOptions) -> np.ndarray:
        return generate_images(runtime, options)

    def write_samples(self, runtime: Runtime, options: GenerateOptions, output_directory: Path) -> Sequence[Path]:
        return write_images(runtime, options, output_directory)
