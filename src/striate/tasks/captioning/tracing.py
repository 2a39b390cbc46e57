"""Converting a trained head to ONNX graphs, each verified against its module on real inputs."""

from collections.abc import Sequence

import numpy as np

from striate.graphs.composition import compose_graphs
from striate.graphs.tracing import trace_module
from striate.inference.backend import Outputs
from striate.tasks.captioning.config import (
    EMBEDDINGS_OUTPUT,
    FEATURES_INPUT,
    LOG_PROB_OUTPUT,
    OUTPUT_NAMES,
    POOLED_MAP_OUTPUTS,
    WORDS_INPUT,
    WORDS_OUTPUT,
)
from striate.tasks.captioning.encoders import RegionEncoder, WordEncoder
from striate.tasks.captioning.model import BeamSearchDecoder
from striate.tasks.captioning.vocabulary import FIRST_WORD_INDEX

# Rounding may choose either of two captions whose mean log-probabilities are this close.
MAX_TIE_LOG_PROB_DIFFERENCE = 1e-4


def trace_main_graph(backbone_graph: bytes, decoder: BeamSearchDecoder, backbone_outputs: Sequence[Outputs]) -> bytes:
    """Return the backbone followed by the unrolled beam search, so that a caption takes one call.

    Args:
        backbone_outputs: The feature maps of a few real images, one entry per image.
    """
    example_inputs = {
        name: np.zeros((1, 4, 4, backbone_outputs[0][name].shape[3]), np.float32) for name in POOLED_MAP_OUTPUTS
    }
    dynamic_axes = {name: {1: f"{name} rows", 2: f"{name} columns"} for name in POOLED_MAP_OUTPUTS}
    output_names = [WORDS_OUTPUT, LOG_PROB_OUTPUT]
    graph = trace_module(
        decoder, example_inputs, output_names, dynamic_axes, backbone_outputs, compare=_compare_captions
    )
    return compose_graphs([backbone_graph, graph], OUTPUT_NAMES)


def trace_region_encoder(encoder: RegionEncoder, features: np.ndarray) -> bytes:
    """Return the graph for one image's regions. `features` of shape (images, regions, features) verify it."""
    inputs = [{FEATURES_INPUT: image_features[None].astype(np.float32)} for image_features in features]
    example_inputs = {FEATURES_INPUT: np.zeros_like(inputs[0][FEATURES_INPUT])}
    return trace_module(encoder, example_inputs, [EMBEDDINGS_OUTPUT], {}, inputs)


def trace_word_encoder(encoder: WordEncoder, word_indices: np.ndarray) -> bytes:
    """Return the graph for any number and length of sentences. `word_indices` (sentences, words) verify it."""
    example_inputs = {WORDS_INPUT: np.full((2, 5), FIRST_WORD_INDEX, np.int64)}
    dynamic_axes = {name: {0: "sentences", 1: "length"} for name in (WORDS_INPUT, EMBEDDINGS_OUTPUT)}
    inputs = [{WORDS_INPUT: word_indices}, {WORDS_INPUT: word_indices[:1, :1]}]
    return trace_module(encoder, example_inputs, [EMBEDDINGS_OUTPUT], dynamic_axes, inputs)


def _compare_captions(expected: Outputs, actual: Outputs) -> dict[str, float]:
    """A difference between log-probabilities is the relative error of the probabilities."""
    log_prob_difference = float(np.abs(actual[LOG_PROB_OUTPUT] - expected[LOG_PROB_OUTPUT]).max())
    is_tie = log_prob_difference <= MAX_TIE_LOG_PROB_DIFFERENCE
    words_match = is_tie or np.array_equal(actual[WORDS_OUTPUT], expected[WORDS_OUTPUT])
    return {WORDS_OUTPUT: 0.0 if words_match else 1.0, LOG_PROB_OUTPUT: log_prob_difference}
