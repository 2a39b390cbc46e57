"""The LSTM that writes captions and phrases, and its beam search."""

from typing import ClassVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from striate.models.fpn import Standardization
from striate.tasks.captioning.vocabulary import END_INDEX, FIRST_WORD_INDEX, PHRASE_START_INDEX

HIDDEN_SIZE = 384
# The embedding matrix is also the output layer, which needs smaller weights than the LSTM's input does.
INPUT_EMBEDDING_GAIN = 10
FEATURE_DROPOUT = 0.4
INPUT_DROPOUT = 0.2
OUTPUT_DROPOUT = 0.3

BEAM_SIZE = 3
# Subtracted from a word's log-probability for each earlier occurrence of the trigram that it would complete.
TRIGRAM_PENALTY = 3.0
MASKED_LOG_PROB = -1e4
MAX_PHRASE_LENGTH = 8


class CaptionDecoder(nn.Module):
    """Predicts each next word from the previous words and one feature vector, which it is given at every step."""

    stored_names: ClassVar[dict[str, str]] = {
        "standardization": "standardise",
        "image_projection": "see",
        "embedding": "embed",
        "lstm": "memory",
        "output_projection": "speak",
        "output_bias": "bias",
    }

    def __init__(self, feature_count: int, vocabulary_size: int) -> None:
        super().__init__()
        self.vocabulary_size = vocabulary_size
        self.standardization = Standardization(feature_count)
        self.image_projection = nn.Sequential(nn.Dropout(FEATURE_DROPOUT), nn.Linear(feature_count, HIDDEN_SIZE))
        self.embedding = nn.Embedding(vocabulary_size, HIDDEN_SIZE)
        nn.init.normal_(self.embedding.weight, std=0.05)
        self.lstm = nn.LSTM(HIDDEN_SIZE, HIDDEN_SIZE, batch_first=True)
        self.output_projection = nn.Linear(2 * HIDDEN_SIZE, HIDDEN_SIZE)
        self.output_bias = nn.Parameter(torch.zeros(vocabulary_size))

    def forward(self, features: Tensor, word_indices: Tensor) -> Tensor:
        """Compute next-word logits with teacher forcing.

        Args:
            features: Shape (sentences, feature_count).
            word_indices: Shape (sentences, words). Each row begins with a start token.

        Returns:
            Shape (positions, vocabulary_size), with one row for each position that is not padding, in row-major order.
        """
        image_context = self.image_projection(self.standardization(features))[:, None]
        is_word = word_indices != END_INDEX
        inputs = functional.dropout(INPUT_EMBEDDING_GAIN * self.embedding(word_indices), INPUT_DROPOUT, self.training)
        hidden_states, _ = self.lstm(inputs + image_context)
        return self._compute_logits(hidden_states[is_word], image_context.expand_as(hidden_states)[is_word])

    def run_beam_search(self, features: Tensor, start_index: int, max_length: int) -> tuple[Tensor, Tensor]:
        """Find the most probable sentence, of at least one word. No branch depends on a tensor, so it can be traced.

        Args:
            features: Shape (1, feature_count).
            start_index: `SENTENCE_START_INDEX` or `PHRASE_START_INDEX`.
            max_length: The number of steps.

        Returns:
            Vocabulary indices (1, max_length), padded with `END_INDEX`, and their mean log-probability (1,).
        """
        image_context = self.image_projection(self.standardization(features)).expand(BEAM_SIZE, -1)
        token_indices = torch.arange(self.vocabulary_size, device=features.device)
        is_end = token_indices == END_INDEX
        special_token_mask = torch.where(~is_end & (token_indices < FIRST_WORD_INDEX), MASKED_LOG_PROB, 0.0)
        finished_log_probs = torch.where(is_end, 0.0, MASKED_LOG_PROB)

        hidden_state = torch.zeros_like(image_context)
        cell_state = torch.zeros_like(image_context)
        sequences = torch.full((BEAM_SIZE, 1), start_index, device=features.device)
        # The beams start equal, so all but the first are masked.
        total_log_probs = finished_log_probs[:BEAM_SIZE]
        for step in range(max_length):
            inputs = INPUT_EMBEDDING_GAIN * self.embedding(sequences[:, -1]) + image_context
            hidden_state, cell_state = self._step_lstm(inputs, hidden_state, cell_state)
            log_probs = self._compute_logits(hidden_state, image_context).log_softmax(1) + special_token_mask
            if step > 2:
                log_probs = _penalize_repeated_trigrams(log_probs, sequences)
            if step == 0:
                log_probs = log_probs + MASKED_LOG_PROB * is_end
            else:
                log_probs = torch.where(sequences[:, -1:] == END_INDEX, finished_log_probs, log_probs)

            total_log_probs, candidate_indices = (total_log_probs[:, None] + log_probs).flatten().topk(BEAM_SIZE)
            beam_indices = candidate_indices // self.vocabulary_size
            next_words = candidate_indices % self.vocabulary_size
            hidden_state = hidden_state[beam_indices]
            cell_state = cell_state[beam_indices]
            sequences = torch.cat([sequences[beam_indices], next_words[:, None]], dim=1)

        # Without length normalization, the shortest sentence would always win.
        mean_log_probs = total_log_probs / (sequences != END_INDEX).sum(1)
        # A finished sentence gets a bonus of 1 over one that `max_length` truncated.
        best_index = (mean_log_probs + (sequences[:, -1] == END_INDEX)).argmax()[None]
        return sequences[best_index, 1:], mean_log_probs[best_index]

    @torch.no_grad()
    def decode_phrases(self, region_features: np.ndarray) -> np.ndarray:
        """Map (regions, feature_count) to one phrase per region, as indices of shape (regions, MAX_PHRASE_LENGTH)."""
        rows = torch.tensor(region_features).float().split(1)
        return torch.cat([self.run_beam_search(row, PHRASE_START_INDEX, MAX_PHRASE_LENGTH)[0] for row in rows]).numpy()

    def _compute_logits(self, hidden_states: Tensor, image_context: Tensor) -> Tensor:
        outputs = self.output_projection(torch.cat([hidden_states, image_context], dim=1)).tanh() + hidden_states
        outputs = functional.dropout(outputs, OUTPUT_DROPOUT, self.training)
        return functional.linear(outputs, self.embedding.weight, self.output_bias)

    def _step_lstm(self, inputs: Tensor, hidden_state: Tensor, cell_state: Tensor) -> tuple[Tensor, Tensor]:
        """Advance `lstm` by one word, in plain operations, so that all the steps of a graph share its weights."""
        weights = dict(self.lstm.named_parameters())
        input_term = functional.linear(inputs, weights["weight_ih_l0"], weights["bias_ih_l0"])
        hidden_term = functional.linear(hidden_state, weights["weight_hh_l0"], weights["bias_hh_l0"])
        input_gate, forget_gate, cell_gate, output_gate = (input_term + hidden_term).split(HIDDEN_SIZE, 1)
        cell_state = forget_gate.sigmoid() * cell_state + input_gate.sigmoid() * cell_gate.tanh()
        return output_gate.sigmoid() * cell_state.tanh(), cell_state


def _penalize_repeated_trigrams(log_probs: Tensor, sequences: Tensor) -> Tensor:
    matches_last_bigram = (sequences[:, :-2] == sequences[:, -2:-1]) & (sequences[:, 1:-1] == sequences[:, -1:])
    return log_probs.scatter_add(1, sequences[:, 2:], -TRIGRAM_PENALTY * matches_last_bigram)
