import pytest

from striate.tasks.captioning.vocabulary import (
    SPECIAL_TOKENS,
    build_vocabulary,
    decode_sentence,
    encode_sentences,
    join_words,
    tokenize_sentence,
)

SCRIPT_CASES = [
    ("A man's T-shirt, size 2.5!", ["a", "man's", "t-shirt", "size", "2.5"], "a man's t-shirt size 2.5"),
    ("一只狗。在跑", list("一只狗在跑"), "一只狗在跑"),
    ("कुत्ता दौड़ता।", ["कुत्ता", "दौड़ता"], "कुत्ता दौड़ता"),
]
VOCABULARY = [*SPECIAL_TOKENS, "a", "dog"]


@pytest.mark.parametrize(("sentence", "words", "joined"), SCRIPT_CASES)
def test_words_are_split_and_joined_in_any_script(sentence, words, joined):
    assert tokenize_sentence(sentence) == words
    assert join_words(words) == joined


def test_vocabulary_is_ordered_by_count_without_repeating_special_tokens():
    assert build_vocabulary([["dog", "a"], ["a", "<end>"]]) == VOCABULARY


@pytest.mark.parametrize(
    ("filler_count", "expected"), [(10, ["a", "twice", "once"]), (20_000, ["a", "twice"]), (100_000, ["a"])]
)
def test_minimum_word_count_rises_with_corpus_size(filler_count, expected):
    assert build_vocabulary([["a"] * filler_count, ["once", "twice", "twice"]]) == [*SPECIAL_TOKENS, *expected]


def test_encoding_pads_and_marks_unknown_words():
    assert encode_sentences([["a", "cat", "<end>"], ["dog"]], VOCABULARY).tolist() == [[4, 1, 1], [5, 0, 0]]


@pytest.mark.parametrize(("word_count", "expected_length"), [(0, 1), (61, 60)])
def test_encoded_length_is_bounded(word_count, expected_length):
    assert encode_sentences([["a"] * word_count], VOCABULARY).shape == (1, expected_length)


def test_decoding_drops_padding():
    assert decode_sentence([4, 5, 0, 0], VOCABULARY) == "a dog"
