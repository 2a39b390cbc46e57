"""What a task provides: a small base class, and one mixin per optional capability.

Shared code asks `isinstance(task, PredictMixin)`, and never compares task names. A task's class lives in its package's
`__init__.py` and is the torch boundary: the methods that need torch import their module when they are called.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from striate.artifacts.artifact import Artifact
from striate.data.dataset import TASK_ANNOTATION_KINDS, AnnotationKind, Dataset, TaskName
from striate.evaluation.evaluator import Evaluator
from striate.evaluation.metrics import Metrics
from striate.export.verification import VerificationSet, collect_verification_images
from striate.inference.backend import Backend
from striate.inference.predictor import PredictOptions, Predictor
from striate.inference.runtime import Runtime
from striate.io.image import ImageSource
from striate.serialization import JsonRecord, json_field
from striate.structures.mask_encoding import MaskEncoding

if TYPE_CHECKING:
    from torch import nn

    from striate.explain.explanation import ExplainRequest, Explanation
    from striate.training.context import TrainingContext
    from striate.training.recipe import TrainingRecipe


class Task(ABC):
    """A kind of model. Every task trains, evaluates, exports and converts to torch.

    Attributes:
        name: The value of `task=`, and of `task` in the manifest.
        metrics_type: The dataclass of `evaluate` and of the manifest's metrics.
        embedded_graph_names: The graphs, besides the main one, that an export needs.
    """

    name: ClassVar[TaskName]
    metrics_type: ClassVar[type[Metrics]]
    embedded_graph_names: ClassVar[tuple[str, ...]] = ()

    @property
    def annotation_kind(self) -> AnnotationKind:
        """The annotations that the task learns from."""
        return TASK_ANNOTATION_KINDS[self.name]

    @abstractmethod
    def create_recipe(self, context: TrainingContext) -> TrainingRecipe:
        """Return the training stages for one run."""

    @abstractmethod
    def create_evaluator(self, runtime: Runtime, options: PredictOptions) -> Evaluator[Any]:
        """Return what scores a saved model."""

    @abstractmethod
    def build_verification_set(self, runtime: Runtime, dataset: Dataset | None, max_count: int) -> VerificationSet:
        """Return up to `max_count` inputs on which an export must match the saved model."""

    @abstractmethod
    def load_torch_module(self, artifact: Artifact, user_module: nn.Module | None) -> nn.Module:
        """Return the saved model as a module in evaluation mode, with the contract that `Model.to_torch` states.

        Args:
            user_module: An instance of the user's own network, if the model was trained from one.
        """

    def get_mask_encoding(self, artifact: Artifact) -> MaskEncoding | None:
        """Return how the training masks were decoded, so that later masks are read the same way."""
        return None


class PredictMixin(ABC):
    """A task whose models take images."""

    @abstractmethod
    def create_predictor(self, runtime: Runtime, options: PredictOptions | None = None) -> Predictor[Any, Any]:
        """Return a predictor. This is cheap, since the graphs belong to `runtime`."""

    @abstractmethod
    def create_torch_backend(self, artifact: Artifact, device_name: str) -> Backend:
        """Return the main graph as a torch module on a device, with the same inputs and outputs."""

    def build_verification_set(self, runtime: Runtime, dataset: Dataset | None, max_count: int) -> VerificationSet:
        return collect_verification_images(self.create_predictor, runtime, dataset, max_count)


class ExplainMixin(ABC):
    """A task with explanation methods."""

    @abstractmethod
    def explain(self, runtime: Runtime, request: ExplainRequest) -> Explanation:
        """Run the requested method, or the task's default one."""


class RegionProposalMixin(ABC):
    """A task whose models can give another task the regions of an image."""

    @abstractmethod
    def propose_regions(self, runtime: Runtime, source: ImageSource) -> np.ndarray:
        """Return every candidate box, best first: shape (boxes, 4), as x0, y0, x1, y1 in fractions of the image."""


@dataclass(frozen=True, kw_only=True)
class SearchResult(JsonRecord):
    """One ranked image. Also the dictionary that `search --json` prints.

    Attributes:
        path: The image's file, or None for an image in memory.
        index: Its position among the inputs.
        score: How well it fits the query; higher is better. None if it could not be read.
        error: Why it could not be read.
    """

    path: str | None = json_field("path")
    index: int = json_field("index")
    score: float | None = json_field("score", default=None, omit_none=True)
    error: str | None = json_field("error", default=None, omit_none=True)


class SearchMixin(ABC):
    """A task whose models rank images by text."""

    @abstractmethod
    def search(
        self, runtime: Runtime, sources: Iterable[ImageSource], text: str, top: int | None
    ) -> list[SearchResult]:
        """Return the `top` best images, or all if it is None or 0, followed by the unreadable ones."""


@dataclass(frozen=True, kw_only=True)
class GenerateOptions:
    """The options of `Model.generate`, which documents them."""

    count: int
    seed: int
    label: str | None = None
    grid: bool = False
    interpolate: bool = False


class GenerateMixin(ABC):
    """A task whose models produce images."""

    @abstractmethod
    def generate(self, runtime: Runtime, options: GenerateOptions) -> np.ndarray:
        """Return uint8 RGB of shape (count, size, size, 3), or one (height, width, 3) image for a grid."""

    @abstractmethod
    def write_samples(self, runtime: Runtime, options: GenerateOptions, output_directory: Path) -> Sequence[Path]:
        """Write the images as PNG files, without overwriting any, and return their paths."""
