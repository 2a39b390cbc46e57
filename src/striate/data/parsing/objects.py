"""From objects as a file states them to validated objects in the pixels of the upright image."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from striate.data.dataset import AnnotationKind
from striate.data.listing import get_parent
from striate.data.names import normalize_name
from striate.data.parsing.collector import UNREADABLE, AnnotationCollector, is_excessive
from striate.data.parsing.pairing import pair_files
from striate.data.request import ParseResult
from striate.data.text import AnnotationError
from striate.errors import DatasetError, ImageError, InvalidParameterError, format_argument
from striate.io.decode import read_image_header
from striate.io.image import Size
from striate.io.orientation import UPRIGHT, Orientation, orient_array, orient_points
from striate.structures.annotations import BACKGROUND_CLASS, InstanceAnnotation, ObjectAnnotations
from striate.structures.boxes import Box
from striate.structures.masks import CroppedMask

BOX_KINDS = (AnnotationKind.BOXES,)
POLYGON_KINDS = (AnnotationKind.INSTANCE_MASKS, AnnotationKind.BOXES, AnnotationKind.SEMANTIC_MASKS)
# Rounding to hundredths of a pixel hides the error of each format's own arithmetic.
COORDINATE_DECIMALS = 2
CLIPPING_TOLERANCE_PIXELS = 0.5
_REPAIR_MESSAGES = {
    "empty_box": "boxes with no area, dropped",
    "clipped_box": "boxes that reach outside their image, clipped",
    "swapped_corners": "boxes with their corners swapped, reordered",
    "repeated_box": "boxes that are given twice, kept once",
}


@dataclass(frozen=True)
class RawObjects:
    """One image's objects as its annotation file states them.

    Attributes:
        instances: The objects, before validation.
        declared_size: The width and height that the file declares. None or a zero means undeclared.
        is_normalized: Whether the coordinates are fractions of the image size.
    """

    instances: Sequence[InstanceAnnotation] = ()
    declared_size: tuple[float, float] | None = None
    is_normalized: bool = False


def compute_polygon_box(polygons: Sequence[Sequence[float]]) -> Box:
    """Return the bounding box of polygons that are each `x, y, x, y, ...`."""
    x_values = [value for polygon in polygons for value in polygon[0::2]]
    y_values = [value for polygon in polygons for value in polygon[1::2]]
    return min(x_values), min(y_values), max(x_values), max(y_values)


def parse_class_name(value: object) -> str:
    """Return `value` as text with its whitespace collapsed. Raises `ValueError` if it is None or blank."""
    name = "" if value is None else " ".join(normalize_name(str(value)).split())
    if not name:
        raise ValueError("an object has no class name")
    return name


def choose_annotation_orientation(
    declared_size: tuple[float, float] | None, upright_size: Size, image_orientation: Orientation
) -> Orientation:
    """Return the transform from an annotation's frame to the upright image.

    An annotation whose declared size is the transposed image size was drawn on the stored pixels.

    Raises:
        AnnotationError: If `declared_size` is neither the upright nor the stored size.
    """
    if not declared_size or not all(declared_size) or declared_size == upright_size:
        return UPRIGHT
    if image_orientation.transpose and declared_size == upright_size[::-1]:
        return image_orientation
    raise AnnotationError(
        f"annotated as {declared_size[0]:g} x {declared_size[1]:g}, but the image is "
        f"{upright_size[0]} x {upright_size[1]}; annotate the image at its present size"
    )


def collect_sidecar_objects(
    collector: AnnotationCollector, files: Sequence[str], parse_file: Callable[[str], RawObjects]
) -> None:
    """Read a format that has one file per image. An empty or missing file means an image without objects.

    Args:
        collector: Receives the annotations and problems.
        files: The annotation files.
        parse_file: Parses one of `files`. Its `AnnotationError` skips that image.

    Raises:
        DatasetError: If no file pairs with an image, or an excessive fraction of the images lack a file.
    """
    listing = collector.listing
    files_by_image, orphan_files = pair_files(listing.images, files)
    if not files_by_image:
        raise DatasetError(f"{listing.root}: no image has the same name as an annotation file, such as {files[0]}.")
    # A directory in which no image is annotated is unlabeled, not background.
    annotated_directories = set(map(get_parent, files_by_image))
    background_images = [
        image for image in listing.images if image not in files_by_image and get_parent(image) in annotated_directories
    ]
    image_count = len(files_by_image) + len(background_images)
    if is_excessive(len(background_images), image_count):
        raise DatasetError(
            f"{listing.root}: {len(background_images):,} of {image_count:,} images have no annotation file, such as "
            f"{background_images[0]}. Move unlabeled images out, and give each image with no objects an empty file."
        )
    objects_by_image = dict.fromkeys(background_images, RawObjects())
    for image, file in files_by_image.items():
        try:
            objects_by_image[image] = parse_file(file) if (listing.root / file).stat().st_size else RawObjects()
        except (AnnotationError, OSError) as error:
            collector.skip_image(image, "bad_annotation", error)
    collector.used_files.update(files)
    collector.add_problem(
        "missing_annotation", background_images, "images with no annotation file, taken as background"
    )
    collector.add_problem("missing_file", orphan_files, "annotation files whose image was not found")
    collect_objects(collector, objects_by_image)


def collect_objects(collector: AnnotationCollector, objects_by_image: Mapping[str, RawObjects]) -> None:
    """Convert each image's objects to upright pixels, repair their boxes, and add them to `collector`."""
    repaired_images = defaultdict(list)
    for image, raw_objects in objects_by_image.items():
        try:
            size, image_orientation = read_image_header(collector.listing.root / image)
            orientation = choose_annotation_orientation(raw_objects.declared_size, size, image_orientation)
        except ImageError as error:
            collector.skip_image(image, UNREADABLE, error)
            continue
        except AnnotationError as error:
            collector.skip_image(image, "size_mismatch", error)
            continue
        instances: dict[InstanceAnnotation, None] = {}
        for raw_instance in raw_objects.instances:
            instance, repairs = _repair_instance(raw_instance, size, orientation, raw_objects.is_normalized)
            if instance in instances:
                repairs.append("repeated_box")
            for repair in repairs:
                repaired_images[repair].append(image)
            if instance is not None:
                instances[instance] = None
        labels = (instance.label for instance in instances)
        collector.add_annotation(image, ObjectAnnotations(size, tuple(instances)), labels)
    for repair, images in repaired_images.items():
        collector.add_problem(repair, images, _REPAIR_MESSAGES[repair])


def build_object_result(collector: AnnotationCollector, kind: AnnotationKind, ignore: Sequence[str]) -> ParseResult:
    """Apply `ignore`, add the background class if `kind` labels every pixel, and build the samples."""
    if ignore:
        _ignore_classes(collector, ignore)
    if kind is AnnotationKind.SEMANTIC_MASKS:
        classes = collector.class_order or collector.get_present_classes()
        collector.class_order = list(dict.fromkeys([BACKGROUND_CLASS, *classes]))
        for image, labels in collector.labels.items():
            collector.labels[image] = tuple(dict.fromkeys([BACKGROUND_CLASS, *labels]))
    return collector.build_result()


def _ignore_classes(collector: AnnotationCollector, ignore: Sequence[str]) -> None:
    """Keep the objects of ignored classes as regions that are neither learned from nor scored."""
    unknown_classes = set(ignore).difference(collector.get_present_classes(), collector.class_order)
    if unknown_classes:
        raise InvalidParameterError(
            f"{format_argument('ignore', min(unknown_classes))}: the annotations have no such class."
        )
    for image, annotation in collector.annotations.items():
        assert isinstance(annotation, ObjectAnnotations)
        instances = tuple(
            replace(instance, is_difficult=True) if instance.label in ignore else instance
            for instance in annotation.instances
        )
        collector.annotations[image] = replace(annotation, instances=instances)
        collector.labels[image] = tuple(name for name in collector.labels[image] if name not in ignore)
    collector.class_order = [name for name in collector.class_order if name not in ignore]


def _repair_instance(
    instance: InstanceAnnotation, size: Size, orientation: Orientation, is_normalized: bool
) -> tuple[InstanceAnnotation | None, list[str]]:
    """Return the instance in upright pixels, or None if its box is empty, and the kinds of repair that it needed."""
    stored_size = size[::-1] if orientation.transpose else size

    def transform_coordinates(values: Sequence[float]) -> Sequence[float]:
        if orientation == UPRIGHT and not is_normalized:
            return values
        points = np.reshape(values, (-1, 2)) * (size if is_normalized else 1)
        return orient_points(points, stored_size, orientation).round(COORDINATE_DECIMALS).ravel().tolist()

    x0, y0, x1, y1 = transform_coordinates(instance.box)
    ordered_box = (min(x0, x1), min(y0, y1), max(x0, x1), max(y0, y1))
    left, top, right, bottom = (
        round(min(max(float(value), 0.0), limit), COORDINATE_DECIMALS) for value, limit in zip(ordered_box, size * 2)
    )
    if right <= left or bottom <= top:
        return None, ["empty_box"]
    box = (left, top, right, bottom)

    repairs = []
    if instance.box[0] > instance.box[2] or instance.box[1] > instance.box[3]:
        repairs.append("swapped_corners")
    if any(abs(clipped - original) > CLIPPING_TOLERANCE_PIXELS for clipped, original in zip(box, ordered_box)):
        repairs.append("clipped_box")

    segmentation = instance.segmentation
    if isinstance(segmentation, CroppedMask):
        corners = np.reshape(transform_coordinates(segmentation.box), (2, 2))
        mask_left, mask_top = corners.min(axis=0).astype(int).tolist()
        segmentation = CroppedMask.from_array(orient_array(segmentation.to_array(), orientation), mask_left, mask_top)
    elif segmentation:
        segmentation = tuple(tuple(transform_coordinates(polygon)) for polygon in segmentation)
    return replace(instance, box=box, segmentation=segmentation), repairs
