import pytest
import torch

from striate.models.random_state import seed_torch
from striate.tasks.captioning.decoder import CaptionDecoder
from striate.tasks.captioning.vocabulary import END_INDEX, FIRST_WORD_INDEX, SENTENCE_START_INDEX


@pytest.fixture
def decoder():
    with seed_torch(0):
        return CaptionDecoder(feature_count=6, vocabulary_size=9).eval().requires_grad_(False)


def test_beam_search_log_probability_matches_teacher_forcing(decoder):
    features = torch.linspace(-1, 1, 6)[None]
    word_indices, mean_log_prob = decoder.run_beam_search(features, SENTENCE_START_INDEX, 3)
    sequence = torch.cat([torch.tensor([[SENTENCE_START_INDEX]]), word_indices], dim=1)
    log_probs = decoder(features, sequence[:, :-1]).log_softmax(1)
    total = log_probs.gather(1, word_indices[:, : len(log_probs)].T).sum()
    assert mean_log_prob.item() == pytest.approx(float(total / (sequence != END_INDEX).sum()), abs=1e-4)


def test_beam_search_starts_with_a_word_when_special_tokens_are_likelier(decoder):
    decoder.output_bias[:FIRST_WORD_INDEX] = 20
    word_indices, _ = decoder.run_beam_search(torch.zeros(1, 6), SENTENCE_START_INDEX, 4)
    assert word_indices[0, 0] >= FIRST_WORD_INDEX
    assert word_indices[0, 1:].tolist() == [END_INDEX] * 3


def test_beam_search_penalizes_repeated_trigrams(decoder):
    # Every step then has the same distribution, in which one word leads by less than the penalty.
    decoder.embedding.weight.zero_()
    decoder.output_bias.copy_(torch.tensor([-50, 0, 0, 0, 2, 0, 0, 0, 0]))
    word_indices, _ = decoder.run_beam_search(torch.zeros(1, 6), SENTENCE_START_INDEX, 4)
    assert word_indices[0].tolist().count(FIRST_WORD_INDEX) == 3
