"""A GAN's report sections."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from striate.reporting.page import Figure, Gallery, Section
from striate.reporting.thumbnails import encode_data_uri
from striate.serialization import json_field
from striate.tasks.generation.predict import make_image_grid

COLUMN_COUNT = 10
MAX_SHOWN_SAMPLES = 60
MAX_SHOWN_SNAPSHOTS = 8
JPEG_QUALITY = 92


@dataclass(frozen=True)
class SampleSnapshot:
    """The samples for fixed noise, as a data URI, after `epoch` passes over the training images."""

    epoch: float = json_field("epoch")
    image: str = json_field("image")


def encode_image_grid(images: np.ndarray) -> str:
    """Return uint8 images of shape (images, size, size, 3) as the data URI of a grid."""
    return encode_data_uri(make_image_grid(images, COLUMN_COUNT), JPEG_QUALITY)


def build_samples_section(generated_images: np.ndarray) -> Section:
    """Return a grid of the first generated images."""
    figure = Figure(encode_image_grid(generated_images[:MAX_SHOWN_SAMPLES]), "Random samples, without selection")
    return Section("Samples", [Gallery([figure], is_wide=True)])


def build_progress_section(snapshots: Sequence[SampleSnapshot]) -> Section:
    """Return snapshots at geometrically spaced epochs, since samples change fastest early in training."""
    indices = np.unique(np.geomspace(1, len(snapshots), MAX_SHOWN_SNAPSHOTS).round().astype(int) - 1)
    figures = [Figure(snapshots[index].image, f"Epoch {snapshots[index].epoch:g}") for index in indices]
    return Section("Samples over time", [Gallery(figures, is_wide=True)])


def build_memorization_section(
    generated_images: np.ndarray, nearest_images: np.ndarray, distances: np.ndarray
) -> Section:
    """Return samples above their nearest training images. The three arrays are parallel."""

    def build_figure(indices: np.ndarray, caption: str) -> Figure:
        return Figure(encode_image_grid(np.concatenate([generated_images[indices], nearest_images[indices]])), caption)

    figures = [
        build_figure(np.arange(COLUMN_COUNT), f"The first {COLUMN_COUNT} samples"),
        build_figure(distances.argsort()[:COLUMN_COUNT], f"The {COLUMN_COUNT} nearest of {len(distances)} samples"),
    ]
    explanation = "Below each sample is the training image that is nearest to it in pixels."
    return Section("Memorization check", [explanation, Gallery(figures, is_wide=True)])
