"""Sampling images from a saved generator, without torch."""

import itertools
import math
import numbers
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from striate.concurrency import map_in_threads
from striate.data.classes import find_class_index
from striate.errors import InvalidParameterError, format_argument, format_parameter
from striate.evaluation.metrics import format_names
from striate.inference.runtime import Runtime
from striate.io.files import sanitize_filename, write_image
from striate.tasks.base import GenerateOptions
from striate.tasks.generation.config import CLASSES_INPUT, IMAGES_OUTPUT, NOISE_INPUT, ModelConfig
from striate.visualization.grid import make_grid

BATCH_SIZE = 64
MAX_IMAGE_COUNT = 1_000_000
MAX_GRID_IMAGE_COUNT = 2500
# A grid file has one column per class for up to this many classes.
MAX_CLASS_COLUMNS = 20
INTERPOLATION_STEPS = 10


class ImageSampler:
    """Runs a saved generator. Image n depends only on the seed, n and its class.

    Attributes:
        class_vectors: One row of `CLASSES_INPUT` for each class or cluster.
    """

    def __init__(self, runtime: Runtime) -> None:
        self._config = ModelConfig.from_artifact(runtime.artifact)
        self._backend = runtime.get_onnx_backend()
        self.class_vectors = np.eye(len(runtime.manifest.classes or self._config.cluster_sizes), dtype=np.float32)

    def draw_noise(self, seed: int, image_indices: np.ndarray) -> np.ndarray:
        """Return float32 noise of shape (images, latent_size). Each index has a random stream of its own."""
        rngs = [np.random.default_rng([seed, index]) for index in image_indices.tolist()]
        return np.stack([rng.standard_normal(self._config.latent_size, np.float32) for rng in rngs])

    def run_generator(self, noise: np.ndarray, class_vectors: np.ndarray) -> np.ndarray:
        """Return uint8 RGB of shape (images, size, size, 3) for the graph's two inputs."""
        return self._backend.run(**{NOISE_INPUT: noise, CLASSES_INPUT: class_vectors})[IMAGES_OUTPUT]

    def sample_images(self, class_indices: np.ndarray, seed: int, interpolate: bool = False) -> np.ndarray:
        """Return the batches of `iterate_batches` as one array."""
        return np.concatenate(list(self.iterate_batches(class_indices, seed, interpolate)))

    def iterate_batches(self, class_indices: np.ndarray, seed: int, interpolate: bool = False) -> Iterator[np.ndarray]:
        """Yield one image per class index, in batches of uint8 RGB, computed on all cores.

        Args:
            class_indices: A model without classes uses only their number, and draws each image's cluster in proportion
                to the clusters' sizes.
            interpolate: Make image `INTERPOLATION_STEPS * n` the usual image n, with a transition between each two.
        """
        image_count = len(class_indices)
        cluster_sizes = self._config.cluster_sizes
        if cluster_sizes:
            probabilities = np.divide(cluster_sizes, sum(cluster_sizes))
            class_indices = np.random.default_rng(seed).choice(len(cluster_sizes), image_count, p=probabilities)

        def sample_batch(start: int) -> np.ndarray:
            image_indices = np.arange(start, min(start + BATCH_SIZE, image_count))
            if interpolate:
                return self.run_generator(*self._interpolate_inputs(image_indices, class_indices, seed))
            noise = self.draw_noise(seed, image_indices)
            return self.run_generator(noise, self.class_vectors[class_indices[image_indices]])

        return map_in_threads(sample_batch, range(0, image_count, BATCH_SIZE))

    def _interpolate_inputs(
        self, image_indices: np.ndarray, class_indices: np.ndarray, seed: int
    ) -> tuple[np.ndarray, np.ndarray]:
        start_indices, steps = np.divmod(image_indices, INTERPOLATION_STEPS)
        end_indices = start_indices + 1
        # Along a quarter circle the noise keeps unit variance, so every step is as probable as the two ends.
        angles = (steps / INTERPOLATION_STEPS * np.pi / 2).astype(np.float32)[:, None]
        start_weights = np.cos(angles)
        end_weights = np.sin(angles)
        noise = start_weights * self.draw_noise(seed, start_indices) + end_weights * self.draw_noise(seed, end_indices)
        start_classes = self.class_vectors[class_indices[start_indices]]
        end_classes = self.class_vectors[class_indices[end_indices % len(class_indices)]]
        return noise, start_weights**2 * start_classes + end_weights**2 * end_classes


def select_class_indices(classes: Sequence[str], count: int, label: str | None = None) -> np.ndarray:
    """Return `count` class indices: that of `label`, or else each class in turn.

    Raises:
        InvalidParameterError: `label` is not one of `classes`.
    """
    if label is None:
        return np.arange(count) % max(1, len(classes))
    class_index = find_class_index(classes, str(label))
    if class_index is None:
        class_names = format_names(classes) or "none, since it was trained without labels"
        raise InvalidParameterError(
            f"{format_argument('label', label)} is not one of this model's classes: {class_names}."
        )
    return np.full(count, class_index)


def make_image_grid(images: np.ndarray, column_count: int) -> Image.Image:
    """Arrange uint8 images of shape (images, size, size, 3) in rows, at their own size."""
    return make_grid(list(images), column_count, images.shape[1])


def generate_images(runtime: Runtime, options: GenerateOptions) -> np.ndarray:
    """Return uint8 RGB of shape (count, size, size, 3), or one (height, width, 3) image for a grid."""
    _validate_options(options, is_grid=options.grid)
    class_indices = select_class_indices(runtime.manifest.classes, options.count, options.label)
    images = ImageSampler(runtime).sample_images(class_indices, options.seed, options.interpolate)
    return np.asarray(make_image_grid(images, math.ceil(math.sqrt(options.count)))) if options.grid else images


def write_images(runtime: Runtime, options: GenerateOptions, output_directory: Path) -> list[Path]:
    """Write one PNG file per image, or one in all for a grid or an interpolation. No file is overwritten."""
    is_grid = options.grid or options.interpolate
    _validate_options(options, is_grid)
    classes = runtime.manifest.classes
    class_indices = select_class_indices(classes, options.count, options.label)
    sampler = ImageSampler(runtime)
    if is_grid:
        images = sampler.sample_images(class_indices, options.seed, options.interpolate)
        grid = make_image_grid(images, min(options.count, _choose_column_count(options, len(classes))))
        stem = "interpolation" if options.interpolate else "grid"
        return [write_image(output_directory / f"{stem}-{options.seed}.png", grid)]

    prefixes = [f"{sanitize_filename(class_name)}-" for class_name in classes] or [""]
    digit_count = len(str(options.count - 1))
    paths = []
    for index, image in enumerate(itertools.chain.from_iterable(sampler.iterate_batches(class_indices, options.seed))):
        file_name = f"{prefixes[class_indices[index]]}{options.seed}-{index:0{digit_count}}.png"
        paths.append(write_image(output_directory / file_name, Image.fromarray(image)))
    return paths


def _choose_column_count(options: GenerateOptions, class_count: int) -> int:
    if options.interpolate:
        return INTERPOLATION_STEPS
    if options.label is None and 1 < class_count <= MAX_CLASS_COLUMNS:
        return class_count
    return math.ceil(math.sqrt(options.count))


def _validate_options(options: GenerateOptions, is_grid: bool) -> None:
    max_count = MAX_GRID_IMAGE_COUNT if is_grid else MAX_IMAGE_COUNT
    if not (isinstance(options.count, numbers.Integral) and 1 <= options.count <= max_count):
        condition = " for a grid" if is_grid else ""
        raise InvalidParameterError(
            f"{format_parameter('count')} must be an integer in [1, {max_count:,}]{condition}, got {options.count!r}."
        )
    if not (isinstance(options.seed, numbers.Integral) and options.seed >= 0):
        raise InvalidParameterError(f"{format_parameter('seed')} must be a non-negative integer, got {options.seed!r}.")
