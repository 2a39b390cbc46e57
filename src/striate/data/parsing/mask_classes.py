"""Inferring what a data set's mask values mean: two classes, class ids or colors, and which values to ignore."""

from collections.abc import Sequence

from striate.data.dataset import INSTANCES
from striate.data.names import casefold_name
from striate.data.parsing.label_map import LabelMap
from striate.data.parsing.mask_statistics import MIN_BINARY_FOREGROUND_LEVEL, MaskSummary, find_binary_threshold
from striate.errors import DatasetError, InvalidParameterError, format_argument
from striate.structures.mask_encoding import COLOR_FLAG, MaskEncoding, format_mask_value
from striate.structures.masks import IGNORE_INDEX

MAX_MASK_CLASSES = 255
MIN_GRAY_LEVEL_STEP = 16
_MAX_VALUES_IN_NOTE = 12
_MAX_VALUES_IN_ERROR = 20


def infer_mask_encoding(
    summaries: Sequence[MaskSummary],
    label_map: LabelMap,
    ignore: Sequence[str] = (),
    training_encoding: MaskEncoding | None = None,
) -> tuple[MaskEncoding, str]:
    """Choose one encoding for all masks of a data set.

    Args:
        summaries: One per mask.
        label_map: What the data set declares about its mask values.
        ignore: Values, `#rrggbb` colors or class names to ignore.
        training_encoding: The encoding of a model's training masks, which is reused where it fits.

    Returns:
        The encoding, and a note that states it.

    Raises:
        DatasetError: If there are no classes or too many, or the masks are multi-class JPEGs.
    """
    values = {value for summary in summaries for value in summary.values}
    class_names = label_map.names
    is_lossy = any(summary.is_lossy for summary in summaries)
    if training_encoding:
        extended_encoding = None if is_lossy else _extend_encoding(training_encoding, values, class_names, ignore)
        if extended_encoding:
            return extended_encoding, "Masks are read as they were for training."
        ignored_values = values.intersection(training_encoding.ignored) - {IGNORE_INDEX}
        ignore = ignore or [format_mask_value(value) for value in ignored_values]

    if label_map.ignored_values and not is_lossy:
        ignored_values = resolve_ignored_values(values, class_names, ignore) | (values & label_map.ignored_values)
        ordered_values = dict.fromkeys([*class_names, *sorted(values)])
        names = {value: _get_name(value, class_names) for value in ordered_values if value in values - ignored_values}
        _validate_class_count(len(set(names.values())), summaries)
        encoding = MaskEncoding(names, tuple(sorted(ignored_values)))
        return encoding, _describe_encoding(encoding)

    binary_names = _name_binary_classes(class_names, 255)
    threshold = find_binary_threshold(summaries, values, is_lossy) if is_lossy or len(values) > 2 else None
    if threshold:
        cause = "were saved as JPEG" if is_lossy else "have soft edges"
        return MaskEncoding(binary_names, threshold=threshold), f"Masks {cause}: from {threshold} up is class 1."
    if values == {0, 1, 255} and not ignore and not any({1, 255} <= set(summary.values) for summary in summaries):
        note = "Some masks are 0 and 1 and others 0 and 255: both are class 1."
        return MaskEncoding(binary_names, threshold=1), note

    ignored_values = resolve_ignored_values(values, class_names, ignore)
    class_values = sorted(values - ignored_values)
    _validate_class_count(len(class_values), summaries)
    encoding = MaskEncoding(_name_classes(class_values, class_names), tuple(sorted(ignored_values)))
    return encoding, _describe_encoding(encoding)


def resolve_ignored_values(values: set[int], class_names: dict[int, str], ignore: Sequence[str]) -> set[int]:
    """Return the values that `ignore` names, and 255 if it is a void label among small class ids.

    Raises:
        InvalidParameterError: If an entry of `ignore` is neither a number nor a color or class of the masks.
    """
    ignored_values = {IGNORE_INDEX} if _has_void_label(values, class_names) else set()
    for entry in ignore:
        matches = {
            value
            for value in values | class_names.keys()
            if casefold_name(entry) in (format_mask_value(value), casefold_name(_get_name(value, class_names)))
        }
        if not matches and not entry.isdecimal():
            names = ", ".join(_get_name(value, class_names) for value in sorted(values)[:_MAX_VALUES_IN_ERROR])
            raise InvalidParameterError(
                f"{format_argument('ignore', entry)}: the masks hold no such value. They hold {names}."
            )
        ignored_values |= matches or {int(entry)}
    return ignored_values


def _validate_class_count(class_count: int, summaries: Sequence[MaskSummary]) -> None:
    if not 0 < class_count <= MAX_MASK_CLASSES:
        raise DatasetError(
            f"The masks, such as {summaries[0].path}, hold {class_count:,} values, but 1 to {MAX_MASK_CLASSES} "
            f"classes are allowed. If each value is an object, pass {format_argument('task', INSTANCES)}. "
            "If the masks were resized with interpolation, export them again."
        )


def _get_name(value: int, class_names: dict[int, str]) -> str:
    return class_names.get(value, format_mask_value(value))


def _has_void_label(values: set[int], class_names: dict[int, str]) -> bool:
    class_ids = values - {0, IGNORE_INDEX}
    if IGNORE_INDEX not in values or IGNORE_INDEX in class_names or not class_ids or max(class_ids) >= IGNORE_INDEX - 1:
        return False
    # Evenly spaced gray levels, such as 0, 128 and 255, are all classes.
    step = min(class_ids)
    distance_to_multiple = min(IGNORE_INDEX % step, -IGNORE_INDEX % step)
    return step < MIN_GRAY_LEVEL_STEP or distance_to_multiple >= MIN_GRAY_LEVEL_STEP // 2


def _extend_encoding(
    encoding: MaskEncoding, values: set[int], class_names: dict[int, str], ignore: Sequence[str]
) -> MaskEncoding | None:
    """Apply a model's encoding to new masks, or return None if their values are better inferred afresh."""
    new_values = values - {*encoding.names, *encoding.ignored}
    if encoding.threshold is not None or (new_values and (len(encoding.names) <= 2 or class_names)):
        return None
    # A value that was not in the training masks gets a name that is not among the model's classes.
    names = encoding.names | {value: f"value {format_mask_value(value)}" for value in sorted(new_values)}
    ignored_values = resolve_ignored_values(values - {IGNORE_INDEX}, names, ignore)
    names = {value: name for value, name in names.items() if value not in ignored_values}
    return MaskEncoding(names, (*encoding.ignored, *ignored_values))


def _name_binary_classes(class_names: dict[int, str], foreground_value: int) -> dict[int, str]:
    return {0: class_names.get(0, "0"), 1: class_names.get(foreground_value) or class_names.get(1, "1")}


def _name_classes(class_values: list[int], class_names: dict[int, str]) -> dict[int, str]:
    last_value = class_values[-1]
    if class_values == [0, last_value] and (last_value == 1 or last_value >= MIN_BINARY_FOREGROUND_LEVEL):
        return dict(zip(class_values, _name_binary_classes(class_names, last_value).values()))
    if last_value & COLOR_FLAG and not class_names:
        return {value: str(index) for index, value in enumerate(class_values)}
    return {value: _get_name(value, class_names) for value in class_values}


def _describe_encoding(encoding: MaskEncoding) -> str:
    if all(name == format_mask_value(value) for value, name in encoding.names.items()):
        introduction = "Mask values are class ids"
        entries = list(encoding.names.values())
    else:
        introduction = "Mask values"
        entries = [f"{format_mask_value(value)} is class {name}" for value, name in encoding.names.items()]
    if len(entries) > _MAX_VALUES_IN_NOTE:
        entries = [*entries[:_MAX_VALUES_IN_NOTE], "..."]
    note = f"{introduction}: {', '.join(entries)}."
    if encoding.ignored:
        note += f" Ignored: {', '.join(map(format_mask_value, encoding.ignored))}."
    return note
