"""The shapes that labeling tools draw, as instance annotations. A polygon is `(x, y, x, y, ...)`."""

import cmath
import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence

import numpy as np

from striate.io.decode import MAX_PIXELS
from striate.structures.annotations import InstanceAnnotation
from striate.structures.boxes import Box
from striate.structures.masks import CroppedMask

Point = tuple[float, float]
Polygon = tuple[float, ...]

ELLIPSE_VERTEX_COUNT = 32
MIN_POLYGON_VALUE_COUNT = 6
_UNIT_CIRCLE = np.exp(np.linspace(0, 2j * np.pi, ELLIPSE_VERTEX_COUNT, endpoint=False))


def compute_polygon_box(polygons: Sequence[Sequence[float]]) -> Box:
    """Return the bounding box of `polygons`."""
    x_values = [value for polygon in polygons for value in polygon[0::2]]
    y_values = [value for polygon in polygons for value in polygon[1::2]]
    return min(x_values), min(y_values), max(x_values), max(y_values)


def make_rectangle(box: Box) -> Polygon:
    """Return the four corners of `box`."""
    x0, y0, x1, y1 = box
    return x0, y0, x1, y0, x1, y1, x0, y1


def make_ellipse(center: Point, radius_x: float, radius_y: float, degrees: float = 0) -> Polygon:
    """Return a polygon inscribed in an ellipse that is rotated clockwise about its center."""
    vertices = complex(*center) + radius_x * _UNIT_CIRCLE.real + 1j * radius_y * _UNIT_CIRCLE.imag
    return rotate_polygon(tuple(vertices.view(float).tolist()), degrees, center)


def rotate_polygon(polygon: Polygon, degrees: float, pivot: Point) -> Polygon:
    """Rotate `polygon` clockwise, as displayed, about `pivot`."""
    if not degrees:
        return polygon
    vertices = np.array(polygon, float).view(complex) - complex(*pivot)
    rotated_vertices = vertices * cmath.rect(1, math.radians(degrees)) + complex(*pivot)
    return tuple(rotated_vertices.view(float).tolist())


def enclose_rotated_box(box: Box, degrees: float, pivot: Point | None = None) -> Box:
    """Return the axis-aligned box around `box` after a clockwise rotation about `pivot`, by default its center."""
    if not degrees:
        return box
    x0, y0, x1, y1 = box
    return compute_polygon_box([rotate_polygon(make_rectangle(box), degrees, pivot or ((x0 + x1) / 2, (y0 + y1) / 2))])


def make_polygon_instance(label: str, polygon: Polygon) -> InstanceAnnotation:
    """Return the object that `polygon` outlines. Raises `ValueError` unless it has three or more whole vertices."""
    if len(polygon) < MIN_POLYGON_VALUE_COUNT or len(polygon) % 2:
        raise ValueError(f"a polygon needs at least 3 points, got {len(polygon)} coordinates")
    return InstanceAnnotation(label, compute_polygon_box([polygon]), (polygon,))


def make_mask_instance(label: str, mask: CroppedMask | None) -> InstanceAnnotation:
    """Return the object that `mask` covers. Its box is empty if `mask` is empty or None."""
    return InstanceAnnotation(label, mask.box if mask else (0, 0, 0, 0), mask)


def validate_mask_size(width: int, height: int) -> None:
    """Raise `ValueError` if a mask of this size is empty or has more than `MAX_PIXELS` pixels."""
    if min(width, height) <= 0 or width * height > MAX_PIXELS:
        raise ValueError(f"a mask must have 1 to {MAX_PIXELS:,} pixels, got {width} x {height}")


def merge_grouped_polygons(
    instances: Sequence[InstanceAnnotation], group_ids: Iterable[Hashable | None]
) -> list[InstanceAnnotation]:
    """Merge the polygons that share a class and a group id into one object. Boxes and masks stay separate."""
    parts_by_object = defaultdict(list)
    for index, (instance, group_id) in enumerate(zip(instances, group_ids, strict=True)):
        is_grouped = group_id is not None and isinstance(instance.segmentation, tuple)
        parts_by_object[(instance.label, group_id) if is_grouped else (index,)].append(instance)
    merged_instances = []
    for first_part, *other_parts in parts_by_object.values():
        if not other_parts:
            merged_instances.append(first_part)
            continue
        segmentations = (part.segmentation for part in (first_part, *other_parts))
        polygons = tuple(polygon for parts in segmentations if isinstance(parts, tuple) for polygon in parts)
        merged_instances.append(InstanceAnnotation(first_part.label, compute_polygon_box(polygons), polygons))
    return merged_instances
