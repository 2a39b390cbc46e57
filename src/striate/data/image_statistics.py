"""Statistics of a sample of the training images, from which a task chooses its input size and channels."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from striate.concurrency import map_in_threads
from striate.data.dataset import Sample
from striate.errors import ImageError
from striate.io.decode import decode_image

MAX_SAMPLED_IMAGES = 15
THUMBNAIL_SIZE = 8


@dataclass(frozen=True)
class ImageStatistics:
    """What a sample of images has in common.

    Attributes:
        median_side: The median of the images' longer sides, in pixels.
        is_grayscale: Whether no sampled image has color.
    """

    median_side: int
    is_grayscale: bool


DEFAULT_STATISTICS = ImageStatistics(median_side=224, is_grayscale=False)


def compute_image_statistics(samples: Sequence[Sample]) -> ImageStatistics:
    """Decode an evenly spaced sample of the training split. If none of it is readable, return `DEFAULT_STATISTICS`."""
    train_samples = [sample for sample in samples if sample.split == "train"]
    step = len(train_samples) // MAX_SAMPLED_IMAGES + 1
    measurements = [result for result in map_in_threads(_measure_image, train_samples[::step]) if result]
    if not measurements:
        return DEFAULT_STATISTICS
    return ImageStatistics(
        median_side=int(np.median([result.median_side for result in measurements])),
        is_grayscale=all(result.is_grayscale for result in measurements),
    )


def _measure_image(sample: Sample) -> ImageStatistics | None:
    try:
        image = decode_image(sample.source, THUMBNAIL_SIZE)
    except ImageError:
        return None
    thumbnail = np.asarray(image.make_thumbnail(THUMBNAIL_SIZE, None))
    return ImageStatistics(max(image.size), not np.ptp(thumbnail, axis=2).any())
