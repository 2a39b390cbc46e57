"""Labels and groups as Python values: lists, arrays, tensors, Series and DataFrames."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from striate.data.names import normalize_name
from striate.data.tables.cells import RowLabels
from striate.errors import InvalidParameterError, InvalidTypeError, format_parameter
from striate.io.sources import is_dataframe

_COLLECTIONS = (list, tuple, set, frozenset)


def is_missing_value(value: object) -> bool:
    """Return whether `value` is None, NaN, `pandas.NA` or `pandas.NaT`."""
    return (
        value is None or type(value).__name__ in ("NAType", "NaTType") or (isinstance(value, float) and value != value)
    )


def format_value(value: object) -> str | None:
    """Return a label or group as text, or None if it is missing or blank.

    A whole float is formatted as an integer, because one missing value turns a column of integers into floats.
    """
    value = to_builtin(value)
    if is_missing_value(value):
        return None
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return normalize_name(str(value)) or None


def is_collection(value: object) -> bool:
    """Return whether `value` holds several labels, as a list, tuple, set or array does."""
    return isinstance(to_builtin(value), _COLLECTIONS)


def to_builtin(value: Any) -> Any:
    """Convert an array, tensor or Series to a list, and a NumPy scalar to a number. Other values are unchanged."""
    return value.tolist() if hasattr(value, "tolist") else value


def parse_groups(groups: Any) -> list[str | None]:
    """Return the group of each image as text, or None where it is missing."""
    return [format_value(group) for group in _to_list(groups, "group")]


def parse_labels(labels: Any) -> list[RowLabels]:
    """Return the labels of each image as text, or None where they are missing.

    Each item is a class name or number, or a collection of them. If every item is a list, tuple or array of one length
    of at least 2 that holds only 0 and 1, the items are the rows of a one-hot or multi-hot matrix, and the classes are
    the column indices, or a DataFrame's column names. Sets are always class ids.

    Raises:
        InvalidParameterError: If a matrix holds fractions, or a DataFrame of several columns anything but 0 and 1.
        InvalidTypeError: If `labels` is not a sequence.
    """
    if is_dataframe(labels):
        return _parse_label_frame(labels)
    items = [to_builtin(item) for item in _to_list(labels, "labels")]
    if is_indicator_matrix(items):
        column_count = next(len(item) for item in items if not is_missing_value(item))
        return _parse_indicator_rows(items, [str(column) for column in range(column_count)])
    return [_parse_item(item) for item in items]


def _to_list(values: Any, parameter: str) -> list[Any]:
    values = to_builtin(values)
    if not isinstance(values, Iterable) or isinstance(values, str | bytes | Mapping) or is_dataframe(values):
        raise InvalidTypeError(
            f"{format_parameter(parameter)} must be a sequence with one item per image, got {type(values).__name__}."
        )
    return list(values)


def _parse_label_frame(frame: Any) -> list[RowLabels]:
    column_names = list(frame.columns)
    if len(column_names) == 1:
        return parse_labels(frame[column_names[0]])
    rows = frame.to_numpy().tolist()
    if not is_indicator_matrix(rows):
        raise InvalidParameterError(
            f"A DataFrame as {format_parameter('labels')} must have one column, or one column of 0 and 1 per class, "
            f"but its columns {column_names} hold other values."
        )
    return _parse_indicator_rows(rows, [normalize_name(str(name)) for name in column_names])


def is_indicator_matrix(items: Sequence[Any]) -> bool:
    """Return whether the items that are not missing are rows of 0 and 1, all of one length of at least 2."""
    rows = [to_builtin(item) for item in items if not is_missing_value(item)]
    if not rows or not all(isinstance(row, list | tuple) and len(row) == len(rows[0]) > 1 for row in rows):
        return False
    return all(is_missing_value(value) or to_builtin(value) in (0, 1) for row in rows for value in row)


def _parse_indicator_rows(rows: Sequence[Any], class_names: Sequence[str]) -> list[RowLabels]:
    row_labels: list[RowLabels] = []
    for row in rows:
        if is_missing_value(row) or all(map(is_missing_value, row)):
            row_labels.append(None)
        else:
            names = (name for name, value in zip(class_names, row) if not is_missing_value(value) and value == 1)
            row_labels.append(tuple(sorted(names)))
    return row_labels


def _parse_item(item: object) -> RowLabels:
    if not isinstance(item, _COLLECTIONS):
        name = format_value(item)
        return None if name is None else (name,)
    values = [value for value in map(to_builtin, item) if not is_missing_value(value)]
    if item and not values:
        return None
    if len(values) > 1 and any(isinstance(value, float) and not value.is_integer() for value in values):
        raise InvalidParameterError(
            f"Rows of {format_parameter('labels')} must hold class names, class ids, or 0 and 1, got {values!r:.60}. "
            "Convert probabilities to classes first."
        )
    return tuple(sorted({name for name in map(format_value, values) if name is not None}))
