"""One image's objects as an annotation file states them, parsed so that a malformed object costs only itself."""

import re
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass

from striate.data.dataset import AnnotationKind
from striate.data.names import normalize_name
from striate.data.parsing.shapes import merge_grouped_polygons
from striate.data.text import PARSE_ERRORS, describe_parse_error
from striate.structures.annotations import InstanceAnnotation

BOX_KINDS = (AnnotationKind.BOXES,)
POLYGON_KINDS = (AnnotationKind.INSTANCE_MASKS, AnnotationKind.BOXES, AnnotationKind.SEMANTIC_MASKS)
# The class of objects in a file that names no classes.
DEFAULT_OBJECT_CLASS = "object"
# The label of a region that is neither learned from nor scored. It is not a class.
IGNORED_REGION = "__ignore__"


@dataclass(frozen=True)
class RawObjects:
    """One image's objects as its annotation file states them.

    Attributes:
        instances: The objects, before validation.
        declared_size: The width and height that the file declares. None or a zero means undeclared.
        is_normalized: Whether the coordinates are fractions of the image size.
        errors: The file and the cause, for each object that could not be parsed.
        zero_area_count: The number of points and lines, which are not objects.
    """

    instances: Sequence[InstanceAnnotation] = ()
    declared_size: tuple[float, float] | None = None
    is_normalized: bool = False
    errors: Sequence[str] = ()
    zero_area_count: int = 0


def parse_objects[Entry](
    file: str,
    entries: Iterable[Entry],
    parse_entry: Callable[[Entry], InstanceAnnotation | None],
    declared_size: tuple[float, float] | None = None,
    *,
    is_normalized: bool = False,
    get_group_id: Callable[[Entry], Hashable | None] | None = None,
) -> RawObjects:
    """Parse the objects of one image, recording each failure instead of raising it.

    Args:
        file: The annotation file, for messages.
        entries: One item per object, in the format's own representation.
        parse_entry: Returns an entry's object, or None for a point or a line. It may raise any of `PARSE_ERRORS`.
        declared_size: See `RawObjects`.
        is_normalized: See `RawObjects`.
        get_group_id: Returns the id that the polygons of one object share, or None.
    """
    instances = []
    group_ids = []
    errors = []
    zero_area_count = 0
    for entry in entries:
        try:
            instance = parse_entry(entry)
        except PARSE_ERRORS as error:
            errors.append(f"{file}: {describe_parse_error(error)}")
            continue
        if instance is None:
            zero_area_count += 1
            continue
        instances.append(instance)
        if get_group_id:
            group_ids.append(get_group_id(entry))
    if get_group_id:
        instances = merge_grouped_polygons(instances, group_ids)
    return RawObjects(instances, declared_size, is_normalized, errors, zero_area_count)


def parse_class_name(value: object) -> str:
    """Return `value` as text with its whitespace collapsed. Raises `ValueError` if it is None or blank."""
    name = "" if value is None else " ".join(normalize_name(str(value)).split())
    if not name:
        raise ValueError("an object has no class name")
    return name


def parse_class_cell(value: object) -> str:
    """Like `parse_class_name`, but `1.0` is `1`: pandas writes a column of ids as floats if it has a missing value."""
    return re.sub(r"^(\d+)\.0$", r"\1", parse_class_name(value))


def choose_object_kinds(segmentation_count: int, object_count: int) -> tuple[AnnotationKind, ...]:
    """Return the kinds that objects can serve. Instance masks come first if at least half have a segmentation."""
    if not segmentation_count:
        return BOX_KINDS
    if 2 * segmentation_count >= object_count:
        return POLYGON_KINDS
    return AnnotationKind.BOXES, AnnotationKind.INSTANCE_MASKS, AnnotationKind.SEMANTIC_MASKS
