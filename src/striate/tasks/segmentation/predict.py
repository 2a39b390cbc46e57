"""A segmenter's prediction and predictor."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from PIL import Image, ImageFilter

from striate.inference.prediction import Row
from striate.inference.predictor import Saver
from striate.inference.tiling import ResizedImage
from striate.io.image import ImageSource, Size
from striate.serialization import JsonObject
from striate.tasks.dense.predict import DensePrediction, DensePredictor, write_class_names, write_mask, write_plot
from striate.tasks.segmentation.comparison import SegmentationComparable
from striate.tasks.segmentation.stitching import iterate_logit_bands, predict_class_map
from striate.visualization.boxes import MAX_LABEL_COUNT, BoxOverlay, draw_boxes
from striate.visualization.masks import draw_class_map, make_palette_image
from striate.visualization.palette import BLACK, get_class_color

# Labels are positioned on a class map that is subsampled to about this side, and blurred by this radius.
LABEL_GRID_SIZE = 160
LABEL_BLUR_RADIUS = 6


@dataclass(frozen=True, kw_only=True)
class SegmentationPrediction(DensePrediction):
    """The class of every pixel of one image.

    Attributes:
        mask: uint8 indices into `classes`, of the upright original's shape (height, width).
        areas: The number of pixels of every class, including those that are absent.
    """

    mask: np.ndarray = field(default_factory=lambda: np.zeros((0, 0), np.uint8), repr=False)
    areas: dict[str, int] = field(default_factory=dict)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, SegmentationPrediction):
            return NotImplemented
        return self.to_json() == other.to_json() and np.array_equal(self.mask, other.mask)

    @property
    def size(self) -> Size:
        """The image's width and height."""
        return self.mask.shape[1], self.mask.shape[0]

    def draw_on_canvas(self, canvas: Image.Image) -> Image.Image:
        return draw_boxes(draw_class_map(canvas, self.mask), self.size, self._position_labels())

    def get_categories(self) -> list[str]:
        return [name for name, area in self.areas.items() if area]

    def _get_json_fields(self) -> JsonObject:
        return {"size": list(self.size), "areas": self.areas}

    def _get_table_cells(self) -> list[Row]:
        return [
            {"label": name, "area": area, "share": round(area / self.mask.size, 6)}
            for name, area in self.areas.items()
            if area
        ]

    def _position_labels(self) -> list[BoxOverlay]:
        """Return a labeled point for each of the largest classes, where that class is densest."""
        step = max(self.size) // LABEL_GRID_SIZE + 1
        grid = self.mask[::step, ::step]
        class_indices, cell_counts = np.unique(grid, return_counts=True)
        overlays = []
        for class_index in class_indices[np.argsort(-cell_counts)][:MAX_LABEL_COUNT].tolist():
            is_class = grid == class_index
            # The padding moves the maximum away from the image's edges.
            indicator = Image.fromarray(np.pad(is_class, 1) * np.uint8(254))
            density = np.asarray(indicator.filter(ImageFilter.GaussianBlur(LABEL_BLUR_RADIUS)))[1:-1, 1:-1]
            row, column = divmod(int(((density + 1) * is_class).argmax()), grid.shape[1])
            point = (column * step, row * step)
            color = get_class_color(class_index) if class_index else BLACK
            overlays.append(BoxOverlay((*point, *point), color, self.classes[class_index]))
        return overlays


class SegmentationPredictor(DensePredictor[SegmentationPrediction]):
    """Resizes a segmenter's logits to the original image, and takes their argmax."""

    prediction_type = SegmentationPrediction

    @property
    def columns(self) -> list[str]:
        return ["path", "label", "area", "share", "error"]

    def predict_class_map(self, image: ResizedImage) -> np.ndarray:
        """Return uint8 class indices of the original's shape (height, width)."""
        return predict_class_map(self.runtime.backend, image, len(self.manifest.classes))

    def predict_batch(self, inputs: Sequence[ResizedImage]) -> list[SegmentationPrediction]:
        classes = self.manifest.classes
        predictions = []
        for image in inputs:
            class_map = self.predict_class_map(image)
            areas = dict(zip(classes, Image.fromarray(class_map).histogram()))
            predictions.append(SegmentationPrediction(classes=classes, mask=class_map, areas=areas))
        return predictions

    def predict_comparable(self, preprocessed: ResizedImage) -> SegmentationComparable:
        bands = iterate_logit_bands(self.runtime.backend, preprocessed, len(self.manifest.classes))
        return SegmentationComparable.from_bands(bands)

    @contextmanager
    def open_saver(self, output_directory: Path) -> Iterator[Saver[SegmentationPrediction]]:
        def save_prediction(prediction: SegmentationPrediction, source: ImageSource) -> None:
            stem = write_plot(prediction, source, output_directory)
            write_mask(make_palette_image(prediction.mask), stem, output_directory)

        write_class_names(output_directory, self.manifest.classes)
        yield save_prediction
