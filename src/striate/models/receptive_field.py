"""Receptive fields, propagated through every torch operation of a forward pass."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor
from torch.overrides import TorchFunctionMode

POOLING_PARAMETERS = ("input", "kernel_size", "stride", "padding")
# The leading positional parameters of each sliding-window function.
WINDOW_PARAMETERS = {
    "conv2d": ("input", "weight", "bias", "stride", "padding", "dilation"),
    "avg_pool2d": POOLING_PARAMETERS,
    "max_pool2d": (*POOLING_PARAMETERS, "dilation"),
    "max_pool2d_with_indices": (*POOLING_PARAMETERS, "dilation"),
}


@dataclass(frozen=True)
class ReceptiveField:
    """Along one axis, unit `i` depends on the input pixels from `first + i * stride` to `last + i * stride`."""

    first: float
    last: float
    stride: int

    @property
    def size(self) -> float:
        """In input pixels. Infinite for `GLOBAL_FIELD`."""
        return self.last - self.first + 1


type ReceptiveFields = tuple[ReceptiveField, ReceptiveField]  # vertical, horizontal

PIXEL_FIELD = ReceptiveField(0, 0, 1)
GLOBAL_FIELD = ReceptiveField(-math.inf, math.inf, 0)


def to_pair(value: int | Sequence[int]) -> tuple[int, int]:
    """Expand a torch size argument to (vertical, horizontal)."""
    return (value[0], value[-1]) if isinstance(value, Sequence) else (value, value)


class ReceptiveFieldTracker(TorchFunctionMode):
    """While active, records the receptive fields of every tensor computed from the (N, C, H, W) `network_input`.

    It works on operations and not on modules, so that branches and shortcuts need no special case.
    """

    def __init__(self, network_input: Tensor) -> None:
        super().__init__()
        # Each tensor is kept alive, so that its id is not reused.
        self._records: dict[int, tuple[Tensor, ReceptiveFields]] = {
            id(network_input): (network_input, (PIXEL_FIELD, PIXEL_FIELD))
        }

    def get_fields(self, tensor: object) -> ReceptiveFields:
        """Return the fields of `tensor`, which are global if it was not recorded."""
        record = self._records.get(id(tensor))
        return record[1] if record else (GLOBAL_FIELD, GLOBAL_FIELD)

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        result = function(*args, **kwargs)
        operands = [operand for argument in args for operand in _to_sequence(argument)]
        input_fields = [self.get_fields(operand) for operand in operands if id(operand) in self._records]
        outputs = [output for output in _to_sequence(result) if isinstance(output, Tensor)]
        if not input_fields or not outputs:
            return result
        vertical, horizontal = (
            _propagate_field(_merge_fields(axis_fields), axis, function.__name__, args, kwargs)
            for axis, axis_fields in enumerate(zip(*input_fields))
        )
        takes_feature_map = isinstance(operands[0], Tensor) and operands[0].ndim == 4
        for output in outputs:
            is_flattened = takes_feature_map and output.ndim < 4
            fields = (GLOBAL_FIELD, GLOBAL_FIELD) if is_flattened else (vertical, horizontal)
            self._records[id(output)] = (output, fields)
        return result


def _to_sequence(value: object) -> Sequence[object]:
    return value if isinstance(value, list | tuple) else [value]


def _merge_fields(fields: Sequence[ReceptiveField]) -> ReceptiveField:
    return ReceptiveField(
        min(field.first for field in fields),
        max(field.last for field in fields),
        max(field.stride for field in fields),
    )


def _propagate_field(
    field: ReceptiveField, axis: int, function_name: str, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> ReceptiveField:
    """Return the field of a function's output along `axis` (0 is vertical), given that of its inputs."""
    if function_name in WINDOW_PARAMETERS:
        return _apply_window(field, axis, {**dict(zip(WINDOW_PARAMETERS[function_name], args)), **kwargs})
    if function_name == "pad":
        shift = args[1][2 - 2 * axis] * field.stride
        return ReceptiveField(field.first - shift, field.last - shift, field.stride)
    if function_name == "__getitem__" and isinstance(args[1], tuple) and len(args[1]) == 4:
        axis_slice = args[1][2 + axis]
        if isinstance(axis_slice, slice):
            shift = (axis_slice.start or 0) * field.stride
            return ReceptiveField(field.first + shift, field.last + shift, field.stride * (axis_slice.step or 1))
    return GLOBAL_FIELD if _is_global_operation(function_name, args, kwargs) else field


def _apply_window(field: ReceptiveField, axis: int, arguments: Mapping[str, Any]) -> ReceptiveField:
    if "weight" in arguments:
        kernel_size = arguments["weight"].shape[2 + axis]
        default_stride = 1
    else:
        kernel_size = to_pair(arguments["kernel_size"])[axis]
        default_stride = kernel_size
    stride = to_pair(arguments.get("stride") or default_stride)[axis]
    span = (kernel_size - 1) * to_pair(arguments.get("dilation") or 1)[axis]
    padding = arguments.get("padding") or 0
    named_paddings = {"same": span // 2, "valid": 0}
    leading_padding = named_paddings[padding] if isinstance(padding, str) else to_pair(padding)[axis]
    return ReceptiveField(
        field.first - leading_padding * field.stride,
        field.last + (span - leading_padding) * field.stride,
        field.stride * stride,
    )


def _is_global_operation(function_name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    if function_name in ("mean", "amax", "sum"):
        reduced_axes = args[1] if len(args) > 1 else kwargs.get("dim")
        return isinstance(reduced_axes, tuple)
    if function_name.startswith("adaptive"):
        return to_pair(args[1]) != tuple(args[0].shape[2:])
    return function_name == "grid_sample"
