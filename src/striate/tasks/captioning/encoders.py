"""The alignment model's two encoders, which embed regions and words in one space."""

from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from striate.models.fpn import Standardization
from striate.tasks.captioning.vocabulary import END_INDEX

EMBEDDING_SIZE = 256
REGION_FEATURE_DROPOUT = 0.3
WORD_EMBEDDING_DROPOUT = 0.2


class RegionEncoder(nn.Module):
    """Maps features (images, regions, feature_count) to unit vectors (images, regions, EMBEDDING_SIZE)."""

    stored_names: ClassVar[dict[str, str]] = {"standardization": "standardise", "linear": "direct", "mlp": "deep"}

    def __init__(self, feature_count: int) -> None:
        super().__init__()
        hidden_size = 2 * EMBEDDING_SIZE
        self.standardization = Standardization(feature_count)
        self.linear = nn.Linear(feature_count, EMBEDDING_SIZE)
        self.mlp = nn.Sequential(
            nn.Linear(feature_count, hidden_size), nn.GELU(), nn.Linear(hidden_size, EMBEDDING_SIZE)
        )

    def forward(self, features: Tensor) -> Tensor:
        features = self.standardization(features)
        if self.training:
            # One mask covers all of an image's regions. Otherwise overlapping regions would let it be memorized.
            features = features * functional.dropout(torch.ones_like(features[:, :1]), REGION_FEATURE_DROPOUT)
        return functional.normalize(self.linear(features) + self.mlp(features), dim=2)


class WordEncoder(nn.Module):
    """Maps vocabulary indices (sentences, words) to unit vectors (sentences, words, EMBEDDING_SIZE).

    Each word's embedding is added to its context from a bidirectional LSTM. Padding gives zero vectors.
    """

    stored_names: ClassVar[dict[str, str]] = {
        "embedding": "embed",
        "forward_lstm": "onward",
        "reverse_lstm": "backward",
        "context_projection": "mix",
    }

    def __init__(self, vocabulary_size: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(vocabulary_size, EMBEDDING_SIZE)
        nn.init.normal_(self.embedding.weight, std=0.1)
        self.forward_lstm = nn.LSTM(EMBEDDING_SIZE, EMBEDDING_SIZE // 2, batch_first=True)
        self.reverse_lstm = nn.LSTM(EMBEDDING_SIZE, EMBEDDING_SIZE // 2, batch_first=True)
        self.context_projection = nn.Linear(EMBEDDING_SIZE, EMBEDDING_SIZE)

    def forward(self, word_indices: Tensor) -> Tensor:
        is_word = word_indices != END_INDEX
        positions = torch.arange(word_indices.shape[1], device=word_indices.device)
        # Each sentence is reversed within its own length, so its padding stays last, where it affects no word.
        reversed_positions = torch.where(is_word, is_word.sum(1, keepdim=True) - 1 - positions, positions)
        reversal = reversed_positions[..., None].expand(-1, -1, EMBEDDING_SIZE)

        embeddings = functional.dropout(self.embedding(word_indices), WORD_EMBEDDING_DROPOUT, self.training)
        reverse_states, _ = self.reverse_lstm(embeddings.gather(1, reversal))
        reverse_states = reverse_states.gather(1, reversal[..., : EMBEDDING_SIZE // 2])
        forward_states, _ = self.forward_lstm(embeddings)
        context = self.context_projection(torch.cat([forward_states, reverse_states], dim=2))
        return functional.normalize(embeddings + context, dim=2) * is_word[..., None]
