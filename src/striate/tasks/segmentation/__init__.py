"""Semantic segmentation: a class for every pixel."""

from typing import TYPE_CHECKING

from striate.artifacts.artifact import Artifact
from striate.data.dataset import SEGMENT
from striate.inference.predictor import PredictOptions
from striate.inference.runtime import Runtime
from striate.structures.mask_encoding import MaskEncoding
from striate.tasks.dense import DenseTask
from striate.tasks.segmentation.config import SegmentationPostprocessing
from striate.tasks.segmentation.evaluate import SegmentationEvaluator
from striate.tasks.segmentation.metrics import SegmentationMetrics
from striate.tasks.segmentation.predict import SegmentationPredictor

if TYPE_CHECKING:
    from striate.tasks.dense.model import DenseNetwork
    from striate.training.context import TrainingContext
    from striate.training.recipe import TrainingRecipe


class SegmentationTask(DenseTask):
    """Predicts a class map at the original image's size."""

    name = SEGMENT
    metrics_type = SegmentationMetrics

    def create_recipe(self, context: TrainingContext) -> TrainingRecipe:
        from striate.tasks.segmentation.train import SegmentationRecipe

        return SegmentationRecipe(context)

    def create_predictor(self, runtime: Runtime, options: PredictOptions | None = None) -> SegmentationPredictor:
        return SegmentationPredictor(runtime, options)

    def create_evaluator(self, runtime: Runtime, options: PredictOptions) -> SegmentationEvaluator:
        return SegmentationEvaluator(runtime, options)

    def load_network(self, artifact: Artifact) -> DenseNetwork:
        from striate.tasks.segmentation.model import load_segmentation_network

        return load_segmentation_network(artifact)

    def get_mask_encoding(self, artifact: Artifact) -> MaskEncoding | None:
        encoding = artifact.parse_section(SegmentationPostprocessing, artifact.manifest.postprocessing).mask_encoding
        return None if encoding is None else MaskEncoding.from_json(encoding)
