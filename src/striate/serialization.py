"""Conversion between dataclasses and JSON values, under keys that are declared and never derived.

Every serialized field names its key with `json_field`, so renaming a Python attribute cannot change a saved model or
the output of `--json`.
"""

import dataclasses
import functools
import os
import types
import typing
from collections.abc import Mapping, Sequence
from typing import Any, Literal

# A JSON object whose schema belongs to another package, which parses it with `from_json`.
JsonObject = dict[str, Any]

_KEY = "json_key"
_OMIT_NONE = "json_omit_none"
_IF_ABSENT = "json_if_absent"


def json_field(key: str, *, omit_none: bool = False, if_absent: Any = None, **field_options: Any) -> Any:
    """Declare a dataclass field and its JSON key.

    Args:
        key: The key in files and in `--json` output.
        omit_none: Leave the key out, instead of writing null, when the value is None.
        if_absent: What a document without the key means, where that is not the default of a new instance.
        **field_options: Passed to `dataclasses.field`. A field with a default may be absent from the JSON.
    """
    return dataclasses.field(metadata={_KEY: key, _OMIT_NONE: omit_none, _IF_ABSENT: if_absent}, **field_options)


def to_json(value: Any) -> Any:
    """Convert dataclasses, containers, paths and NumPy values to what `json.dumps` accepts.

    A dataclass field that was not declared with `json_field` is not serialized.
    """
    if dataclasses.is_dataclass(value):
        return {key: to_json(item) for key, item in _get_items(value)}
    if isinstance(value, Mapping):
        return {key: to_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_json(item) for item in value]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value.tolist() if hasattr(value, "tolist") else value


def from_json[Target](target_type: type[Target], value: Any) -> Target:
    """Build a `target_type` from a JSON value, checking it against the type annotations. Unknown keys are ignored.

    Raises:
        ValueError: A required key is missing or a value has the wrong type. The message gives its location.
    """
    return _parse(target_type, value, target_type.__name__)


class JsonRecord(dict[str, Any]):
    """Base of public result dataclasses that are also the dictionary which `--json` prints.

    Both `metrics.accuracy` and `metrics["accuracy"]` work, and so does `json.dumps(metrics)`. Subclasses are frozen
    dataclasses whose fields use `json_field`.
    """

    def __post_init__(self) -> None:
        self.update(_get_items(self))


def _get_items(instance: Any) -> list[tuple[str, Any]]:
    items = []
    for field in dataclasses.fields(instance):
        value = getattr(instance, field.name)
        if _KEY in field.metadata and not (value is None and field.metadata[_OMIT_NONE]):
            items.append((field.metadata[_KEY], value))
    return items


def _parse(annotation: Any, value: Any, location: str) -> Any:
    origin = typing.get_origin(annotation)
    arguments = typing.get_args(annotation)
    if annotation is Any:
        return value
    if origin in (typing.Union, types.UnionType):
        return _parse_union(arguments, value, location)
    if origin is Literal and value in arguments:
        return value
    if dataclasses.is_dataclass(annotation) and isinstance(value, dict):
        return _parse_dataclass(annotation, value, location)
    if origin is dict and isinstance(value, dict):
        return {key: _parse(arguments[1], item, f"{location}.{key}") for key, item in value.items()}
    if origin in (list, tuple) and isinstance(value, list | tuple):
        item_types = arguments if origin is tuple and ... not in arguments else arguments[:1] * len(value)
        if len(item_types) == len(value):
            return origin(_parse(item_type, item, location) for item_type, item in zip(item_types, value))
    if annotation is type(value):
        return value
    # JSON has one number type, and a reformatter may write 2.0 as 2 or the reverse.
    if annotation in (int, float) and type(value) in (int, float) and (annotation is float or value.is_integer()):
        return annotation(value)
    raise ValueError(f"{location} must be {getattr(annotation, '__name__', annotation)}, got {value!r:.60}")


def _parse_union(member_types: Sequence[Any], value: Any, location: str) -> Any:
    errors = []
    for member_type in member_types:
        try:
            return _parse(member_type, value, location)
        except ValueError as error:
            errors.append(error)
    raise errors[0]


def _parse_dataclass(dataclass_type: Any, value: JsonObject, location: str) -> Any:
    annotations = _get_annotations(dataclass_type)
    keyword_arguments = {}
    for field in dataclasses.fields(dataclass_type):
        key = field.metadata.get(_KEY)
        if key in value:
            keyword_arguments[field.name] = _parse(annotations[field.name], value[key], f"{location}.{key}")
        elif field.metadata.get(_IF_ABSENT) is not None:
            keyword_arguments[field.name] = field.metadata[_IF_ABSENT]
        elif field.default is dataclasses.MISSING and field.default_factory is dataclasses.MISSING:
            raise ValueError(f"{location} lacks the key {key!r}")
    return dataclass_type(**keyword_arguments)


_get_annotations = functools.cache(typing.get_type_hints)
