"""What a model stores about the groups that it trained on: hashes that confirm a name, but do not list any."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from striate.data.dataset import Sample
from striate.data.names import casefold_name

# Numbered groups are another data set's if at least this many, and this fraction, have another label than in training.
MIN_CONFLICT_COUNT = 2
MIN_CONFLICT_FRACTION = 1 / 3


@dataclass(frozen=True, eq=False)
class GroupFingerprints:
    """Recognizes the training groups by name.

    Attributes:
        name_keys: Sorted uint64 hashes of the groups' names.
        label_keys: Sorted uint64 hashes of each name with each image-level label set that occurs in its group.
    """

    name_keys: np.ndarray = field(default_factory=lambda: np.zeros(0, np.uint64))
    label_keys: np.ndarray = field(default_factory=lambda: np.zeros(0, np.uint64))

    @classmethod
    def from_samples(cls, samples: Iterable[Sample]) -> Self:
        """Build from the training samples. Those without a group add nothing."""
        pairs = _collect_group_labels(samples)
        label_keys = _hash_texts(_join_group_labels(*pair) for pair in pairs if pair[1])
        return cls(np.unique(_hash_texts(name for name, _ in pairs)), np.unique(label_keys))

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        """Parse the output of `to_arrays`, among other arrays."""
        return cls(arrays["group_keys"], arrays["group_label_keys"]) if "group_keys" in arrays else cls()

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Return the arrays by their stored names, or none if there are no groups."""
        return {"group_keys": self.name_keys, "group_label_keys": self.label_keys} if len(self) else {}

    def __len__(self) -> int:
        return len(self.name_keys)

    def merge(self, other: GroupFingerprints) -> GroupFingerprints:
        """Return fingerprints that recognize the groups of both."""
        return GroupFingerprints(
            np.union1d(self.name_keys, other.name_keys), np.union1d(self.label_keys, other.label_keys)
        )

    def find_trained_groups(self, samples: Sequence[Sample]) -> set[str]:
        """Return the groups of `samples` that were trained on.

        An equal name is taken for the same group, since the opposite error inflates a metric. The exception is where
        the labels show that two data sets merely both count their groups from 1.
        """
        pairs = list(_collect_group_labels(samples))
        is_trained = np.isin(_hash_texts(name for name, _ in pairs), self.name_keys)
        trained_pairs = [pairs[index] for index in np.flatnonzero(is_trained)]
        return set() if self._are_names_coincident(trained_pairs) else {name for name, _ in trained_pairs}

    def _are_names_coincident(self, pairs: Sequence[tuple[str, tuple[str, ...]]]) -> bool:
        """Return whether the names are bare numbers, a group has one label, and many have another one here."""
        names = {name for name, _ in pairs}
        has_one_label_per_group = len(self.label_keys) == len(self.name_keys) and len(pairs) == len(names)
        if not has_one_label_per_group or not all(name.isdecimal() and labels for name, labels in pairs):
            return False
        is_conflict = ~np.isin(_hash_texts(_join_group_labels(*pair) for pair in pairs), self.label_keys)
        return bool(is_conflict.sum() >= max(MIN_CONFLICT_COUNT, MIN_CONFLICT_FRACTION * len(pairs)))


def _collect_group_labels(samples: Iterable[Sample]) -> set[tuple[str, tuple[str, ...]]]:
    return {(sample.group, tuple(sorted(sample.image_level_labels))) for sample in samples if sample.group is not None}


def _join_group_labels(name: str, labels: Sequence[str]) -> str:
    return "\0".join([_normalize_group(name), *labels])


def _normalize_group(name: str) -> str:
    """A spreadsheet turns the id 007 into 7, and pandas into 7.0."""
    digits = name.removesuffix(".0")
    return digits.lstrip("0") if digits.isdecimal() else name


def _hash_texts(texts: Iterable[str]) -> np.ndarray:
    messages = (casefold_name(_normalize_group(text)).encode(errors="surrogatepass") for text in texts)
    return np.frombuffer(b"".join(hashlib.blake2b(message, digest_size=8).digest() for message in messages), "<u8")
