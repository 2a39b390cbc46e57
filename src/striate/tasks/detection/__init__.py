"""Object detection, and instance segmentation, which adds a mask to each detected object."""

from typing import TYPE_CHECKING, ClassVar

import numpy as np

from striate.artifacts.artifact import Artifact
from striate.data.dataset import DETECT, INSTANCES, TaskName
from striate.inference.predictor import PredictOptions
from striate.inference.runtime import Runtime
from striate.io.image import ImageSource
from striate.tasks.base import RegionProposalMixin
from striate.tasks.dense import DenseTask
from striate.tasks.detection.evaluate import DetectionEvaluator
from striate.tasks.detection.metrics import DetectionMetrics
from striate.tasks.detection.predict import DetectionPredictor

if TYPE_CHECKING:
    from striate.tasks.dense.model import DenseNetwork
    from striate.training.context import TrainingContext
    from striate.training.recipe import TrainingRecipe


class DetectionTask(DenseTask, RegionProposalMixin):
    """Predicts a box, a class and a confidence for each object."""

    name: ClassVar[TaskName] = DETECT
    metrics_type = DetectionMetrics

    def create_recipe(self, context: TrainingContext) -> TrainingRecipe:
        from striate.tasks.detection.train import create_detection_recipe

        return create_detection_recipe(context)

    def create_predictor(self, runtime: Runtime, options: PredictOptions | None = None) -> DetectionPredictor:
        return DetectionPredictor(runtime, options)

    def create_evaluator(self, runtime: Runtime, options: PredictOptions) -> DetectionEvaluator:
        return DetectionEvaluator(runtime, options)

    def load_network(self, artifact: Artifact) -> DenseNetwork:
        from striate.tasks.detection.model.builder import load_detection_network

        return load_detection_network(artifact)

    def propose_regions(self, runtime: Runtime, source: ImageSource) -> np.ndarray:
        predictor = DetectionPredictor(runtime)
        image = predictor.load_input(source)
        return predictor.find_candidates(image).boxes / np.tile(image.original_size, 2)


class InstanceSegmentationTask(DetectionTask):
    """Predicts a mask for each object as well."""

    name: ClassVar[TaskName] = INSTANCES
