"""Region proposals by OpenCV's selective search (Uijlings et al.)."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from striate.concurrency import share_between_threads
from striate.errors import MissingDependencyError
from striate.tasks.detection.config import SelectiveSearchConfig

# Felzenszwalb and Huttenlocher's k, which sets the size of the initial segments.
SEGMENTATION_SCALES = (40, 120)
MAX_ASPECT_RATIO = 8


def import_opencv() -> Any:
    """Return `cv2`. Raises `MissingDependencyError` if it is not installed with its contrib modules."""
    message = "R-CNN and Fast R-CNN require OpenCV's selective search: pip install 'striate[rcnn]'"
    try:
        import cv2
    except ImportError as error:
        raise MissingDependencyError(message) from error
    if not hasattr(cv2, "ximgproc"):
        raise MissingDependencyError(message)
    return cv2


def propose_boxes(pixels: np.ndarray, config: SelectiveSearchConfig) -> np.ndarray:
    """Return float32 boxes of shape (N, 4) for uint8 RGB `pixels` of shape (height, width, 3). N is at least 1."""
    height, width = pixels.shape[:2]
    rectangles = [np.array([[0, 0, width, height]])]
    with _disable_opencv_threads():
        for segmentation_scale in SEGMENTATION_SCALES:
            search = import_opencv().ximgproc.segmentation.createSelectiveSearchSegmentation()
            search.setBaseImage(np.ascontiguousarray(pixels[..., ::-1]))
            search.switchToSingleStrategy(segmentation_scale)
            rectangles.append(np.reshape(search.process(), (-1, 4)))
    # OpenCV shuffles its boxes differently in each call. Sorting and a seeded shuffle make predictions reproducible.
    sorted_rectangles = np.unique(np.concatenate(rectangles), axis=0)
    boxes = np.random.default_rng(0).permutation(sorted_rectangles).astype(np.float32)

    sides = boxes[:, 2:].copy()
    boxes[:, 2:] += boxes[:, :2]
    sizes = np.sqrt(sides.prod(axis=1))
    aspect_ratios = sides.max(axis=1) / sides.min(axis=1)
    min_size, max_size = config.size_range
    is_usable = (sizes >= min_size) & (sizes <= max_size) & (aspect_ratios < MAX_ASPECT_RATIO)
    return boxes[is_usable][: config.max_count] if is_usable.any() else boxes[:1]


@share_between_threads
@contextmanager
def _disable_opencv_threads() -> Iterator[None]:
    """Run OpenCV on the calling thread, since callers already process one image per core."""
    opencv = import_opencv()
    thread_count = opencv.getNumThreads()
    opencv.setNumThreads(0)
    try:
        yield
    finally:
        opencv.setNumThreads(thread_count)
