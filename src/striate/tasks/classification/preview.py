"""The predictor whose preview is a heatmap. It is apart from `predict.py`, which the explanations themselves use."""

from PIL import Image

from striate.io.image import DecodedImage
from striate.tasks.classification.explain import render_heatmap
from striate.tasks.classification.predict import ClassificationPredictor

PREVIEW_HEATMAP_SIZE = 480


class HeatmapPredictor(ClassificationPredictor):
    """A classifier's predictor that can show which regions a prediction depends on."""

    def render_preview(self, image: DecodedImage, max_size: int = PREVIEW_HEATMAP_SIZE) -> Image.Image:
        return render_heatmap(self, image, max_size)
