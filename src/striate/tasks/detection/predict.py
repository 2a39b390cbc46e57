"""A detector's prediction and predictor."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar

import numpy as np
from PIL import Image

from striate.errors import InvalidParameterError, UnsupportedOperationError, format_argument
from striate.inference.prediction import Row, SpecialCategory
from striate.inference.predictor import PredictOptions, Saver
from striate.inference.runtime import Runtime
from striate.inference.tiling import ResizedImage
from striate.io.image import ImageSource, Size
from striate.io.pillow import crop_image
from striate.serialization import JsonObject
from striate.structures.masks import CroppedMask
from striate.tasks.dense.predict import DensePrediction, DensePredictor, write_plot
from striate.tasks.detection.candidates import Candidates, find_candidates
from striate.tasks.detection.comparison import DetectionComparable
from striate.tasks.detection.config import DetectionModelConfig, DetectionPostprocessing
from striate.tasks.detection.label_writer import LabelWriter
from striate.tasks.detection.metrics import DEFAULT_SCORE_THRESHOLD
from striate.tasks.detection.objects import DetectedObject
from striate.visualization.boxes import BoxOverlay, draw_boxes
from striate.visualization.palette import get_class_color

BOX_COLUMNS = ("x0", "y0", "x1", "y1")


@dataclass(frozen=True, kw_only=True)
class DetectionPrediction(DensePrediction):
    """The objects in one image, by descending confidence. Coordinates are in pixels of the upright original.

    Attributes:
        size: The image's width and height.
        instance_masks: Each object's mask, cropped to its extent. None if the model predicts boxes only.
    """

    size: Size = (0, 0)
    objects: list[DetectedObject] = field(default_factory=list)
    instance_masks: list[CroppedMask] | None = field(default=None, repr=False)

    @property
    def boxes(self) -> np.ndarray:
        """float32 of shape (objects, 4), as x0, y0, x1, y1 in pixels."""
        return np.array([detected.box for detected in self.objects], np.float32).reshape(-1, 4)

    @property
    def normalized_boxes(self) -> np.ndarray:
        """`boxes` as fractions of the image's width and height."""
        return self.boxes / np.tile(self.size, 2).astype(np.float32)

    @property
    def scores(self) -> np.ndarray:
        """Each object's confidence, as float32 of shape (objects,)."""
        return np.array([detected.confidence for detected in self.objects], np.float32)

    @property
    def labels(self) -> list[str]:
        """Each object's class name."""
        return [detected.label for detected in self.objects]

    @property
    def counts(self) -> dict[str, int]:
        """The number of objects of each class that is present, the most frequent first."""
        return dict(Counter(self.labels).most_common())

    @property
    def areas(self) -> dict[str, int]:
        """The summed mask area of each class that is present, in pixels. It is 0 if the model has no masks."""
        areas = dict.fromkeys(self.counts, 0)
        for detected in self.objects:
            areas[detected.label] += detected.area or 0
        return areas

    def mask(self, number: int) -> np.ndarray:
        """Return the pixels of `objects[number]`, as a boolean array of shape (height, width).

        Raises:
            UnsupportedOperationError: The model predicts boxes only.
        """
        if self.instance_masks is None:
            raise UnsupportedOperationError(
                f"This model predicts boxes only. For masks, train with {format_argument('task', 'instances')}."
            )
        cropped_mask = self.instance_masks[number]
        left, top, right, bottom = cropped_mask.box
        mask = np.zeros(self.size[::-1], bool)
        mask[top:bottom, left:right] = cropped_mask.to_array()
        return mask

    def crop_objects(self, image: object = None) -> list[Image.Image]:
        """Return an RGB crop of each object from the full-resolution image. Boxes are rounded outward to pixels.

        Args:
            image: The image that was predicted on. Needed only for an in-memory image given to `Model.stream`.

        Raises:
            InvalidParameterError: `image` has another size than the image that was predicted on.
        """
        decoded = self._decode_image(image)
        if decoded.size != self.size:
            raise InvalidParameterError(f"image must have the predicted size {self.size}, got {decoded.size}.")
        rgb_image = decoded.to_rgb(self.value_range)
        crops = []
        for x0, y0, x1, y1 in (detected.box for detected in self.objects):
            left = min(math.floor(x0), rgb_image.width - 1)
            top = min(math.floor(y0), rgb_image.height - 1)
            crops.append(crop_image(rgb_image, (left, top, max(math.ceil(x1), left + 1), max(math.ceil(y1), top + 1))))
        return crops

    def draw_on_canvas(self, canvas: Image.Image) -> Image.Image:
        # With one class, a color per object separates masks that touch.
        colors_by_object = len(self.classes) == 1 and self.instance_masks is not None
        overlays = [
            BoxOverlay(
                detected.box,
                get_class_color(index if colors_by_object else self.classes.index(detected.label)),
                f"{detected.label} {detected.confidence:.0%}",
                self.instance_masks[index] if self.instance_masks else None,
            )
            for index, detected in enumerate(self.objects)
        ]
        return draw_boxes(canvas, self.size, overlays)

    def get_categories(self) -> Sequence[str | SpecialCategory]:
        return list(self.counts) or [SpecialCategory.NO_OBJECTS]

    def _get_json_fields(self) -> JsonObject:
        objects = [dict(detected) for detected in self.objects]
        fields: JsonObject = {"size": list(self.size), "objects": objects, "counts": self.counts}
        if self.instance_masks is not None:
            fields["areas"] = self.areas
        return fields

    def _get_table_cells(self) -> list[Row]:
        rows = []
        for detected in self.objects:
            row: Row = {"label": detected.label, "confidence": detected.confidence}
            row.update(zip(BOX_COLUMNS, detected.box))
            if detected.area is not None:
                row["area"] = detected.area
            rows.append(row)
        return rows


class DetectionPredictor(DensePredictor[DetectionPrediction]):
    """Applies the score threshold to a detector's candidates."""

    prediction_type = DetectionPrediction
    supported_options: ClassVar[frozenset[str]] = frozenset({"confidence", "tile"})

    def __init__(self, runtime: Runtime, options: PredictOptions | None = None) -> None:
        super().__init__(runtime, options)
        artifact = runtime.artifact
        self.postprocessing = artifact.parse_section(DetectionPostprocessing, self.manifest.postprocessing)
        self.has_masks = bool(artifact.parse_section(DetectionModelConfig, self.manifest.model_config).head.has_masks)
        self.score_threshold = self.options.confidence or self.postprocessing.score_threshold or DEFAULT_SCORE_THRESHOLD

    @property
    def columns(self) -> list[str]:
        mask_columns = ["area"] if self.has_masks else []
        return ["path", "label", "confidence", *BOX_COLUMNS, *mask_columns, "error"]

    def find_candidates(self, image: ResizedImage) -> Candidates:
        """Return the candidates of any score, in the original's pixels."""
        return find_candidates(self.runtime.backend, image, self.postprocessing)

    def predict_batch(self, inputs: Sequence[ResizedImage]) -> list[DetectionPrediction]:
        return [self._build_prediction(self.find_candidates(image), image.original_size) for image in inputs]

    def predict_comparable(self, preprocessed: ResizedImage) -> DetectionComparable:
        return DetectionComparable(self.find_candidates(preprocessed), self.score_threshold)

    @contextmanager
    def open_saver(self, output_directory: Path) -> Iterator[Saver[DetectionPrediction]]:
        writer = LabelWriter(output_directory, self.manifest.classes)

        def save_prediction(prediction: DetectionPrediction, source: ImageSource) -> None:
            stem = write_plot(prediction, source, output_directory)
            writer.add_image(stem, prediction.path, prediction.size, prediction.objects, prediction.instance_masks)

        try:
            yield save_prediction
        finally:
            writer.close()

    def _build_prediction(self, candidates: Candidates, size: Size) -> DetectionPrediction:
        classes = self.manifest.classes
        accepted = candidates.select(candidates.scores >= self.score_threshold)
        masks = None if accepted.masks is None else [accepted.rasterize_mask(index) for index in range(len(accepted))]
        objects = [
            DetectedObject(
                label=classes[accepted.class_indices[index]],
                confidence=round(float(accepted.scores[index]), 4),
                box=[round(edge, 1) for edge in box],
                area=masks[index].area if masks else None,
            )
            for index, box in enumerate(accepted.boxes.tolist())
        ]
        return DetectionPrediction(classes=classes, size=size, objects=objects, instance_masks=masks)
