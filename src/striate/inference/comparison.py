"""Comparing the results of two forms of one model, such as a saved model and its export."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Protocol, Self, runtime_checkable


@dataclass(frozen=True)
class Comparison:
    """How closely two results for one input match.

    Attributes:
        agreement: From 0 to 1: the fraction of labels, objects or pixels that are equal, or an embedding similarity.
        confidence_gap: The absolute difference between the scores behind those decisions, from 0 to 1.
    """

    agreement: float
    confidence_gap: float


class Comparable(Protocol):
    """A model's result for one input, in enough detail that a faulty graph gives a different one."""

    def compare(self, reference: Self) -> Comparison | None:
        """Return None if neither result holds anything to compare, as when two detectors both find nothing."""


@runtime_checkable
class Scorable(Protocol):
    """A `Comparable` that an image's class labels can mark as right or wrong."""

    def matches_labels(self, labels: Collection[str]) -> bool: ...
