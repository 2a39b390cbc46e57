"""The interface through which explanation methods use a saved classifier, without torch."""

import difflib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from striate.artifacts.artifact import Artifact
from striate.data.classes import find_class_index
from striate.errors import InvalidParameterError, format_parameter
from striate.inference.backend import Outputs

MAX_SUGGESTIONS = 5


class ClassPrediction(Protocol):
    """The attributes of a classifier's prediction that the methods read."""

    @property
    def label(self) -> str | None: ...

    @property
    def confidence(self) -> float | None: ...

    @property
    def predicted_classes(self) -> list[str]: ...


@dataclass(frozen=True, kw_only=True)
class ExplainedClassifier:
    """A saved classifier. Every `pixels` argument is uint8 RGB at the model's input size.

    Attributes:
        score_output: The graph output that is explained. It has one value per image and class.
        compute_outputs: Runs the graph on pixels of shape (N, size, size, 3). It may be called from many threads.
        predict_batch: Runs the graph and its postprocessing on a sequence of (size, size, 3) arrays.
    """

    artifact: Artifact
    is_multilabel: bool
    score_output: str
    compute_outputs: Callable[[np.ndarray], Outputs]
    predict_batch: Callable[[Sequence[np.ndarray]], Sequence[ClassPrediction]]

    @property
    def classes(self) -> list[str]:
        return self.artifact.manifest.classes

    def compute_scores(self, pixels: np.ndarray, class_index: int) -> np.ndarray:
        """Return one class's score, of shape (N,), for pixels of shape (N, size, size, 3)."""
        return self.compute_outputs(pixels)[self.score_output].reshape(len(pixels), -1)[:, class_index]

    def get_class_index(self, label: str) -> int:
        """Return the index of the class named `label`, ignoring case unless a class matches exactly.

        Raises:
            InvalidParameterError: There is no such class.
        """
        class_index = find_class_index(self.classes, label)
        if class_index is None:
            raise InvalidParameterError(
                f"{format_parameter('label')} must be one of the model's classes, got {label!r}. "
                f"Closest matches: {format_closest_matches(label, self.classes)}."
            )
        return class_index

    def select_class(self, pixels: np.ndarray, label: str | None = None) -> int:
        """Return the index of `label` or, if it is None, of the class predicted for one (size, size, 3) image."""
        if label is None:
            (prediction,) = self.predict_batch([pixels])
            label = prediction.label or ""
        return self.get_class_index(label)


def format_closest_matches(name: str, candidates: Iterable[str]) -> str:
    """Return the `MAX_SUGGESTIONS` candidates most similar to `name`, separated by commas."""
    return ", ".join(difflib.get_close_matches(name, candidates, MAX_SUGGESTIONS, cutoff=0))
