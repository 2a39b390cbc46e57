"""Captions from a saved model's main graph, without torch."""

import math
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from striate.inference.backend import Outputs
from striate.inference.prediction import Prediction, Row
from striate.inference.predictor import PREVIEW_SIZE, PredictOptions, Predictor, Saver
from striate.inference.runtime import Runtime
from striate.io.decode import decode_image
from striate.io.files import sanitize_filename, write_image, write_unique
from striate.io.image import DecodedImage, ImageSource
from striate.io.prediction_record import record_prediction
from striate.serialization import JsonObject
from striate.tasks.captioning.alignment import embed_regions
from striate.tasks.captioning.comparison import ComparableCaption, DecoderSubgraph
from striate.tasks.captioning.config import LOG_PROB_OUTPUT, POOLED_MAP_OUTPUTS, WORDS_OUTPUT, PostprocessingConfig
from striate.tasks.captioning.regions import GRID_BOXES, pool_region_features
from striate.tasks.captioning.vocabulary import decode_sentence
from striate.visualization.canvas import make_canvas
from striate.visualization.text import add_caption

MAX_SAVED_STEM_LENGTH = 200


@dataclass(frozen=True, kw_only=True)
class CaptionPrediction(Prediction):
    """A captioner's result for one image.

    Attributes:
        caption: In lowercase and without punctuation.
        confidence: The geometric mean of its words' probabilities.
    """

    caption: str | None = None
    confidence: float | None = None

    def draw(self, image: DecodedImage, max_size: int) -> Image.Image:
        """Return `image` with the caption in a strip below it."""
        captioned = add_caption(make_canvas(image, self.value_range, max_size), self.caption or "")
        captioned.thumbnail((max_size, max_size))
        return captioned

    def get_categories(self) -> list[str]:
        return [self.caption or ""]

    def _get_json_fields(self) -> JsonObject:
        return {"caption": self.caption, "confidence": self.confidence}

    def _get_table_cells(self) -> list[Row]:
        return [self._get_json_fields()]


class CaptionPredictor(Predictor[np.ndarray, CaptionPrediction]):
    """Captions one image per call of the main graph, which holds the whole beam search.

    Attributes:
        vocabulary: The model's words, by index.
    """

    prediction_type = CaptionPrediction

    def __init__(self, runtime: Runtime, options: PredictOptions | None = None) -> None:
        super().__init__(runtime, options)
        self.vocabulary = PostprocessingConfig.from_artifact(runtime.artifact).vocabulary
        self._decoder = DecoderSubgraph(runtime.artifact)

    @property
    def columns(self) -> list[str]:
        return ["path", "caption", "confidence", "error"]

    def preprocess(self, image: DecodedImage) -> np.ndarray:
        return self.preprocessing.apply(image)

    def get_pixels(self, preprocessed: np.ndarray) -> np.ndarray:
        return preprocessed

    def predict_batch(self, inputs: Sequence[np.ndarray]) -> list[CaptionPrediction]:
        return [
            CaptionPrediction(caption=self.decode_caption(outputs), confidence=round(_compute_confidence(outputs), 4))
            for outputs in (self.runtime.backend(pixels[None]) for pixels in inputs)
        ]

    def decode_caption(self, outputs: Outputs) -> str:
        """Return the caption in the main graph's outputs for one image."""
        return decode_sentence(outputs[WORDS_OUTPUT][0], self.vocabulary)

    def predict_comparable(self, preprocessed: np.ndarray) -> ComparableCaption:
        outputs = self.runtime.backend(preprocessed[None])
        return ComparableCaption(
            word_indices=outputs[WORDS_OUTPUT][0],
            confidence=_compute_confidence(outputs),
            mean_feature_maps={name: outputs[name].mean(axis=(1, 2), keepdims=True) for name in POOLED_MAP_OUTPUTS},
            region_embeddings=embed_regions(self.runtime, pool_region_features(outputs, GRID_BOXES)),
            decoder=self._decoder,
        )

    def open_saver(self, output_directory: Path) -> AbstractContextManager[Saver[CaptionPrediction]]:
        """Each prediction becomes a captioned JPEG and a text file with the same stem."""

        def save_prediction(prediction: CaptionPrediction, source: ImageSource) -> None:
            stem = sanitize_filename(Path(prediction.path or "image").stem, MAX_SAVED_STEM_LENGTH)
            captioned = prediction.draw(decode_image(source), PREVIEW_SIZE)
            image_path = record_prediction(output_directory, write_image(output_directory / f"{stem}.jpg", captioned))
            text_path = write_unique(image_path.with_suffix(".txt"), f"{prediction.caption}\n".encode())
            record_prediction(output_directory, text_path)

        return nullcontext(save_prediction)


def _compute_confidence(outputs: Outputs) -> float:
    return math.exp(outputs[LOG_PROB_OUTPUT][0])
