"""Image classification: single-label, multi-label, and one-class novelty detection.

Every classifier is one or more backbones and the head of `head.py`. `train.py` gives the order of the training stages.
"""

from typing import TYPE_CHECKING

from striate.artifacts.artifact import Artifact
from striate.data.dataset import CLASSIFY
from striate.inference.backend import Backend
from striate.inference.predictor import PredictOptions
from striate.inference.runtime import Runtime
from striate.tasks.base import ExplainMixin, PredictMixin, Task
from striate.tasks.classification.evaluate import ClassificationEvaluator
from striate.tasks.classification.explain import explain_classifier
from striate.tasks.classification.metrics import ClassificationMetrics
from striate.tasks.classification.predict import ClassificationPredictor
from striate.tasks.classification.preview import HeatmapPredictor

if TYPE_CHECKING:
    from torch import nn

    from striate.explain.explanation import ExplainRequest, Explanation
    from striate.training.context import TrainingContext
    from striate.training.recipe import TrainingRecipe


class ClassificationTask(PredictMixin, ExplainMixin, Task):
    """Assigns class labels to whole images."""

    name = CLASSIFY
    metrics_type = ClassificationMetrics

    def create_recipe(self, context: TrainingContext) -> TrainingRecipe:
        from striate.tasks.classification.train import create_recipe

        return create_recipe(context)

    def create_evaluator(self, runtime: Runtime, options: PredictOptions) -> ClassificationEvaluator:
        return ClassificationEvaluator(runtime, options)

    def create_predictor(self, runtime: Runtime, options: PredictOptions | None = None) -> ClassificationPredictor:
        return HeatmapPredictor(runtime, options)

    def create_torch_backend(self, artifact: Artifact, device_name: str) -> Backend:
        from striate.tasks.classification.model import create_torch_backend

        return create_torch_backend(artifact, device_name)

    def load_torch_module(self, artifact: Artifact, user_module: nn.Module | None) -> nn.Module:
        from striate.tasks.classification.model import UnitRangeClassifier, load_classifier

        return UnitRangeClassifier(load_classifier(artifact, user_module)).eval().requires_grad_(True)

    def explain(self, runtime: Runtime, request: ExplainRequest) -> Explanation:
        return explain_classifier(runtime, request)
