"""Ranking images by how well a sentence describes them."""

import heapq
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from striate.concurrency import limit_blas_threads
from striate.data.fingerprint import hash_content
from striate.errors import ImageError, InvalidParameterError, format_argument, format_parameter
from striate.inference.runtime import Runtime
from striate.io.image import ImageSource
from striate.logging import log_info
from striate.tasks.base import SearchResult
from striate.tasks.captioning.alignment import compute_pair_scores, embed_regions, embed_words
from striate.tasks.captioning.config import PostprocessingConfig
from striate.tasks.captioning.regions import RegionFeatureExtractor
from striate.tasks.captioning.vocabulary import tokenize_sentence


def select_known_words(text: str, vocabulary: Sequence[str]) -> list[str]:
    """Return the words of `text` that are in `vocabulary`, and log the others.

    Raises:
        InvalidParameterError: None of them is.
    """
    vocabulary_words = set(vocabulary)
    words = tokenize_sentence(text)
    known_words = [word for word in words if word in vocabulary_words]
    if not known_words:
        raise InvalidParameterError(
            f"The model knows none of the words in {format_argument('text', text)}. "
            "Its vocabulary is that of its training captions."
        )
    unknown_words = [word for word in words if word not in vocabulary_words]
    if unknown_words:
        log_info(f"Ignored, since the training captions seldom or never use them: {', '.join(unknown_words)}.")
    return known_words


def search_images(runtime: Runtime, sources: Iterable[ImageSource], text: str, top: int | None) -> list[SearchResult]:
    """Return the `top` best images for `text`, or all if it is None or 0, followed by the unreadable ones.

    Region features go through the feature cache, so a second search of the same images does not run the backbone.
    """
    if top is not None and top < 0:
        raise InvalidParameterError(f"{format_parameter('top')} must not be negative, got {top}.")
    vocabulary = PostprocessingConfig.from_artifact(runtime.artifact).vocabulary
    word_embeddings = embed_words(runtime, [select_known_words(text, vocabulary)], vocabulary)
    extractor = RegionFeatureExtractor.from_runtime(runtime)
    failures = []

    def score_images() -> Iterator[SearchResult]:
        for index, (source, features) in enumerate(extractor.iterate_features(sources, _get_backend_key(runtime))):
            path = str(source) if isinstance(source, Path) else None
            if isinstance(features, ImageError):
                failures.append(SearchResult(path=path, index=index, error=str(features)))
                continue
            score = compute_pair_scores(embed_regions(runtime, features)[None], word_embeddings).item()
            yield SearchResult(path=path, index=index, score=round(score, 4))

    with limit_blas_threads():
        ranked_results = heapq.nlargest(top or sys.maxsize, score_images(), key=lambda result: result.score or 0.0)
    return ranked_results + failures


def _get_backend_key(runtime: Runtime) -> tuple[object, ...]:
    # The manifest of an export lists no checksums, so its content identifies it.
    weights_key = runtime.manifest.checksums or hash_content(runtime.artifact.read_graph())
    return weights_key, type(runtime.backend).__name__
