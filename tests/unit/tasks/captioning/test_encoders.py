import torch

from striate.models.random_state import seed_torch
from striate.tasks.captioning.encoders import WordEncoder


def test_padding_does_not_change_word_embeddings():
    with seed_torch(0):
        encoder = WordEncoder(9).eval()
    padded_embeddings = encoder(torch.tensor([[4, 5, 6, 0, 0]]))
    torch.testing.assert_close(padded_embeddings[:, :3], encoder(torch.tensor([[4, 5, 6]])))
    assert not padded_embeddings[:, 3:].any()
