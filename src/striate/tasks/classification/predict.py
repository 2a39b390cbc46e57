"""A classifier's predictions."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import numpy as np
from PIL import Image

from striate.inference.backend import Outputs
from striate.inference.comparison import Comparison
from striate.inference.prediction import Prediction, Row, SpecialCategory
from striate.inference.predictor import PredictOptions, Predictor, Saver
from striate.inference.runtime import Runtime
from striate.inference.sorting import ImageSorter
from striate.io.image import DecodedImage
from striate.serialization import JsonObject
from striate.tasks.classification.config import OOD_SCORE_OUTPUT, PROBABILITIES_OUTPUT, PostprocessingConfig
from striate.visualization.canvas import make_canvas
from striate.visualization.text import add_caption

# With more classes than this, results also name the next most probable ones.
MAX_CLASSES_WITHOUT_TOP5 = 20
TEN_CROP_FRACTION = 224 / 256  # as in AlexNet


@dataclass(frozen=True, kw_only=True)
class ClassificationPrediction(Prediction):
    """The classes of one image.

    Attributes:
        label: The predicted class. For a multi-label model, the most probable one.
        confidence: The calibrated probability of `label`.
        probabilities: The probability of every class, by name.
        unfamiliar: Whether the image is out of distribution, so that `label` should not be trusted.
        unfamiliarity: The out-of-distribution score, which is 1 at the threshold. None if the model has no threshold.
        labels: For a multi-label model, every class that reaches its threshold. Otherwise None.
    """

    label: str | None = None
    confidence: float | None = None
    probabilities: dict[str, float] = field(default_factory=dict, repr=False)
    unfamiliar: bool = False
    unfamiliarity: float | None = None
    labels: list[str] | None = None

    @property
    def top5(self) -> list[str]:
        """The five most probable classes, in descending order."""
        return sorted(self.probabilities, key=self.probabilities.__getitem__, reverse=True)[:5]

    @property
    def predicted_classes(self) -> list[str]:
        """`labels` for a multi-label model, and otherwise `label` alone."""
        if self.labels is not None:
            return self.labels
        return [] if self.label is None else [self.label]

    def draw(self, image: DecodedImage, max_size: int) -> Image.Image:
        caption = ", ".join(f"{name} {self.probabilities[name]:.0%}" for name in self.predicted_classes) or "no label"
        if self.unfamiliar:
            caption += " (unfamiliar image)"
        captioned = add_caption(make_canvas(image, self.value_range, max_size), caption)
        captioned.thumbnail((max_size, max_size), Image.Resampling.LANCZOS)
        return captioned

    def get_categories(self) -> Sequence[str | SpecialCategory]:
        if self.unfamiliar:
            return [SpecialCategory.UNFAMILIAR]
        return sorted(self.predicted_classes) or [SpecialCategory.NO_LABEL]

    def _get_json_fields(self) -> JsonObject:
        fields = {
            "label": self.label,
            "confidence": self.confidence,
            "probabilities": self.probabilities,
            "unfamiliar": self.unfamiliar,
            "unfamiliarity": self.unfamiliarity,
            "labels": self.labels,
            "top5": self.top5 if len(self.probabilities) > MAX_CLASSES_WITHOUT_TOP5 else None,
        }
        return {key: value for key, value in fields.items() if value is not None}

    def _get_table_cells(self) -> list[Row]:
        row: Row = {"label": self.label} if self.labels is None else {"labels": ";".join(self.labels)}
        row["confidence"] = round(self.confidence or 0, 4)
        if len(self.probabilities) > MAX_CLASSES_WITHOUT_TOP5:
            row["next"] = "; ".join(f"{name} {self.probabilities[name]:.2f}" for name in self.top5[1:])
        if self.unfamiliarity is not None:
            row["unfamiliar"] = self.unfamiliar
        return [row]


@dataclass(frozen=True)
class ClassificationComparable:
    """One prediction, compared by its classes and by its whole vector of probabilities."""

    prediction: ClassificationPrediction

    def compare(self, reference: Self) -> Comparison | None:
        actual = self.prediction
        expected = reference.prediction
        if len(expected.probabilities) == 1 and expected.labels is None:
            return _compare_ood_scores(actual, expected)
        differences = [abs(actual.probabilities[name] - value) for name, value in expected.probabilities.items()]
        return Comparison(float(actual.predicted_classes == expected.predicted_classes), float(np.max(differences)))

    def matches_labels(self, labels: Collection[str]) -> bool:
        return set(self.prediction.predicted_classes) == set(labels)


class ClassificationPredictor(Predictor[np.ndarray, ClassificationPrediction]):
    """Classifies square uint8 images.

    Attributes:
        postprocessing: The model's thresholds.
    """

    prediction_type = ClassificationPrediction
    supported_options = frozenset({"crops"})

    def __init__(self, runtime: Runtime, options: PredictOptions | None = None) -> None:
        super().__init__(runtime, options)
        self.postprocessing = PostprocessingConfig.from_artifact(runtime.artifact)

    @property
    def columns(self) -> list[str]:
        names = ["path", "labels" if self.postprocessing.is_multilabel else "label", "confidence"]
        if len(self.manifest.classes) > MAX_CLASSES_WITHOUT_TOP5:
            names.append("next")
        if self.postprocessing.ood_threshold:
            names.append("unfamiliar")
        return [*names, "error"]

    def preprocess(self, image: DecodedImage) -> np.ndarray:
        return self.preprocessing.apply(image)

    def get_pixels(self, preprocessed: np.ndarray) -> np.ndarray:
        return preprocessed

    def compute_outputs(self, pixels: np.ndarray) -> Outputs:
        """Return the graph's outputs for uint8 (images, size, size, 3), averaged over `options.crops` views."""
        if self.options.crops == 1:
            return self.runtime.backend(pixels)
        results = [self.runtime.backend(np.ascontiguousarray(view)) for view in _make_views(pixels, self.options.crops)]
        return {name: np.mean([outputs[name] for outputs in results], axis=0) for name in results[0]}

    def predict_batch(self, inputs: Sequence[np.ndarray]) -> list[ClassificationPrediction]:
        outputs = self.compute_outputs(np.stack(inputs))
        probabilities = outputs[PROBABILITIES_OUTPUT]
        is_predicted = self.postprocessing.select_classes(probabilities)
        rows = zip(probabilities, is_predicted, outputs[OOD_SCORE_OUTPUT].tolist())
        return [self._make_prediction(*row) for row in rows]

    def predict_comparable(self, preprocessed: np.ndarray) -> ClassificationComparable:
        return ClassificationComparable(self.predict_batch([preprocessed])[0])

    def open_saver(self, output_directory: Path) -> AbstractContextManager[Saver[ClassificationPrediction]]:
        return nullcontext(ImageSorter(output_directory, self.manifest.classes).copy_image)

    def _make_prediction(
        self, probabilities: np.ndarray, is_predicted: np.ndarray, ood_score: float
    ) -> ClassificationPrediction:
        classes = self.manifest.classes
        is_multilabel = self.postprocessing.is_multilabel
        ood_threshold = self.postprocessing.ood_threshold
        label_index = probabilities.argmax() if is_multilabel else is_predicted.argmax()
        unfamiliarity = ood_score / ood_threshold if ood_threshold else None
        return ClassificationPrediction(
            label=classes[label_index],
            confidence=float(probabilities[label_index]),
            probabilities=dict(zip(classes, probabilities.tolist(), strict=True)),
            unfamiliar=unfamiliarity is not None and unfamiliarity > 1,
            unfamiliarity=unfamiliarity,
            labels=[classes[index] for index in np.flatnonzero(is_predicted)] if is_multilabel else None,
        )


def _compare_ood_scores(actual: ClassificationPrediction, expected: ClassificationPrediction) -> Comparison | None:
    """Compare the results of a one-class model, whose probability is always 1."""
    if actual.unfamiliarity is None or expected.unfamiliarity is None:
        return None
    # s / (1 + s) maps a score to [0, 1), with the threshold at 0.5.
    gap = abs(1 / (1 + actual.unfamiliarity) - 1 / (1 + expected.unfamiliarity))
    return Comparison(float(actual.unfamiliar == expected.unfamiliar), gap)


def _make_views(pixels: np.ndarray, view_count: int) -> Iterator[np.ndarray]:
    """Yield the batch, or for 10 views its four corner crops and its center crop, each followed by its mirror image."""
    crops = [pixels]
    if view_count == 10:
        size = pixels.shape[1]
        enlarged_size = round(size / TEN_CROP_FRACTION)
        enlarged = np.stack([np.asarray(Image.fromarray(image).resize((enlarged_size,) * 2)) for image in pixels])
        margin = enlarged_size - size
        offsets = [(0, 0), (0, margin), (margin, 0), (margin, margin), (margin // 2, margin // 2)]
        crops = [enlarged[:, top : top + size, left : left + size] for top, left in offsets]
    for crop in crops:
        yield crop
        yield crop[:, :, ::-1]
