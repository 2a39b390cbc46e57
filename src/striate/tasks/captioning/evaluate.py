"""Scoring a saved captioner."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from striate.concurrency import limit_blas_threads
from striate.data.audit.audit import Audit
from striate.data.dataset import Sample
from striate.evaluation.bootstrap import find_group_ids
from striate.evaluation.evaluator import EvaluationResult, Evaluator, score_samples
from striate.evaluation.leakage import EvaluationSubset
from striate.inference.predictor import PredictOptions
from striate.inference.runtime import Runtime
from striate.structures.annotations import Captions
from striate.tasks.captioning.alignment import compute_pair_scores, embed_regions, embed_words
from striate.tasks.captioning.config import REGION_ENCODER_GRAPH
from striate.tasks.captioning.metrics import (
    CaptionMetrics,
    compute_caption_metrics,
    compute_recalls,
    compute_retrieval_ranks,
)
from striate.tasks.captioning.predict import CaptionPredictor
from striate.tasks.captioning.regions import RegionFeatureExtractor
from striate.tasks.captioning.report import CaptionExample, build_caption_sections
from striate.tasks.captioning.vocabulary import tokenize_sentence

# Recall depends on the number of candidates, so a larger set is ranked in pools of at most this size.
MAX_RETRIEVAL_POOL_SIZE = 1000


@dataclass(frozen=True)
class _ImageResult:
    caption: str
    region_embeddings: np.ndarray | None


def get_reference_sentences(sample: Sample) -> tuple[str, ...]:
    """Return the captions that the data set gives for `sample`."""
    return sample.annotation.sentences if isinstance(sample.annotation, Captions) else ()


class CaptionEvaluator(Evaluator[CaptionMetrics]):
    """Computes BLEU, and retrieval recall unless the model is a format-2 export, which lacks the encoders."""

    def __init__(self, runtime: Runtime, options: PredictOptions | None = None) -> None:
        super().__init__(runtime, options)
        self._predictor = CaptionPredictor(runtime)
        has_encoders = runtime.artifact.has_graph(REGION_ENCODER_GRAPH)
        self._extractor = RegionFeatureExtractor.from_runtime(runtime) if has_encoders else None

    def score(self, subset: EvaluationSubset) -> EvaluationResult[CaptionMetrics]:
        return self.score_images(subset.samples, subset.audit)

    def score_images(self, samples: Sequence[Sample], audit: Audit) -> EvaluationResult[CaptionMetrics]:
        """Compute the metrics on those of `samples` that have captions. `audit` gives their groups."""
        captioned_samples = [sample for sample in samples if get_reference_sentences(sample)]
        unreadable_names: list[str] = []
        with limit_blas_threads():
            results = list(score_samples(self._run_image, captioned_samples, unreadable_names))
        if not results:
            return EvaluationResult(CaptionMetrics(unreadable=unreadable_names), list)

        captions = [result.caption for _, result in results]
        references = [get_reference_sentences(sample) for sample, _ in results]
        group_ids = find_group_ids(audit, [sample for sample, _ in results])
        metrics = replace(compute_caption_metrics(captions, references, group_ids), unreadable=unreadable_names)
        embeddings = [result.region_embeddings for _, result in results if result.region_embeddings is not None]
        if embeddings:
            metrics = self._add_recalls(metrics, embeddings, references)
        examples = [
            CaptionExample(sample.source, result.caption, get_reference_sentences(sample)[0])
            for sample, result in results
        ]
        value_range = self.runtime.manifest.preprocessing.value_range
        return EvaluationResult(metrics, lambda: build_caption_sections(metrics, examples, value_range))

    def _run_image(self, sample: Sample) -> _ImageResult:
        if self._extractor is None:
            outputs = self.runtime.backend(self._predictor.load_input(sample.source)[None])
            return _ImageResult(self._predictor.decode_caption(outputs), None)
        regions = self._extractor.extract(sample.source)
        caption = self._predictor.decode_caption(regions.outputs)
        return _ImageResult(caption, embed_regions(self.runtime, regions.features))

    def _add_recalls(
        self, metrics: CaptionMetrics, region_embeddings: Sequence[np.ndarray], references: Sequence[Sequence[str]]
    ) -> CaptionMetrics:
        pool_count = math.ceil(len(references) / MAX_RETRIEVAL_POOL_SIZE)
        pools = [indices.tolist() for indices in np.array_split(np.arange(len(references)), pool_count)]
        pool_ranks = []
        for pool in pools:
            sentences = [tokenize_sentence(sentence) for index in pool for sentence in references[index]]
            image_indices = np.repeat(np.arange(len(pool)), [len(references[index]) for index in pool])
            scores = compute_pair_scores(
                np.stack([region_embeddings[index] for index in pool]),
                embed_words(self.runtime, sentences, self._predictor.vocabulary),
            )
            pool_ranks.append(compute_retrieval_ranks(scores, image_indices))
        image_to_text, text_to_image = (compute_recalls(np.concatenate(ranks)) for ranks in zip(*pool_ranks))
        return replace(
            metrics,
            image_to_text_r1=image_to_text[0],
            image_to_text_r5=image_to_text[1],
            image_to_text_r10=image_to_text[2],
            text_to_image_r1=text_to_image[0],
            text_to_image_r5=text_to_image[1],
            text_to_image_r10=text_to_image[2],
            ranked_among=len(pools[0]),
        )
