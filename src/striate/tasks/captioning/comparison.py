"""Comparing two forms of a captioner, such as one with an int8 backbone and its float32 export.

Beam search amplifies rounding: slightly different features may give another, equally probable caption. The two halves
of the graph are therefore compared separately. The backbones must give similar region embeddings, and the decoders,
which are never quantized, must give the same words for the same features.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from striate.artifacts.artifact import Artifact
from striate.inference.backend import OnnxBackend, Outputs
from striate.inference.comparison import Comparison
from striate.tasks.captioning.config import POOLED_MAP_OUTPUTS, WORDS_OUTPUT


class DecoderSubgraph:
    """The part of a captioner's main graph that follows the backbone. It is extracted on first use."""

    def __init__(self, artifact: Artifact) -> None:
        self._artifact = artifact

    def decode(self, feature_maps: Outputs) -> np.ndarray:
        """Return the vocabulary indices of the caption for one image's `POOLED_MAP_OUTPUTS`."""
        return self._backend.run(**feature_maps)[WORDS_OUTPUT][0]

    @cached_property
    def _backend(self) -> OnnxBackend:
        import onnx.utils

        model = onnx.load_from_string(self._artifact.read_graph())
        subgraph = onnx.utils.Extractor(model).extract_model(list(POOLED_MAP_OUTPUTS), [WORDS_OUTPUT])
        return OnnxBackend(subgraph.SerializeToString())


@dataclass(frozen=True, kw_only=True)
class ComparableCaption:
    """One form of a captioner on one image.

    Attributes:
        word_indices: The caption, padded.
        confidence: The geometric mean of its words' probabilities.
        mean_feature_maps: `POOLED_MAP_OUTPUTS` averaged to 1 x 1, which is all that the decoder uses of them.
        region_embeddings: Unit vectors of shape (regions, dimensions), for the grid regions.
        decoder: The decoder of that form.
    """

    word_indices: np.ndarray
    confidence: float
    mean_feature_maps: Outputs
    region_embeddings: np.ndarray
    decoder: DecoderSubgraph

    def compare(self, reference: ComparableCaption) -> Comparison:
        """The agreement is the mean cosine similarity of the region embeddings, or 0 if the decoders disagree."""
        confidence_gap = abs(self.confidence - reference.confidence)
        if not np.array_equal(self.word_indices, reference.word_indices):
            expected_word_indices = reference.decoder.decode(self.mean_feature_maps)
            if not np.array_equal(self.word_indices, expected_word_indices):
                return Comparison(0.0, confidence_gap)
        similarity = (self.region_embeddings * reference.region_embeddings).sum(axis=1).mean()
        return Comparison(float(np.clip(similarity, 0, 1)), confidence_gap)
