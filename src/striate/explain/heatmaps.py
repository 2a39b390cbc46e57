"""The loop that Grad-CAM and occlusion share: one heatmap per image."""

from collections.abc import Callable

import numpy as np

from striate.explain.classifier import ExplainedClassifier
from striate.explain.runner import PICTURE_SIZE, ExplainContext
from striate.visualization.heatmap import draw_heatmap


def add_heatmaps(
    classifier: ExplainedClassifier, context: ExplainContext, compute_heatmap: Callable[[np.ndarray, int], np.ndarray]
) -> None:
    """Add each image's heatmap for the requested class, or else for its predicted class.

    Args:
        compute_heatmap: Maps uint8 (size, size, 3) pixels and a class index to a 2-D array at any resolution.
    """
    for explain_input in context.iterate_inputs():
        class_index = classifier.select_class(explain_input.pixels, context.request.label)
        heatmap = compute_heatmap(explain_input.pixels, class_index)
        picture = draw_heatmap(explain_input.image, context.preprocessing, heatmap, PICTURE_SIZE)
        context.explanation.add_picture(explain_input.name, heatmap, picture)
        score_name = f"score of {classifier.classes[class_index]}" if len(classifier.classes) > 1 else "unfamiliarity"
        context.explanation.notes.append(f"{explain_input.name}: bright regions raise the {score_name}.")
