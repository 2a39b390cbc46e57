"""Training a captioner: region features once, then the alignment model, then the decoder."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from striate.artifacts.artifact import Artifact
from striate.artifacts.manifest import MAIN_GRAPH, EpochRecord, Manifest, TrainingRecord
from striate.artifacts.weights import HEAD_PREFIX
from striate.concurrency import limit_blas_threads
from striate.data.dataset import CAPTION, Sample
from striate.errors import DatasetError, ImageError
from striate.features.buffer import FeatureBuffer, RowSpec
from striate.features.compiled_backbone import CompiledBackbone
from striate.features.extraction import open_extractor
from striate.features.image_cache import create_changed_image_error, require_unchanged_image
from striate.inference.backend import Outputs
from striate.inference.runtime import Runtime
from striate.io.image import ImageSource
from striate.logging import log_info, track_progress
from striate.models.device import Device, select_device
from striate.models.random_state import seed_torch
from striate.models.weights import get_stored_weights
from striate.models.weights_source import resolve_pretrained_weights
from striate.serialization import to_json
from striate.tasks.captioning.config import (
    DETECTOR_GRAPH,
    POOLED_MAP_OUTPUTS,
    REGION_ENCODER_GRAPH,
    WORD_ENCODER_GRAPH,
    ModelConfig,
    PostprocessingConfig,
)
from striate.tasks.captioning.evaluate import MAX_RETRIEVAL_POOL_SIZE, CaptionEvaluator, get_reference_sentences
from striate.tasks.captioning.model import BeamSearchDecoder, CaptionHead
from striate.tasks.captioning.regions import WHOLE_IMAGE_REGION, RegionDetector, RegionFeatureExtractor
from striate.tasks.captioning.time_plan import MIN_STAGE_SECONDS, TimePlan, make_time_plan
from striate.tasks.captioning.tracing import trace_main_graph, trace_region_encoder, trace_word_encoder
from striate.tasks.captioning.training_modules import AlignmentModule, CaptionCorpus, DecoderModule
from striate.tasks.captioning.vocabulary import (
    SPECIAL_TOKENS,
    build_vocabulary,
    count_words,
    encode_sentences,
    tokenize_sentence,
)
from striate.training.context import TrainingContext
from striate.training.data import ScanPlan, TrainingData
from striate.training.module import TrainingModule
from striate.training.recipe import Candidate, TrainedModel, TrainingRecipe
from striate.training.trainer import fit
from striate.training.trainer_config import TrainerConfig
from striate.transforms.preprocessing import MAX_STRIDE, Preprocessing

SUPPORTED_OPTIONS = ("net", "size", "epochs", "lr", "batch", "detector")
DEFAULT_INPUT_SIZE = 224
DEFAULT_LEARNING_RATE = 3e-3
MIN_TRAINING_IMAGES = 2
# The default batch size gives this many steps per epoch, within its range.
TARGET_STEPS_PER_EPOCH = 8
BATCH_SIZE_RANGE = (8, 128)
# A small data set gets more epochs than the default, up to `MAX_DEFAULT_EPOCHS`, to reach this many steps.
MIN_STEPS = 300
MAX_DEFAULT_EPOCHS = 100
MAX_STANDARDIZATION_IMAGES = 1000
# Beam search has enough steps for this fraction of the sentences.
SENTENCE_LENGTH_QUANTILE = 0.97
VERIFICATION_IMAGE_COUNT = 3


@dataclass(frozen=True)
class _Stage:
    """`time_fraction` is the stage's part of the time that remains for training when it starts."""

    name: str
    default_epochs: int
    time_fraction: float


ALIGNMENT_STAGE = _Stage("alignment", default_epochs=16, time_fraction=0.35)
DECODER_STAGE = _Stage("decoder", default_epochs=6, time_fraction=1.0)


class CaptioningRecipe(TrainingRecipe):
    """Trains both models on a frozen backbone, and returns one candidate."""

    def __init__(self, context: TrainingContext) -> None:
        super().__init__(context)
        config = context.config
        config.require_supported(SUPPORTED_OPTIONS, "captions")
        self._weights_source = resolve_pretrained_weights(config.net, CAPTION)
        self._detector = None if config.detector is None else RegionDetector.open(Path(config.detector))

    def plan_scan(self) -> ScanPlan:
        size = MAX_STRIDE * math.ceil((self.context.config.size or DEFAULT_INPUT_SIZE) / MAX_STRIDE)
        return ScanPlan(Preprocessing(size), inherited_fingerprints=self._weights_source.read_training_fingerprints())

    def train(self, data: TrainingData) -> Sequence[Candidate]:
        config = self.context.config
        data = data.with_holdout(MAX_RETRIEVAL_POOL_SIZE, config.seed).without_surplus_copies()
        data = data.limit_validation(MAX_RETRIEVAL_POOL_SIZE)
        train_samples = [sample for sample in data.train_samples if _tokenize_references(sample)]
        val_samples = [sample for sample in data.val_samples if _tokenize_references(sample)]
        sentences_by_image = [_tokenize_references(sample) for sample in train_samples + val_samples]
        sentences = [sentence for image_sentences in sentences_by_image for sentence in image_sentences]
        image_indices = np.repeat(np.arange(len(sentences_by_image)), list(map(len, sentences_by_image)))
        vocabulary = build_vocabulary(sentences[: np.searchsorted(image_indices, len(train_samples))])
        if len(train_samples) < MIN_TRAINING_IMAGES or len(vocabulary) == len(SPECIAL_TOKENS):
            raise DatasetError(
                f"Captioning requires at least {MIN_TRAINING_IMAGES} training images whose captions contain words, "
                f"but {self.context.dataset.name} has {len(train_samples)}."
            )

        sources = [sample.source for sample in train_samples + val_samples]
        backbone_extractor = open_extractor(self._weights_source, 0, config.device, len(sources), "none")
        # On a GPU this compiles the backbone, so one that ONNX cannot hold fails before any training.
        backbone = backbone_extractor.backbone
        extractor = RegionFeatureExtractor(backbone_extractor.backend, data.preprocessing, self._detector)
        plan = self._plan_time(extractor, backbone_extractor.cache_key, sources, len(val_samples))
        extractor = extractor.with_size(plan.input_size)
        feature_buffer = _compute_features(extractor, backbone_extractor.cache_key, sources)
        backbone_outputs = [_compute_feature_maps(extractor, source) for source in sources[:VERIFICATION_IMAGE_COUNT]]
        word_indices = encode_sentences(sentences, vocabulary)
        corpus = CaptionCorpus(feature_buffer, word_indices, image_indices, len(train_samples))

        device = select_device(config.device)
        head = _initialize_head(corpus, len(vocabulary), config.seed).to(device.torch_device)
        alignment = AlignmentModule(head, corpus, device, config.seed)
        alignment_history = self._fit_stage(ALIGNMENT_STAGE, alignment, device, plan)
        decoding = DecoderModule(head.decoder, corpus, alignment.extract_phrases(), device)
        decoder_history = self._fit_stage(DECODER_STAGE, decoding, device, plan)

        max_length = int(np.quantile(count_words(word_indices), SENTENCE_LENGTH_QUANTILE)) + 1
        model_config = ModelConfig(
            map_channels=[backbone_outputs[0][name].shape[3] for name in POOLED_MAP_OUTPUTS],
            detector_manifest=self._detector.format_manifest() if self._detector else None,
        )
        manifest = Manifest(
            task=CAPTION,
            classes=[],
            preprocessing=extractor.preprocessing,
            backbones=[backbone.config],
            model_config=to_json(model_config),
            precision=backbone.precision,
            postprocessing=to_json(PostprocessingConfig(vocabulary, max_length)),
            training=TrainingRecord(
                image_count=len(data.train_indices), device=str(device), histories=[alignment_history, decoder_history]
            ),
            weights_license=backbone.license,
        )

        def build_model() -> TrainedModel:
            graphs = self._trace_graphs(backbone, head, max_length, corpus, backbone_outputs)
            runtime = Runtime(Artifact.from_graphs(self.context.run_directory.display_path, manifest, graphs))
            evaluation = CaptionEvaluator(runtime).score_images(val_samples, data.audit)
            metrics = replace(evaluation.metrics, scored_on="val", chose="the best epoch" if val_samples else "")
            return TrainedModel(
                manifest=manifest,
                graphs=graphs,
                weights=backbone.get_stored_weights() | get_stored_weights(head, HEAD_PREFIX),
                evaluation=replace(evaluation, metrics=metrics),
                seen_indices=data.train_indices,
            )

        regions = "a detector's regions" if self._detector else "a grid of regions"
        method = f"alignment with {regions}, and an LSTM decoder, on frozen {backbone.config.name}"
        return [Candidate(method=method, build=build_model)]

    def _plan_time(
        self, extractor: RegionFeatureExtractor, backend_key: str, sources: Sequence[ImageSource], val_count: int
    ) -> TimePlan:
        context = self.context
        if not context.budget.is_limited:
            return TimePlan(extractor.preprocessing.size, reserved_seconds=0.0)
        return context.resume_state.decide_once(
            "time plan", TimePlan, lambda: make_time_plan(context, extractor, backend_key, sources, val_count)
        )

    def _fit_stage(
        self, stage: _Stage, module: TrainingModule[Any], device: Device, plan: TimePlan
    ) -> list[EpochRecord]:
        context = self.context
        config = context.config
        batch_size = config.batch or int(np.clip(module.sample_count // TARGET_STEPS_PER_EPOCH, *BATCH_SIZE_RANGE))
        min_epochs = min(MAX_DEFAULT_EPOCHS, math.ceil(MIN_STEPS * batch_size / module.sample_count))
        max_seconds = None
        if context.budget.is_limited:
            available_seconds = context.budget.get_remaining_seconds() - plan.reserved_seconds
            stage_seconds = max(MIN_STAGE_SECONDS, stage.time_fraction * available_seconds)
            max_seconds = context.resume_state.decide_once(f"{stage.name} seconds", float, lambda: stage_seconds)
        trainer_config = TrainerConfig(
            batch_size=batch_size,
            learning_rate=config.lr or DEFAULT_LEARNING_RATE,
            # More epochs would only memorize the captions, so a budget can shorten a stage but not extend it.
            max_epochs=config.epochs or max(stage.default_epochs, min_epochs),
            max_seconds=max_seconds,
            seed=config.seed,
            stage=stage.name,
        )
        log_info(f"Training the {stage.name} stage on {device}.")
        checkpoint_path = context.run_directory.get_checkpoint_path(stage.name)
        return fit(module, trainer_config, device, checkpoint_path, context.on_epoch_end).history

    def _trace_graphs(
        self,
        backbone: CompiledBackbone,
        head: CaptionHead,
        max_length: int,
        corpus: CaptionCorpus,
        backbone_outputs: Sequence[Outputs],
    ) -> dict[str, bytes]:
        graphs = {
            MAIN_GRAPH: trace_main_graph(backbone.graph, BeamSearchDecoder(head.decoder, max_length), backbone_outputs),
            REGION_ENCODER_GRAPH: trace_region_encoder(head.region_encoder, corpus.features[:VERIFICATION_IMAGE_COUNT]),
            WORD_ENCODER_GRAPH: trace_word_encoder(head.word_encoder, corpus.word_indices[:VERIFICATION_IMAGE_COUNT]),
        }
        if self._detector:
            graphs[DETECTOR_GRAPH] = self._detector.runtime.artifact.read_graph()
        return graphs


def _tokenize_references(sample: Sample) -> list[list[str]]:
    """Return the sample's tokenized sentences, without those that have no words."""
    return [words for words in map(tokenize_sentence, get_reference_sentences(sample)) if words]


def _compute_features(
    extractor: RegionFeatureExtractor, backend_key: str, sources: Sequence[ImageSource]
) -> FeatureBuffer:
    with track_progress("Computing features", len(sources)) as update_progress, limit_blas_threads():
        for index, (source, features) in enumerate(extractor.iterate_features(sources, backend_key)):
            if isinstance(features, ImageError):
                raise create_changed_image_error(source, features) from features
            if index == 0:
                feature_buffer = FeatureBuffer(len(sources), [RowSpec(features.shape, features.dtype)])
            feature_buffer.write(index, [features])
            update_progress(index + 1)
    return feature_buffer


def _compute_feature_maps(extractor: RegionFeatureExtractor, source: ImageSource) -> Outputs:
    with require_unchanged_image(source):
        return extractor.extract(source).outputs


def _initialize_head(corpus: CaptionCorpus, vocabulary_size: int, seed: int) -> CaptionHead:
    with seed_torch(seed):
        head = CaptionHead(corpus.features.shape[2], vocabulary_size)
    image_count = corpus.train_image_count
    features = corpus.features[: image_count : image_count // MAX_STANDARDIZATION_IMAGES + 1]
    head.region_encoder.standardization.fit(features)
    head.decoder.standardization.fit(features[:, WHOLE_IMAGE_REGION])
    return head
