"""Image captioning and search by text, after Karpathy and Fei-Fei's "Deep Visual-Semantic Alignments".

Two models learn from a frozen backbone's region features. The alignment model embeds regions and words in one space,
for search. The decoder writes a caption for an image, or a phrase for a region.
"""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from striate.artifacts.artifact import Artifact
from striate.data.dataset import CAPTION
from striate.inference.backend import Backend
from striate.inference.predictor import PredictOptions
from striate.inference.runtime import Runtime
from striate.io.image import ImageSource
from striate.tasks.base import ExplainMixin, PredictMixin, SearchMixin, SearchResult, Task
from striate.tasks.captioning.config import DETECTOR_GRAPH, REGION_ENCODER_GRAPH, WORD_ENCODER_GRAPH
from striate.tasks.captioning.evaluate import CaptionEvaluator
from striate.tasks.captioning.metrics import CaptionMetrics
from striate.tasks.captioning.predict import CaptionPredictor
from striate.tasks.captioning.search import search_images

if TYPE_CHECKING:
    from torch import nn

    from striate.explain.explanation import ExplainRequest, Explanation
    from striate.tasks.captioning.explain import PhraseDecoder
    from striate.training.context import TrainingContext
    from striate.training.recipe import TrainingRecipe


class CaptioningTask(PredictMixin, ExplainMixin, SearchMixin, Task):
    """Describes images in sentences, and ranks images by a sentence."""

    name = CAPTION
    metrics_type = CaptionMetrics
    embedded_graph_names = (REGION_ENCODER_GRAPH, WORD_ENCODER_GRAPH, DETECTOR_GRAPH)

    def create_recipe(self, context: TrainingContext) -> TrainingRecipe:
        from striate.tasks.captioning.train import CaptioningRecipe

        return CaptioningRecipe(context)

    def create_evaluator(self, runtime: Runtime, options: PredictOptions) -> CaptionEvaluator:
        return CaptionEvaluator(runtime, options)

    def create_predictor(self, runtime: Runtime, options: PredictOptions | None = None) -> CaptionPredictor:
        return CaptionPredictor(runtime, options)

    def create_torch_backend(self, artifact: Artifact, device_name: str) -> Backend:
        from striate.tasks.captioning.model import create_torch_backend

        return create_torch_backend(artifact, device_name)

    def load_torch_module(self, artifact: Artifact, user_module: nn.Module | None) -> nn.Module:
        from striate.tasks.captioning.model import UnitRangeCaptioner

        return UnitRangeCaptioner(artifact).eval()

    def explain(self, runtime: Runtime, request: ExplainRequest) -> Explanation:
        from striate.tasks.captioning.explain import explain_captioner

        return explain_captioner(runtime, request, _load_phrase_decoder)

    def search(
        self, runtime: Runtime, sources: Iterable[ImageSource], text: str, top: int | None
    ) -> list[SearchResult]:
        return search_images(runtime, sources, text, top)


def _load_phrase_decoder(artifact: Artifact) -> PhraseDecoder:
    from striate.tasks.captioning.model import load_caption_head

    return load_caption_head(artifact).decoder.decode_phrases
