"""The part of training that a task supplies, and what it hands back to the pipeline."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from striate.artifacts.manifest import Manifest
from striate.evaluation.evaluator import EvaluationResult
from striate.training.context import TrainingContext
from striate.training.data import ScanPlan, TrainingData


class RescanRequired(Exception):
    """Raised by `ScanPlan.on_progress` when the scan will not fit the time budget. `plan_scan` is then called again."""


@dataclass(frozen=True, kw_only=True)
class TrainedModel:
    """A finished model, ready to save.

    Attributes:
        manifest: The task's part. The pipeline adds the metrics, the graph files, and the options, seed, date,
            versions, duration and other candidates of `training`.
        graphs: Serialized ONNX graphs by graph name, each already verified against its torch module.
        weights: By stored key.
        evaluation: On held-out images, with `scored_on`, `images`, `chose` and `unknown_classes` set.
        seen_indices: The samples that `evaluate` must leave out, as indices into `TrainingData.samples`.
    """

    manifest: Manifest
    graphs: Mapping[str, bytes]
    weights: Mapping[str, np.ndarray]
    evaluation: EvaluationResult[Any]
    seen_indices: np.ndarray


@dataclass(frozen=True, kw_only=True)
class Candidate:
    """A model that could be saved.

    Attributes:
        method: A description for people.
        validation_score: Its primary metric on held-out images, if there are any.
        selection_score: The pipeline saves the candidate with the highest, and the last of those that tie.
        build: Called for that candidate only.
    """

    method: str
    validation_score: float | None = None
    selection_score: float = 0.0
    build: Callable[[], TrainedModel]


class TrainingRecipe(ABC):
    """One task's training stages, for one run. The constructor rejects invalid options, before any image is read."""

    def __init__(self, context: TrainingContext) -> None:
        self.context = context

    @abstractmethod
    def plan_scan(self) -> ScanPlan:
        """Return how the pipeline should read the images."""

    @abstractmethod
    def train(self, data: TrainingData) -> Sequence[Candidate]:
        """Train, and return at least one candidate."""
