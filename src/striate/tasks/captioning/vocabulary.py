"""Conversion between sentences in any script, words, and vocabulary indices."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

SPECIAL_TOKENS = ("<end>", "<unknown>", "<sentence>", "<phrase>")
END_INDEX = 0  # also pads a sentence
UNKNOWN_INDEX = 1
SENTENCE_START_INDEX = 2
PHRASE_START_INDEX = 3
FIRST_WORD_INDEX = len(SPECIAL_TOKENS)

MAX_VOCABULARY_WORDS = 10_000
MAX_SENTENCE_LENGTH = 60
# Pairs of a corpus size in words, and how often a word must occur in a corpus of at least that size to be learned.
MIN_OCCURRENCES_BY_CORPUS_SIZE = ((100_000, 4), (20_000, 2), (0, 1))

# Thai, Lao, Burmese, Khmer, Japanese and Chinese are written without spaces, so each character counts as a word.
_UNSPACED_CHARACTERS = (
    "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003134f"
)
_WORD_PATTERN = re.compile(f"[{_UNSPACED_CHARACTERS}]|[^\\s{_UNSPACED_CHARACTERS}]+")
_REDUNDANT_SPACE_PATTERN = re.compile(f"(?<=[{_UNSPACED_CHARACTERS}]) | (?=[{_UNSPACED_CHARACTERS}])")
_INNER_PUNCTUATION_PATTERN = re.compile(r"(?<=\w)['-](?=\w)|(?<=\d)[.,](?=\d)")


def tokenize_sentence(sentence: str) -> list[str]:
    """Split a sentence into lowercase words. Punctuation is removed, except within a word or a number."""
    text = unicodedata.normalize("NFC", sentence).lower().replace("\u2019", "'")
    inner_indices = {match.start() for match in _INNER_PUNCTUATION_PATTERN.finditer(text)}
    characters = [
        " " if unicodedata.category(character).startswith("P") and index not in inner_indices else character
        for index, character in enumerate(text)
    ]
    return _WORD_PATTERN.findall("".join(characters))


def join_words(words: Iterable[str]) -> str:
    """Join words with spaces, except beside the characters of a script that has none."""
    return _REDUNDANT_SPACE_PATTERN.sub("", " ".join(words))


def build_vocabulary(sentences: Iterable[Sequence[str]]) -> list[str]:
    """Return `SPECIAL_TOKENS`, then the frequent words of the tokenized `sentences` by descending count."""
    counts = Counter(word for sentence in sentences for word in sentence)
    min_count = next(count for corpus_size, count in MIN_OCCURRENCES_BY_CORPUS_SIZE if counts.total() >= corpus_size)
    frequent_words = [word for word, count in counts.most_common(MAX_VOCABULARY_WORDS) if count >= min_count]
    return [*SPECIAL_TOKENS, *(word for word in frequent_words if word not in SPECIAL_TOKENS)]


def encode_sentences(sentences: Sequence[Sequence[str]], vocabulary: Sequence[str]) -> np.ndarray:
    """Convert tokenized sentences to vocabulary indices.

    Returns:
        int64 of shape (sentences, length), padded with `END_INDEX`. `length` is that of the longest sentence, at least
        1 and at most `MAX_SENTENCE_LENGTH`. A word outside `vocabulary` becomes `UNKNOWN_INDEX`.
    """
    index_by_word = {word: index for index, word in enumerate(vocabulary) if index >= FIRST_WORD_INDEX}
    length = min(MAX_SENTENCE_LENGTH, max([1, *map(len, sentences)]))
    word_indices = np.full((len(sentences), length), END_INDEX, np.int64)
    for row, sentence in zip(word_indices, sentences):
        row[: len(sentence)] = [index_by_word.get(word, UNKNOWN_INDEX) for word in sentence[:length]]
    return word_indices


def decode_sentence(word_indices: Iterable[int], vocabulary: Sequence[str]) -> str:
    """Convert one row of vocabulary indices to a sentence, without its padding."""
    return join_words(vocabulary[index] for index in word_indices if index != END_INDEX)


def count_words(word_indices: np.ndarray) -> np.ndarray:
    """Return the length of each sentence in a padded array of shape (sentences, length)."""
    return np.count_nonzero(word_indices != END_INDEX, axis=1)
