"""Annotations of one image other than class labels: objects, a semantic mask, or captions."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
from PIL import Image, ImageDraw

from striate.io.image import Size
from striate.io.orientation import UPRIGHT, Orientation, orient_array
from striate.structures.boxes import Box
from striate.structures.mask_encoding import MaskEncoding, read_mask_values
from striate.structures.masks import IGNORE_INDEX, CroppedMask

BACKGROUND_CLASS = "background"
# Each polygon is (x, y, x, y, ...).
Polygons = tuple[tuple[float, ...], ...]

# Pillow also fills the pixels on a polygon's boundary. That bias matters for small shapes, so they are supersampled.
_SUPERSAMPLING_FACTOR = 5
_MAX_SUPERSAMPLED_AREA = 2**16


@dataclass(frozen=True, slots=True)
class InstanceAnnotation:
    """One annotated object, in pixels of the upright image.

    Attributes:
        label: The class name.
        box: The bounding box.
        segmentation: The object's shape, if it is annotated.
        is_crowd: It is a region of many objects. Predictions inside it are neither true nor false positives.
        is_difficult: Neither detecting nor missing it affects a metric.
    """

    label: str
    box: Box
    segmentation: Polygons | CroppedMask | None = None
    is_crowd: bool = False
    is_difficult: bool = False

    @property
    def is_scored(self) -> bool:
        """Whether the object is a target of training and evaluation."""
        return not (self.is_crowd or self.is_difficult)

    def to_mask(self) -> CroppedMask:
        """Return the pixels whose centers are inside the segmentation, or inside the box if there is none."""
        if isinstance(self.segmentation, CroppedMask):
            return self.segmentation
        left = int(self.box[0])
        top = int(self.box[1])
        width = math.ceil(self.box[2]) - left
        height = math.ceil(self.box[3]) - top
        if not self.segmentation:
            return CroppedMask.from_array(np.ones((height, width), bool), left, top)

        factor = _SUPERSAMPLING_FACTOR if width * height < _MAX_SUPERSAMPLED_AREA else 1
        canvas = Image.new("1", (width * factor, height * factor))
        for polygon in self.segmentation:
            vertices = (np.reshape(polygon, (-1, 2)) - (left, top)) * factor - 0.5
            ImageDraw.Draw(canvas).polygon(vertices.round().ravel().tolist(), 1)
        pixel_centers = slice(factor // 2, None, factor)
        return CroppedMask.from_array(np.asarray(canvas)[pixel_centers, pixel_centers], left, top)


@dataclass(frozen=True, slots=True)
class ObjectAnnotations:
    """All annotated objects of an image whose upright size is `size`."""

    size: Size
    instances: tuple[InstanceAnnotation, ...]

    def rename_classes(self, mapping: Mapping[str, str]) -> Self:
        """Return a copy in which each class name that is a key of `mapping` is replaced."""
        instances = (
            replace(instance, label=mapping.get(instance.label, instance.label)) for instance in self.instances
        )
        return replace(self, instances=tuple(instances))

    def to_class_map(self, classes: Sequence[str]) -> np.ndarray:
        """Return uint8 indices into `classes`, of shape (height, width). Small objects cover large ones.

        Objects that are not scored, have no segmentation or are not in `classes` get `IGNORE_INDEX`.
        """
        class_indices = {name: index for index, name in enumerate(classes)}
        class_map = np.full(self.size[::-1], class_indices.get(BACKGROUND_CLASS, IGNORE_INDEX), np.uint8)
        masks = [instance.to_mask() for instance in self.instances]
        for mask, instance in sorted(zip(masks, self.instances), key=lambda pair: -pair[0].area):
            class_index = IGNORE_INDEX
            if instance.is_scored and instance.segmentation is not None:
                class_index = class_indices.get(instance.label, IGNORE_INDEX)
            left, top, right, bottom = mask.box
            class_map[top:bottom, left:right][mask.to_array()] = class_index
        return class_map


@dataclass(frozen=True, slots=True)
class SemanticMask:
    """A mask file, which is read on demand.

    Attributes:
        size: The upright size of the image.
        path: The mask file.
        encoding: The meaning of its values.
        orientation: The image's orientation, if the mask was drawn on the image as stored instead of as displayed.
        part_paths: Further files of the same size, whose non-zero pixels are drawn over those of `path`.
    """

    size: Size
    path: Path
    encoding: MaskEncoding
    orientation: Orientation = UPRIGHT
    part_paths: tuple[Path, ...] = ()

    def rename_classes(self, mapping: Mapping[str, str]) -> Self:
        """Return a copy in which each class name that is a key of `mapping` is replaced."""
        names = {value: mapping.get(name, name) for value, name in self.encoding.names.items()}
        return replace(self, encoding=replace(self.encoding, names=names))

    def to_class_map(self, classes: Sequence[str]) -> np.ndarray:
        """Read the file as uint8 indices into `classes` or `IGNORE_INDEX`, of shape (height, width)."""
        values = read_mask_values(self.path, self.encoding.applies_palette)
        for path in self.part_paths:
            part_values = read_mask_values(path, self.encoding.applies_palette)
            # Where soft edges overlap, the higher level counts.
            is_drawn = part_values > (0 if self.encoding.threshold is None else values)
            values = np.where(is_drawn, part_values, values)
        return orient_array(self.encoding.to_class_map(values, classes), self.orientation)


@dataclass(frozen=True, slots=True)
class Captions:
    """The reference captions of an image."""

    sentences: tuple[str, ...]

    def rename_classes(self, mapping: Mapping[str, str]) -> Self:
        """Return the captions unchanged, because they have no classes."""
        return self


Annotation = ObjectAnnotations | SemanticMask | Captions
