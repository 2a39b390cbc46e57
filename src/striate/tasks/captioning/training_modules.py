"""The two training stages: aligning words with regions, and then predicting the next word."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from striate.features.buffer import FeatureBuffer
from striate.models.device import Device
from striate.tasks.captioning.alignment import assign_words_to_regions
from striate.tasks.captioning.decoder import CaptionDecoder
from striate.tasks.captioning.model import CaptionHead
from striate.tasks.captioning.regions import WHOLE_IMAGE_REGION
from striate.tasks.captioning.vocabulary import (
    END_INDEX,
    FIRST_WORD_INDEX,
    PHRASE_START_INDEX,
    SENTENCE_START_INDEX,
    UNKNOWN_INDEX,
    count_words,
)
from striate.training.module import TrainingModule, ValidationResult

LOGIT_SCALE = 30.0
# An image's sentences in one step share the cost of encoding its regions.
SENTENCES_PER_IMAGE = 2
# The probability of replacing a word by the unknown token in training.
WORD_DROPOUT = 0.1
CONTINUITY_BONUS = 0.1
# The decoder learns at most this many phrases per sentence, unless that is fewer than `MIN_PHRASE_LIMIT` in all.
PHRASES_PER_SENTENCE = 0.25
MIN_PHRASE_LIMIT = 2000
MAX_VAL_IMAGES = 500
IMAGES_PER_CHUNK = 128
SEQUENCES_PER_CHUNK = 256
# The shortest sequences of a batch run apart from the others. Otherwise half the LSTM's time would go to padding.
SHORT_SEQUENCE_FRACTION = 0.75


@dataclass(frozen=True)
class CaptionCorpus:
    """The training images followed by the validation images, each with at least one sentence.

    Attributes:
        feature_buffer: Each image's region features, of shape (regions, features).
        word_indices: Shape (sentences, words), padded with `END_INDEX`.
        image_indices: The image of each sentence, in ascending order.
        train_image_count: How many of the images are for training.
    """

    feature_buffer: FeatureBuffer
    word_indices: np.ndarray
    image_indices: np.ndarray
    train_image_count: int

    @property
    def features(self) -> np.ndarray:
        """Shape (images, regions, features)."""
        return self.feature_buffer.arrays[0]

    @property
    def val_image_indices(self) -> np.ndarray:
        """The images that validate each epoch."""
        return np.arange(self.train_image_count, len(self.features))[:MAX_VAL_IMAGES]


class RegionPhrase(NamedTuple):
    """Consecutive words of a sentence that the alignment model assigns to one region, with their mean similarity."""

    image_index: int
    region_index: int
    word_indices: np.ndarray
    similarity: float


class CaptionBatch(NamedTuple):
    """Float32 features, and the vocabulary indices that go with them."""

    features: Tensor
    word_indices: Tensor


class AlignmentModule(TrainingModule[CaptionBatch]):
    """Each sentence must score higher with its own image than with the batch's other images, and the reverse.

    A softmax over the mismatched pairs replaces the paper's hinge loss, since it learns much faster.
    """

    def __init__(self, head: CaptionHead, corpus: CaptionCorpus, device: Device, seed: int) -> None:
        self.network = nn.ModuleList([head.region_encoder, head.word_encoder])
        self.sample_count = corpus.train_image_count
        self.val_sample_count = len(corpus.val_image_indices)
        self._head = head
        self._corpus = corpus
        self._device = device
        self._seed = seed
        self._sentence_counts = np.bincount(corpus.image_indices)
        self._first_sentence_indices = np.cumsum(self._sentence_counts) - self._sentence_counts

    def prepare_epoch(self, epoch: int) -> Callable[[np.ndarray], CaptionBatch]:
        return lambda image_indices: self._make_batch(image_indices, epoch)

    def compute_loss(self, batch: CaptionBatch) -> Tensor:
        return _compute_contrastive_loss(self._compute_logits(batch))

    def validate(self, epochs_completed: float) -> ValidationResult:
        """The metric is the fraction of sentences whose own image scores highest among those of its chunk."""
        image_indices = self._corpus.val_image_indices
        if len(image_indices) < 2:
            return ValidationResult()
        losses = []
        is_correct = []
        for chunk in _split_into_chunks(image_indices, IMAGES_PER_CHUNK):
            logits = self._compute_logits(self._make_batch(chunk, epoch=0))
            losses.append(_compute_contrastive_loss(logits).item())
            is_correct += (logits.argmax(0).cpu().numpy() == np.arange(len(chunk)).repeat(SENTENCES_PER_IMAGE)).tolist()
        return ValidationResult(float(np.mean(losses)), float(np.mean(is_correct)), "in-batch recall at 1")

    def extract_phrases(self) -> list[RegionPhrase]:
        """Return the best-aligned phrases of the training images, by descending similarity."""
        phrases = []
        for chunk in _split_into_chunks(np.arange(self.sample_count), IMAGES_PER_CHUNK):
            with self._device.activate(), torch.no_grad(), self._device.autocast():
                batch = self._make_batch(chunk, epoch=0)
                regions = self._head.region_encoder(batch.features).repeat_interleave(SENTENCES_PER_IMAGE, 0)
                words = self._head.word_encoder(batch.word_indices)
                similarities = (words @ regions.transpose(1, 2)).float().cpu().numpy()
            assignments = assign_words_to_regions(similarities, CONTINUITY_BONUS)
            image_indices = chunk.repeat(SENTENCES_PER_IMAGE).tolist()
            for index, word_indices in enumerate(batch.word_indices.cpu().numpy()):
                phrases += _split_sentence(image_indices[index], word_indices, assignments[index], similarities[index])
        max_count = max(MIN_PHRASE_LIMIT, int(PHRASES_PER_SENTENCE * len(self._corpus.word_indices)))
        return sorted(phrases, key=lambda phrase: -phrase.similarity)[:max_count]

    def _make_batch(self, image_indices: np.ndarray, epoch: int) -> CaptionBatch:
        """Take `SENTENCES_PER_IMAGE` consecutive sentences of each image, cycling through them over the epochs."""
        images = image_indices[:, None]
        offsets = images + self._seed + SENTENCES_PER_IMAGE * epoch + np.arange(SENTENCES_PER_IMAGE)
        sentence_indices = self._first_sentence_indices[images] + offsets % self._sentence_counts[images]
        word_indices = _trim_padding(self._corpus.word_indices[sentence_indices.ravel()])
        features = self._corpus.features[image_indices]
        return CaptionBatch(self._device.to_tensor(features).float(), self._device.to_tensor(word_indices))

    def _compute_logits(self, batch: CaptionBatch) -> Tensor:
        """Return `compute_pair_scores` times `LOGIT_SCALE`, of shape (images, sentences)."""
        features, word_indices = batch
        is_word = word_indices != END_INDEX
        if self.network.training:
            # The mask is drawn on the CPU, so that every device draws the same one.
            is_dropped = torch.rand(word_indices.shape).to(word_indices.device) < WORD_DROPOUT
            word_indices = torch.where(is_word & is_dropped, UNKNOWN_INDEX, word_indices)
        regions = self._head.region_encoder(features)
        words = self._head.word_encoder(word_indices)[is_word]
        similarities = (regions.transpose(0, 1).flatten(0, 1) @ words.T).unflatten(0, (regions.shape[1], -1))
        best_similarities = similarities.max(0).values.float()
        sentence_indices = is_word.nonzero()[:, 0]
        sums = best_similarities.new_zeros(len(features), len(word_indices))
        sums = sums.index_add(1, sentence_indices, best_similarities)
        return LOGIT_SCALE * sums / is_word.sum(1).clamp(min=1)


class DecoderModule(TrainingModule[list[CaptionBatch]]):
    """Learns each sentence from its whole image's features, and each phrase from its region's."""

    def __init__(
        self, decoder: CaptionDecoder, corpus: CaptionCorpus, phrases: list[RegionPhrase], device: Device
    ) -> None:
        self.network = decoder
        self._features = corpus.features
        self._device = device

        # One entry per sequence: all the sentences, then the phrases.
        sentence_count, max_length = corpus.word_indices.shape
        padded_phrases = np.full((len(phrases), max_length), END_INDEX)
        for row, phrase in zip(padded_phrases, phrases):
            row[: len(phrase.word_indices)] = phrase.word_indices
        self._word_indices = np.concatenate([corpus.word_indices, padded_phrases])
        self._image_indices = np.array([*corpus.image_indices, *(phrase.image_index for phrase in phrases)])
        sentence_regions = np.full(sentence_count, WHOLE_IMAGE_REGION)
        self._region_indices = np.array([*sentence_regions, *(phrase.region_index for phrase in phrases)])

        self._train_indices = np.flatnonzero(self._image_indices < corpus.train_image_count)
        self._val_indices = np.flatnonzero(np.isin(self._image_indices, corpus.val_image_indices))
        self.sample_count = len(self._train_indices)
        self.val_sample_count = len(self._val_indices)

    def prepare_epoch(self, epoch: int) -> Callable[[np.ndarray], list[CaptionBatch]]:
        return lambda sample_indices: self._make_batch(self._train_indices[sample_indices])

    def compute_loss(self, batch: list[CaptionBatch]) -> Tensor:
        return functional.cross_entropy(*self._compute_logits_and_targets(batch))

    def validate(self, epochs_completed: float) -> ValidationResult:
        if self.val_sample_count == 0:
            return ValidationResult()
        losses = []
        is_correct = []
        for chunk in _split_into_chunks(self._val_indices, SEQUENCES_PER_CHUNK):
            logits, targets = self._compute_logits_and_targets(self._make_batch(chunk))
            losses.append(functional.cross_entropy(logits, targets).item())
            is_correct += (logits.argmax(1) == targets).tolist()
        return ValidationResult(float(np.mean(losses)), float(np.mean(is_correct)), "next-word accuracy")

    def _make_batch(self, sequence_indices: np.ndarray) -> list[CaptionBatch]:
        """Return the short sequences and the long ones, each between a start token and an end token."""
        sorted_indices = sequence_indices[np.argsort(count_words(self._word_indices[sequence_indices]))]
        short_count = int(SHORT_SEQUENCE_FRACTION * len(sorted_indices))
        buckets = []
        for indices in filter(len, np.split(sorted_indices, [short_count])):
            region_indices = self._region_indices[indices]
            start_tokens = np.where(region_indices == WHOLE_IMAGE_REGION, SENTENCE_START_INDEX, PHRASE_START_INDEX)
            end_tokens = np.full(len(indices), END_INDEX)
            word_indices = np.column_stack([start_tokens, _trim_padding(self._word_indices[indices]), end_tokens])
            features = self._features[self._image_indices[indices], region_indices]
            buckets.append(CaptionBatch(self._device.to_tensor(features).float(), self._device.to_tensor(word_indices)))
        return buckets

    def _compute_logits_and_targets(self, batch: list[CaptionBatch]) -> tuple[Tensor, Tensor]:
        logits = []
        targets = []
        for features, word_indices in batch:
            inputs = word_indices[:, :-1]
            logits.append(self.network(features, inputs))
            targets.append(word_indices[:, 1:][inputs != END_INDEX])
        return torch.cat(logits).float(), torch.cat(targets)


def _compute_contrastive_loss(logits: Tensor) -> Tensor:
    """`logits` has shape (images, sentences), with each image's `SENTENCES_PER_IMAGE` sentences adjacent."""
    image_indices = torch.arange(len(logits), device=logits.device)
    text_to_image_loss = functional.cross_entropy(logits.T, image_indices.repeat_interleave(SENTENCES_PER_IMAGE))
    # An image's first sentence competes with the other images' first sentences only, and so on.
    image_to_text_loss = functional.cross_entropy(
        logits.unflatten(1, (-1, SENTENCES_PER_IMAGE)), image_indices[:, None].expand(-1, SENTENCES_PER_IMAGE)
    )
    return text_to_image_loss + image_to_text_loss


def _split_sentence(
    image_index: int, word_indices: np.ndarray, region_indices: np.ndarray, similarities: np.ndarray
) -> list[RegionPhrase]:
    """Return a sentence's runs of two or more known words that share a region other than the whole image."""
    length = np.count_nonzero(word_indices != END_INDEX)
    phrases = []
    for positions in np.split(np.arange(length), np.flatnonzero(np.diff(region_indices[:length])) + 1):
        region_index = int(region_indices[positions[0]])
        words = word_indices[positions]
        if len(words) > 1 and region_index != WHOLE_IMAGE_REGION and (words >= FIRST_WORD_INDEX).all():
            similarity = float(similarities[positions, region_index].mean())
            phrases.append(RegionPhrase(image_index, region_index, words, similarity))
    return phrases


def _split_into_chunks(indices: np.ndarray, max_size: int) -> list[np.ndarray]:
    return np.array_split(indices, len(indices) // max_size + 1)


def _trim_padding(word_indices: np.ndarray) -> np.ndarray:
    return word_indices[:, : max(1, int(count_words(word_indices).max()))]
