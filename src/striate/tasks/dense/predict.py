"""The base classes of dense predictions and predictors."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import ClassVar

import numpy as np
from PIL import Image

from striate.inference.prediction import MAX_PLOT_SIZE, Prediction
from striate.inference.predictor import PredictOptions, Predictor
from striate.inference.runtime import Runtime
from striate.inference.tiling import ResizedImage
from striate.io.decode import decode_image
from striate.io.files import MAX_FILENAME_BYTES, sanitize_filename, write_image, write_unique
from striate.io.image import DecodedImage, ImageSource
from striate.io.prediction_record import record_prediction
from striate.visualization.canvas import make_canvas

CLASS_NAMES_FILE = "classes.txt"


@dataclass(frozen=True, kw_only=True)
class DensePrediction(Prediction):
    """A prediction that is drawn over its image.

    Attributes:
        classes: The model's class names, in output order.
    """

    classes: Sequence[str] = field(default=(), repr=False)

    def draw(self, image: DecodedImage, max_size: int) -> Image.Image:
        return self.draw_on_canvas(make_canvas(image, self.value_range, max_size))

    @abstractmethod
    def draw_on_canvas(self, canvas: Image.Image) -> Image.Image:
        """Return the drawing on `canvas`, an RGB image of the whole original at any scale, which may be modified."""


class DensePredictor[PredictionT: DensePrediction](Predictor[ResizedImage, PredictionT]):
    """Predicts on one image at a time, in its own aspect ratio, and in tiles if it is large."""

    supported_options: ClassVar[frozenset[str]] = frozenset({"tile"})

    def __init__(self, runtime: Runtime, options: PredictOptions | None = None) -> None:
        super().__init__(runtime, options)
        if self.options.tile:
            self.preprocessing = replace(self.preprocessing, resize_mode="scale")

    def preprocess(self, image: DecodedImage) -> ResizedImage:
        return ResizedImage.from_decoded(image, self.preprocessing)

    def get_pixels(self, preprocessed: ResizedImage) -> np.ndarray:
        return preprocessed.pixels


def write_plot(prediction: DensePrediction, source: ImageSource, output_directory: Path) -> str:
    """Write the drawn image as a JPEG, and return its stem, which no other image in `output_directory` has.

    A small image is not enlarged, so that it has the size of the masks and labels that are saved beside it.
    """
    canvas = make_canvas(decode_image(source), prediction.value_range, MAX_PLOT_SIZE, min_side=1)
    stem = sanitize_filename(Path(prediction.path or "image").stem, MAX_FILENAME_BYTES)
    path = write_image(output_directory / f"{stem}.jpg", prediction.draw_on_canvas(canvas))
    return record_prediction(output_directory, path).stem


def write_mask(mask: Image.Image, stem: str, output_directory: Path) -> None:
    """Write `masks/<stem>.png`."""
    record_prediction(output_directory, write_image(output_directory / "masks" / f"{stem}.png", mask))


def write_class_names(output_directory: Path, classes: Sequence[str]) -> None:
    """Write one class name per line, unless the same list is already there."""
    path = output_directory / CLASS_NAMES_FILE
    content = "".join(f"{' '.join(name.split())}\n" for name in classes).encode()
    if not (path.is_file() and path.read_bytes() == content):
        record_prediction(output_directory, write_unique(path, content))
