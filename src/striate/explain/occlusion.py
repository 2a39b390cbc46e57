"""Occlusion sensitivity (Zeiler and Fergus, 2014): the drop in a score as a gray window slides over the image."""

import functools
import itertools
from collections.abc import Callable, Sequence

import numpy as np

from striate.concurrency import map_in_threads
from striate.explain.classifier import ExplainedClassifier
from striate.explain.heatmaps import add_heatmaps
from striate.explain.runner import ExplainContext

FILL_VALUE = 128
BATCH_SIZE = 4
# 100 windows, each a quarter of the image wide.
DEFAULT_CELL_COUNT = 12
DEFAULT_WINDOW_CELLS = 3


def explain_occlusion(classifier: ExplainedClassifier, context: ExplainContext) -> None:
    """Add one heatmap of shape (size, size) per image."""

    def compute_heatmap(pixels: np.ndarray, class_index: int) -> np.ndarray:
        return compute_occlusion(functools.partial(classifier.compute_scores, class_index=class_index), pixels)

    add_heatmaps(classifier, context, compute_heatmap)


def compute_occlusion(
    compute_scores: Callable[[np.ndarray], np.ndarray],
    pixels: np.ndarray,
    cell_count: int = DEFAULT_CELL_COUNT,
    window_cells: int = DEFAULT_WINDOW_CELLS,
) -> np.ndarray:
    """Return each pixel's mean score drop over the windows that cover it, attenuated at the border.

    Args:
        compute_scores: Maps uint8 (N, size, size, 3) to (N,) scores. It is called from several threads.
        pixels: uint8 of shape (size, size, 3).
        cell_count: The number of cells along each axis. The window's stride is one cell.
        window_cells: The side of the window, in cells.

    Returns:
        float32 of shape (size, size), negative where occlusion raises the score.
    """
    edges = np.unique(np.linspace(0, len(pixels), cell_count + 1).round().astype(int))
    spans = [slice(start, stop) for start, stop in zip(edges, edges[window_cells:])]
    windows = list(itertools.product(spans, spans))

    def compute_occluded_scores(batch_windows: Sequence[tuple[slice, slice]]) -> np.ndarray:
        batch = np.repeat(pixels[None], len(batch_windows), axis=0)
        for image, window in zip(batch, batch_windows):
            image[window] = FILL_VALUE
        return compute_scores(batch)

    original_score = compute_scores(pixels[None])[0]
    batch_scores = list(map_in_threads(compute_occluded_scores, itertools.batched(windows, BATCH_SIZE)))
    score_drops = original_score - np.concatenate(batch_scores)

    total_drops = np.zeros(pixels.shape[:2], np.float32)
    window_counts = np.zeros_like(total_drops)
    for window, score_drop in zip(windows, score_drops):
        total_drops[window] += score_drop
        window_counts[window] += 1
    # Fewer windows cover the border, so a plain mean is noisiest there and often has a spurious peak there.
    return total_drops / np.sqrt(window_counts * window_counts.max())
