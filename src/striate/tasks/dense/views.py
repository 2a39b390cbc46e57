"""Training views: augmented windows of one size, with their targets.

Invariant: a view is a function of its index and the seed. Every image occurs in each run of `views_per_pass` views.
"""

import functools
import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from PIL import Image

from striate.data.dataset import AnnotationKind, Sample
from striate.features.image_cache import require_unchanged_image
from striate.io.decode import decode_image
from striate.io.image import DecodedImage, Size
from striate.structures.annotations import ObjectAnnotations, SemanticMask
from striate.structures.boxes import BoxTransform
from striate.structures.masks import IGNORE_INDEX
from striate.tasks.dense.config import CLASS_MAP_STRIDE
from striate.tasks.dense.geometry import InputGeometry, get_original_size
from striate.tasks.dense.targets import ImageObjects, ViewTarget, make_empty_boxes
from striate.transforms.window_augmentation import sample_window_augmentation

# Images are cached at up to this multiple of the input size, so that a view that zooms in is still sharp.
MAX_CACHED_SCALE = 1.25
IMAGE_CACHE_BYTES = 2**29
CACHED_BYTES_PER_INPUT_PIXEL = 8
MIN_CACHED_IMAGES = 16
CROP_CENTER_STRIDE = 3
MAX_CROP_CENTERS_PER_CLASS = 200
# Separates the views' random streams from others that derive from the same seed and index.
VIEW_STREAM_ID = 2

# Maps uint8 pixels of shape (height, width, 3) to boxes of shape (proposals, 4).
ProposalFunction = Callable[[np.ndarray], np.ndarray]


class View(NamedTuple):
    """uint8 RGB pixels of shape (window height, window width, 3), and their annotations."""

    pixels: np.ndarray
    target: ViewTarget


@dataclass(frozen=True)
class _LoadedImage:
    """A decoded image with either a class map at its own resolution, or objects."""

    image: Image.Image
    annotation: Image.Image | ImageObjects
    crop_centers: list[np.ndarray]


@dataclass
class AugmentedCropDataset:
    """An endless sequence of views of annotated images. It may be read from many threads.

    Attributes:
        annotation_kind: Selects the fields of `ViewTarget` that are filled in.
        augmentations: From `WINDOW_AUGMENTATION_NAMES`.
        propose_boxes: Called once per image, if given.
    """

    samples: Sequence[Sample]
    classes: Sequence[str]
    geometry: InputGeometry
    annotation_kind: AnnotationKind
    augmentations: Collection[str] = ()
    seed: int = 0
    propose_boxes: ProposalFunction | None = None

    def __post_init__(self) -> None:
        get_input_size = self.geometry.preprocessing.get_input_size
        input_areas = np.array([math.prod(get_input_size(get_original_size(sample))) for sample in self.samples])
        # A large image occurs once for each window that it would take to cover it.
        window_counts = (input_areas / math.prod(self.geometry.window_size)).round().clip(1).astype(int)
        sample_indices = np.repeat(np.arange(len(self.samples)), window_counts)
        self._sample_order = np.random.default_rng(self.seed).permutation(sample_indices)
        cache_size = int(IMAGE_CACHE_BYTES / (CACHED_BYTES_PER_INPUT_PIXEL * input_areas.mean()))
        self._load_cached_image = functools.lru_cache(max(MIN_CACHED_IMAGES, cache_size))(self._load_image)
        self._proposals: dict[int, np.ndarray] = {}

    @property
    def views_per_pass(self) -> int:
        """The number of views that cover all images once."""
        return len(self._sample_order)

    def get_sample_index(self, view_index: int) -> int:
        """Return the index of the sample that a view shows."""
        return int(self._sample_order[view_index % self.views_per_pass])

    def render_view(self, view_index: int) -> View:
        """Return the view with any non-negative index.

        Raises:
            TrainingError: Its image or mask can no longer be read. The message names the file.
        """
        sample_index = self.get_sample_index(view_index)
        loaded = self._load_cached_image(sample_index)
        original_size = get_original_size(self.samples[sample_index])
        rng = np.random.default_rng([self.seed, view_index, VIEW_STREAM_ID])
        augmentation = sample_window_augmentation(
            rng,
            self.augmentations,
            original_size=original_size,
            input_size=self.geometry.preprocessing.get_input_size(original_size),
            window_size=self.geometry.window_size,
            crop_centers=loaded.crop_centers,
        )
        if isinstance(loaded.annotation, ImageObjects):
            target = loaded.annotation.to_view_target(augmentation, rng)
        else:
            target = ViewTarget(class_map=augmentation.apply_to_class_map(loaded.annotation, CLASS_MAP_STRIDE))
        return View(augmentation.apply_to_image(loaded.image), target)

    def _load_image(self, sample_index: int) -> _LoadedImage:
        sample = self.samples[sample_index]
        preprocessing = self.geometry.preprocessing
        original_size = get_original_size(sample)
        input_width, input_height = preprocessing.get_input_size(original_size)
        cached_size = original_size
        if original_size[0] > MAX_CACHED_SCALE * input_width:
            cached_size = (round(MAX_CACHED_SCALE * input_width), round(MAX_CACHED_SCALE * input_height))
        with require_unchanged_image(sample.source):
            decoded = decode_image(sample.source, min(cached_size))
        image = decoded.resize(cached_size, preprocessing.value_range)
        if self.annotation_kind is AnnotationKind.SEMANTIC_MASKS:
            class_map = Image.fromarray(read_training_class_map(sample, self.classes))
            class_map = class_map.resize(cached_size, Image.Resampling.NEAREST)
            return _LoadedImage(image, class_map, _find_crop_centers(class_map, original_size))
        objects = self._load_objects(sample_index, decoded)
        return _LoadedImage(image, objects, objects.find_crop_centers())

    def _load_objects(self, sample_index: int, decoded: DecodedImage) -> ImageObjects:
        annotation = self.samples[sample_index].annotation
        assert isinstance(annotation, ObjectAnnotations)
        if self.propose_boxes and sample_index not in self._proposals:
            pixels = self.geometry.preprocessing.apply(decoded)
            to_original = BoxTransform.from_resize((pixels.shape[1], pixels.shape[0]), annotation.size)
            self._proposals[sample_index] = to_original.apply_to_boxes(self.propose_boxes(pixels))
        instances = annotation.instances
        indices_by_name = {name: index for index, name in enumerate(self.classes)}
        class_indices = [
            indices_by_name.get(instance.label, -1) if instance.is_scored else -1 for instance in instances
        ]
        needs_masks = self.annotation_kind is AnnotationKind.INSTANCE_MASKS
        return ImageObjects(
            boxes=np.array([instance.box for instance in instances]).reshape(-1, 4),
            class_indices=np.array(class_indices, np.int64),
            masks=[
                instance.to_mask() if needs_masks and instance.is_scored and instance.segmentation else None
                for instance in instances
            ],
            proposals=self._proposals.get(sample_index, make_empty_boxes()),
        )


def read_training_class_map(sample: Sample, classes: Sequence[str]) -> np.ndarray:
    """Return a sample's class map. Raises `TrainingError`, which names the file, if its mask can no longer be read."""
    annotation = sample.annotation
    assert isinstance(annotation, SemanticMask | ObjectAnnotations)
    with require_unchanged_image(annotation.path if isinstance(annotation, SemanticMask) else sample.source):
        return annotation.to_class_map(classes)


def _find_crop_centers(class_map: Image.Image, original_size: Size) -> list[np.ndarray]:
    """Return some points of each class that is present, each of shape (points, 2) in the original's pixels."""
    grid = np.asarray(class_map)[::CROP_CENTER_STRIDE, ::CROP_CENTER_STRIDE]
    crop_centers = []
    for class_index in np.flatnonzero(np.bincount(grid.ravel())[:IGNORE_INDEX]):
        positions = np.flatnonzero(grid == class_index)
        rows, columns = np.divmod(positions[:: len(positions) // MAX_CROP_CENTERS_PER_CLASS + 1], grid.shape[1])
        crop_centers.append(CROP_CENTER_STRIDE * np.column_stack([columns, rows]) * original_size[0] / class_map.width)
    return crop_centers
