"""Streaming prediction: any number of images, in input order, in constant memory, on every core."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar

import numpy as np
from PIL import Image

from striate.concurrency import map_in_threads
from striate.errors import ImageError, InvalidParameterError, format_parameter
from striate.inference.comparison import Comparable
from striate.inference.prediction import Prediction
from striate.inference.runtime import Runtime
from striate.io.image import DecodedImage, ImageSource

# Small images go to a thread several at a time, or the hand-over costs a tenth of the throughput.
MIN_PIXELS_PER_CHUNK = 16 * 96 * 96
MIN_CONFIDENCE = 0.01
PREVIEW_SIZE = 1024

type Saver[PredictionT] = Callable[[PredictionT, ImageSource], None]


@dataclass(frozen=True)
class PredictOptions:
    """The options of `predict`.

    Attributes:
        crops: How many views of the image a classifier averages: 1, 2 or 10.
        confidence: The minimum score of an object, in place of the saved threshold.
        tile: Keep the training images' scale, whatever the image's size.
    """

    crops: int = 1
    confidence: float | None = None
    tile: bool = False

    def __post_init__(self) -> None:
        if self.crops not in (1, 2, 10):
            raise InvalidParameterError(f"{format_parameter('crops')} must be 1, 2 or 10, got {self.crops!r}.")
        if self.confidence is not None and not MIN_CONFIDENCE <= self.confidence <= 1:
            raise InvalidParameterError(
                f"{format_parameter('confidence')} must be in [{MIN_CONFIDENCE}, 1], got {self.confidence:g}."
            )

    def require_supported(self, supported_names: frozenset[str], task_name: str) -> None:
        """Raise `InvalidParameterError` if an option outside `supported_names` is set. None is silently ignored."""
        is_set = {"crops": self.crops != 1, "confidence": self.confidence is not None, "tile": self.tile}
        for name, value in is_set.items():
            if value and name not in supported_names:
                raise InvalidParameterError(
                    f"{format_parameter(name)} does not apply to a model whose task is {task_name!r}. Leave it out."
                )


class Predictor[InputT, PredictionT: Prediction](ABC):
    """Turns images into one task's predictions. An instance may be used from many threads.

    `InputT` is a preprocessed image: all that `predict_batch` needs, at the graph's input size.

    Attributes:
        preprocessing: The manifest's. A subclass replaces it where an option changes how images are resized.
    """

    prediction_type: type[PredictionT]
    supported_options: ClassVar[frozenset[str]] = frozenset()

    def __init__(self, runtime: Runtime, options: PredictOptions | None = None) -> None:
        self.runtime = runtime
        self.manifest = runtime.manifest
        self.preprocessing = runtime.manifest.preprocessing
        self.options = options or PredictOptions()
        self.options.require_supported(self.supported_options, self.manifest.task)

    @property
    @abstractmethod
    def columns(self) -> list[str]:
        """The columns of the result table, from `path` to `error`."""

    @abstractmethod
    def preprocess(self, image: DecodedImage) -> InputT:
        """Resize and convert one image. Raises `ImageError` if it cannot be used."""

    @abstractmethod
    def get_pixels(self, preprocessed: InputT) -> np.ndarray:
        """Return the uint8 RGB pixels, of shape (height, width, 3), in a preprocessed image."""

    @abstractmethod
    def predict_batch(self, inputs: Sequence[InputT]) -> list[PredictionT]:
        """Run the model and its postprocessing. The caller fills in the fields of the `Prediction` base class."""

    @abstractmethod
    def predict_comparable(self, preprocessed: InputT) -> Comparable:
        """Return the result by which an export is verified against the saved model."""

    @abstractmethod
    def open_saver(self, output_directory: Path) -> AbstractContextManager[Saver[PredictionT]]:
        """Return a context that yields what `save=` does with each successful prediction and its image."""

    def load_input(self, source: ImageSource) -> InputT:
        """Decode and preprocess one image."""
        return self.preprocess(self.preprocessing.decode(source))

    def predict_image(self, image: DecodedImage, path: str | None = None) -> PredictionT:
        """Predict on one decoded image, in the calling thread."""
        (prediction,) = self.predict_batch([self.preprocess(image)])
        return replace(prediction, path=path, value_range=self.preprocessing.value_range)

    def render_preview(self, image: DecodedImage) -> Image.Image:
        """Return the picture that the server shows for `image`, using forward passes only."""
        return self.predict_image(image).draw(image, PREVIEW_SIZE)

    def stream(self, sources: Iterable[ImageSource], keep_images: bool = False) -> Iterator[PredictionT]:
        """Yield one prediction per source, in order. An unreadable image gets a prediction with `error` set.

        Args:
            sources: Consumed lazily.
            keep_images: Let predictions refer to their in-memory images, and not only to their files.
        """
        chunk_size = max(self.runtime.backend.batch_size, MIN_PIXELS_PER_CHUNK // self.preprocessing.size**2)
        chunks = itertools.batched(sources, chunk_size)
        for predictions in map_in_threads(lambda chunk: self._predict_chunk(chunk, keep_images), chunks):
            yield from predictions

    def _predict_chunk(self, sources: Sequence[ImageSource], keep_images: bool) -> list[PredictionT]:
        predictions = {}
        inputs = {}
        for index, source in enumerate(sources):
            try:
                inputs[index] = self.load_input(source)
            except ImageError as error:
                predictions[index] = self.prediction_type(error=str(error))
        if inputs:
            predictions.update(zip(inputs, self.predict_batch(list(inputs.values()))))
        return [self._attach_source(predictions[index], source, keep_images) for index, source in enumerate(sources)]

    def _attach_source(self, prediction: PredictionT, source: ImageSource, keep_images: bool) -> PredictionT:
        value_range = self.preprocessing.value_range
        if isinstance(source, Path):
            return replace(prediction, path=str(source), source=source.absolute(), value_range=value_range)
        return replace(prediction, source=source if keep_images else None, value_range=value_range)
