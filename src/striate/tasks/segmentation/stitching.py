"""From a segmenter's tiles of logits to a class map of the original image, one band of rows at a time.

Shapes:
    C       classes
    h, w    rows and columns of logits, at `CLASS_MAP_STRIDE` in the resized image
    H, W    rows and columns of the original image

Neither the (C, h, w) logits of a whole tiled image nor any (C, H, W) array is ever held in memory.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image

from striate.concurrency import map_in_threads
from striate.inference.backend import Backend
from striate.inference.tiling import DEFAULT_TILE_OVERLAP, ResizedImage, compute_tile_spans
from striate.io.image import Size
from striate.tasks.dense.config import CLASS_MAP_STRIDE

MAX_PIXELS_PER_INTERPOLATION = 2**21
# Consecutive bands share rows, for the interpolation filter: this many, and more where the original is smaller.
MIN_SHARED_ROWS = 8
SHARED_ROWS_PER_REDUCTION = 4


class LogitBand(NamedTuple):
    """Logits of shape (C, rows, w), which start at `first_row` of the whole image's logits."""

    first_row: int
    logits: np.ndarray


def predict_class_map(backend: Backend, image: ResizedImage, class_count: int) -> np.ndarray:
    """Return the uint8 class index of each pixel of the original, of shape (H, W)."""
    width, height = image.original_size
    class_map = np.empty((height, width), np.uint8)
    logit_row_count = image.size[1] // CLASS_MAP_STRIDE
    logit_rows_per_pixel = logit_row_count / height
    rows_per_step = MAX_PIXELS_PER_INTERPOLATION // width + 1
    next_row = 0
    for first_row, logits in iterate_logit_bands(backend, image, class_count):
        end_row = first_row + logits.shape[1]
        stop_row = height
        if end_row < logit_row_count:
            # Rows near the end of a band wait for the next band, which starts a little earlier.
            stop_row = int((end_row - 1 - logit_rows_per_pixel) / logit_rows_per_pixel)
        for top in range(next_row, stop_row, rows_per_step):
            bottom = min(top + rows_per_step, stop_row)
            row_range = (top * logit_rows_per_pixel - first_row, bottom * logit_rows_per_pixel - first_row)
            class_map[top:bottom] = _interpolate_argmax(logits, row_range, (width, bottom - top))
        next_row = max(next_row, stop_row)
    return class_map


def iterate_logit_bands(backend: Backend, image: ResizedImage, class_count: int) -> Iterator[LogitBand]:
    """Yield one band per row of tiles, from the top. Where tiles overlap, their logits are blended."""
    row_spans, column_spans = compute_tile_spans(image.size)
    if len(row_spans) == len(column_spans) == 1:
        yield LogitBand(0, backend(image.pixels[None])["logits"][0])
        return
    logit_row_spans = [_to_logit_span(span) for span in row_spans]
    logit_column_spans = [_to_logit_span(span) for span in column_spans]
    column_weights = _compute_blend_weights(logit_column_spans)
    shared_row_count = MIN_SHARED_ROWS + SHARED_ROWS_PER_REDUCTION * image.size[1] // image.original_size[1]

    first_row = 0
    band = np.zeros((class_count, 0, image.size[0] // CLASS_MAP_STRIDE), np.float32)
    for row, row_weights in enumerate(_compute_blend_weights(logit_row_spans)):
        top = logit_row_spans[row].start - first_row
        bottom = logit_row_spans[row].stop - first_row
        band = np.pad(band, ((0, 0), (0, bottom - band.shape[1]), (0, 0)))
        tiles = (image.crop_tile(row_spans[row], columns) for columns in column_spans)
        for columns, weights, outputs in zip(logit_column_spans, column_weights, map_in_threads(backend, tiles)):
            band[:, top:, columns] += outputs["logits"][0] * np.outer(row_weights, weights)
        complete_row_count = logit_row_spans[row + 1].start - first_row if row + 1 < len(row_spans) else bottom
        yield LogitBand(first_row, band[:, :complete_row_count])
        dropped_row_count = max(0, complete_row_count - shared_row_count)
        first_row += dropped_row_count
        band = band[:, dropped_row_count:]


def _to_logit_span(span: slice) -> slice:
    return slice(span.start // CLASS_MAP_STRIDE, span.stop // CLASS_MAP_STRIDE)


def _compute_blend_weights(spans: Sequence[slice]) -> list[np.ndarray]:
    """Return each tile's weights along one axis. They sum to 1, and are near 0 at its edges, which lack context."""
    weights = np.zeros((len(spans), spans[-1].stop), np.float32)
    for tile_weights, span in zip(weights, spans):
        positions = np.arange(span.stop - span.start) + 0.5
        edge_distances = np.minimum(positions, positions[::-1])
        tile_weights[span] = np.minimum(edge_distances, DEFAULT_TILE_OVERLAP) ** 2
    weights /= weights.sum(axis=0)
    return [tile_weights[span] for tile_weights, span in zip(weights, spans)]


def _interpolate_argmax(logits: np.ndarray, row_range: tuple[float, float], output_size: Size) -> np.ndarray:
    """Resize the fractional `row_range` of (C, rows, w) logits, one class at a time, and return each pixel's argmax."""
    top, bottom = row_range
    filter_margin = 2 + int((bottom - top) / output_size[1])
    first_row = max(0, int(top) - filter_margin)
    logits = logits[:, first_row : int(bottom) + filter_margin + 1]
    source_box = (0, max(0, top - first_row), logits.shape[2], min(bottom - first_row, logits.shape[1]))
    max_logits = np.full(output_size[::-1], -np.inf, np.float32)
    class_map = np.zeros(output_size[::-1], np.uint8)
    # A class that is nowhere the maximum on the coarse grid is not worth resizing.
    for class_index in np.flatnonzero((logits == logits.max(axis=0)).any(axis=(1, 2))):
        plane = Image.fromarray(logits[class_index]).resize(output_size, Image.Resampling.BILINEAR, source_box)
        class_logits = np.asarray(plane)
        class_map[class_logits > max_logits] = class_index
        np.maximum(max_logits, class_logits, out=max_logits)
    return class_map
