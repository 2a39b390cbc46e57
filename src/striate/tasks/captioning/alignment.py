"""Running the alignment model's encoders, and matching words with regions in their shared embedding space."""

from collections.abc import Sequence

import numpy as np

from striate.concurrency import map_in_threads
from striate.inference.runtime import Runtime
from striate.tasks.captioning.config import (
    EMBEDDINGS_OUTPUT,
    FEATURES_INPUT,
    REGION_ENCODER_GRAPH,
    WORD_ENCODER_GRAPH,
    WORDS_INPUT,
)
from striate.tasks.captioning.vocabulary import encode_sentences

SENTENCES_PER_CALL = 128
# Bounds the memory of the similarity matrix, which has one value per region for each of these pairs.
MAX_IMAGE_WORD_PAIRS_PER_BLOCK = 2**20


def embed_regions(runtime: Runtime, features: np.ndarray) -> np.ndarray:
    """Map one image's (regions, features) to unit vectors of shape (regions, dimensions)."""
    encoder = runtime.get_onnx_backend(REGION_ENCODER_GRAPH)
    return encoder.run(**{FEATURES_INPUT: features[None].astype(np.float32)})[EMBEDDINGS_OUTPUT][0]


def embed_words(runtime: Runtime, sentences: Sequence[Sequence[str]], vocabulary: Sequence[str]) -> np.ndarray:
    """Map tokenized sentences to unit vectors of shape (sentences, words, dimensions). Padding gives zero vectors."""
    encoder = runtime.get_onnx_backend(WORD_ENCODER_GRAPH)
    word_indices = encode_sentences(sentences, vocabulary)
    chunks = np.array_split(word_indices, len(word_indices) // SENTENCES_PER_CALL + 1)
    outputs = map_in_threads(lambda chunk: encoder.run(**{WORDS_INPUT: chunk}), chunks)
    return np.concatenate([output[EMBEDDINGS_OUTPUT] for output in outputs])


def compute_pair_scores(region_embeddings: np.ndarray, word_embeddings: np.ndarray) -> np.ndarray:
    """Score every image against every sentence: the mean, over its words, of the similarity to the best region.

    Args:
        region_embeddings: Shape (images, regions, dimensions).
        word_embeddings: Shape (sentences, words, dimensions), with zero vectors for padding.

    Returns:
        float32 of shape (images, sentences). A sentence without words scores 0.
    """
    image_count, region_count, dimension_count = region_embeddings.shape
    scores = np.zeros((image_count, len(word_embeddings)), np.float32)
    is_word = word_embeddings.any(axis=2)
    words = word_embeddings[is_word]
    if len(words) == 0:
        return scores
    has_words = is_word.any(axis=1)
    lengths = is_word.sum(axis=1)[has_words]
    sentence_starts = np.cumsum(lengths) - lengths
    block_size = max(1, MAX_IMAGE_WORD_PAIRS_PER_BLOCK // len(words))
    for start in range(0, image_count, block_size):
        regions = region_embeddings[start : start + block_size].reshape(-1, dimension_count)
        best_similarities = (regions @ words.T).reshape(-1, region_count, len(words)).max(axis=1)
        sums = np.add.reduceat(best_similarities, sentence_starts, axis=1)
        scores[start : start + block_size, has_words] = sums / lengths
    return scores


def assign_words_to_regions(similarities: np.ndarray, continuity_bonus: float) -> np.ndarray:
    """Solve the paper's Markov random field along each sentence, by the Viterbi algorithm.

    Args:
        similarities: Shape (sentences, words, regions).
        continuity_bonus: Added to the total for each two consecutive words that share a region.

    Returns:
        The region index of each word, of shape (sentences, words), that maximizes the total similarity.
    """
    sentence_count, word_count, _ = similarities.shape
    best_totals = [similarities[:, 0]]
    for word_index in range(1, word_count):
        previous_totals = best_totals[-1]
        best_prefixes = np.maximum(previous_totals + continuity_bonus, previous_totals.max(axis=1, keepdims=True))
        best_totals.append(similarities[:, word_index] + best_prefixes)

    sentence_indices = np.arange(sentence_count)
    reversed_assignments = [best_totals[-1].argmax(axis=1)]
    for totals in reversed(best_totals[:-1]):
        next_regions = reversed_assignments[-1]
        keeps_region = totals[sentence_indices, next_regions] + continuity_bonus >= totals.max(axis=1)
        reversed_assignments.append(np.where(keeps_region, next_regions, totals.argmax(axis=1)))
    return np.stack(reversed_assignments[::-1], axis=1)
