"""Tracing of PyTorch modules to ONNX. Every graph is run beside its module before it is returned."""

import copy
import io
import traceback
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from striate.errors import ExportError
from striate.graphs.sample_photos import load_sample_pixels
from striate.graphs.verification import OutputComparison, verify_outputs
from striate.inference.backend import INPUT_NAME, OnnxBackend, Outputs
from striate.models.random_state import torch_lock
from striate.models.weights import validate_onnx_size
from striate.transforms.preprocessing import MAX_STRIDE

OPSET_VERSION = 20

Inputs = Mapping[str, Tensor | np.ndarray]
DynamicAxes = Mapping[str, Mapping[int, str]]

_VALUE_CONVERSIONS = frozenset(
    "__bool__ __int__ __index__ __float__ __complex__ __contains__ __array__ "
    "item tolist numpy is_nonzero equal allclose".split()
)
_SHAPE_ONLY_FUNCTIONS = frozenset("zeros_like ones_like full_like empty_like new_zeros new_ones new_full".split())


def trace_module(
    module: nn.Module,
    example_inputs: Inputs,
    output_names: Sequence[str],
    dynamic_axes: DynamicAxes,
    verification_inputs: Sequence[Inputs],
    *,
    compare: OutputComparison | None = None,
    check_control_flow: bool = False,
    reference_module: nn.Module | None = None,
) -> bytes:
    """Trace a CPU copy of `module` in evaluation mode, and verify the graph in ONNX Runtime.

    Args:
        module: Returns a tensor or a tuple of tensors. It is not modified, and may be on any device.
        example_inputs: The arguments to trace with, by graph input name, in the order that `forward` takes them.
        output_names: One name per returned tensor.
        dynamic_axes: For an input or output name, the axes whose length may vary, each with a name for that length.
        verification_inputs: Sets of realistic inputs that differ from `example_inputs`, also in every dynamic axis.
        compare: A comparison for outputs that cannot be compared elementwise. See `verify_outputs`.
        check_control_flow: Reject a module that converts a value computed from its input to a Python bool or number.
            The trace would record that value as a constant, which verification detects only on some inputs.
        reference_module: The module that the graph must match, if `module` is an optimized rewrite of it.

    Returns:
        The serialized ONNX model.

    Raises:
        ExportError: The module cannot be converted, ONNX Runtime cannot run the graph, or the outputs differ.
    """
    example = _to_arrays(example_inputs, example_inputs)
    cases = [_to_arrays(inputs, example_inputs) for inputs in verification_inputs]
    if all(np.array_equal(case[name], example[name]) for case in cases for name in example):
        raise ValueError("verification_inputs must contain an input that differs from example_inputs.")
    validate_onnx_size(module)
    with _isolate_global_state():
        module = copy_module_to_cpu(module)
        reference_module = module if reference_module is None else copy_module_to_cpu(reference_module)
        if check_control_flow:
            _check_control_flow(reference_module, cases[0])
        expected_outputs = [_run_module(reference_module, case, output_names) for case in cases]
        model = _export_module(module, example, output_names, dynamic_axes)
    graph = model.SerializeToString()
    # The exporter removes inputs that no output depends on.
    input_names = [value.name for value in model.graph.input]
    try:
        backend = OnnxBackend(graph)
        actual_outputs = [backend.run(**{name: case[name] for name in input_names}) for case in cases]
    except Exception as error:  # ONNX Runtime's exceptions have no narrower base class.
        raise ExportError(f"ONNX Runtime cannot run the network's graph: {_get_first_line(error)}") from error
    verify_outputs(expected_outputs, actual_outputs, compare)
    return graph


def trace_image_module(
    module: nn.Module,
    verification_pixels: np.ndarray,
    output_names: Sequence[str],
    *,
    dynamic_size: bool = False,
    feature_map_names: Sequence[str] = (),
    check_control_flow: bool = False,
    reference_module: nn.Module | None = None,
) -> bytes:
    """Call `trace_module` for a module that takes uint8 (images, height, width, 3). The batch size is dynamic.

    Args:
        verification_pixels: A few real images at the size to trace with, of that same shape and dtype.
        dynamic_size: Make height and width dynamic, and verify the graph at a second size.
        feature_map_names: The outputs of shape (images, rows, columns, channels), which vary with a dynamic size.
    """
    example = np.zeros_like(verification_pixels[:1])
    dynamic_axes = {name: {0: "images"} for name in (INPUT_NAME, *output_names)}
    batches = [verification_pixels]
    if len(verification_pixels) == 1:
        batches = [np.concatenate([verification_pixels, 255 - verification_pixels])]
    if dynamic_size:
        dynamic_axes[INPUT_NAME] |= {1: "height", 2: "width"}
        for name in feature_map_names:
            dynamic_axes[name] |= {1: f"{name} rows", 2: f"{name} columns"}
        padding = [(0, 0), (0, MAX_STRIDE), (0, 2 * MAX_STRIDE), (0, 0)]
        batches.append(np.pad(verification_pixels[:1], padding, mode="symmetric"))
    return trace_module(
        module,
        {INPUT_NAME: example},
        output_names,
        dynamic_axes,
        [{INPUT_NAME: batch} for batch in batches],
        check_control_flow=check_control_flow,
        reference_module=reference_module,
    )


def check_exportable(
    module: nn.Module, size: int, output_names: Sequence[str], *, check_control_flow: bool = True
) -> None:
    """Check before training that a module which takes uint8 (images, size, size, 3) can be saved afterwards.

    It costs one trace and a few forward passes over two photos.

    Raises:
        ExportError: The module is too large, uses an operator that ONNX or ONNX Runtime lacks, or has data-dependent
            control flow.
    """
    trace_image_module(module, load_sample_pixels(size), output_names, check_control_flow=check_control_flow)


def copy_module_to_cpu[Module: nn.Module](module: Module) -> Module:
    """Return a deep copy of `module` on the CPU, in evaluation mode and contiguous memory format."""
    # Filling deepcopy's memo sends tensors straight to the CPU, with no second copy on the GPU. It also covers
    # non-leaf attributes, such as the weight that `weight_norm` computes, which deepcopy rejects.
    attributes = [value for layer in module.modules() for value in vars(layer).values() if isinstance(value, Tensor)]
    memo: dict[int, Any] = {}
    for tensor in (*module.parameters(), *module.buffers(), *attributes):
        clone = tensor.detach().to("cpu", memory_format=torch.contiguous_format, copy=True)
        memo[id(tensor)] = nn.Parameter(clone, tensor.requires_grad) if isinstance(tensor, nn.Parameter) else clone
    return copy.deepcopy(module, memo).eval()


@contextmanager
def _isolate_global_state() -> Iterator[None]:
    """Serialize uses of the exporter, which has global state, and restore the warning filters and the CPU generator."""
    with (
        torch_lock,
        warnings.catch_warnings(action="ignore"),
        torch.random.fork_rng(devices=[]),
        torch.autocast("cpu", enabled=False),
    ):
        yield


def _to_arrays(inputs: Inputs, example_inputs: Inputs) -> dict[str, np.ndarray]:
    """Return contiguous arrays in the order of `example_inputs`."""
    values = {name: inputs[name] for name in example_inputs}
    return {
        name: np.asarray(value.numpy(force=True) if isinstance(value, Tensor) else value, order="C")
        for name, value in values.items()
    }


def _run_module(module: nn.Module, inputs: Mapping[str, np.ndarray], output_names: Sequence[str]) -> Outputs:
    with torch.no_grad():
        result = module(*(torch.tensor(array) for array in inputs.values()))
    tensors = [result] if isinstance(result, Tensor) else result
    return {name: tensor.numpy(force=True) for name, tensor in zip(output_names, tensors, strict=True)}


def _export_module(
    module: nn.Module, example: Mapping[str, np.ndarray], output_names: Sequence[str], dynamic_axes: DynamicAxes
) -> onnx.ModelProto:
    file: Any = io.BytesIO()
    # The exporter turns on its own log, which prints the whole graph to stdout when a conversion fails.
    module.register_forward_pre_hook(lambda *_: torch._C._jit_set_onnx_log_enabled(False))
    try:
        with _AdaptivePoolAsMatmul():
            # The tracing exporter takes a second where torch.export takes ten, which a short time budget cannot spare.
            torch.onnx.export(
                module,
                tuple(torch.tensor(array) for array in example.values()),
                file,
                input_names=list(example),
                output_names=list(output_names),
                dynamic_axes={name: dict(axes) for name, axes in dynamic_axes.items()},
                opset_version=OPSET_VERSION,
                dynamo=False,
            )
    except Exception as error:  # Symbolic functions raise assorted built-in types for unsupported arguments.
        raise ExportError(f"The network cannot be converted to ONNX: {_get_first_line(error)}") from error
    model = onnx.load_from_string(file.getvalue())
    for node in model.graph.node:
        node.doc_string = ""  # It holds a stack trace with local paths.
    return model


def _get_first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__


def _check_control_flow(module: nn.Module, inputs: Mapping[str, np.ndarray]) -> None:
    tensors = [torch.tensor(array) for array in inputs.values()]
    with torch.no_grad(), _ValueConversionDetector(tensors) as detector:
        module(*tensors)
    if detector.locations:
        raise ExportError(
            f"The network has data-dependent control flow: {detector.locations[0]} converts a tensor computed from the "
            "input to a Python value, which ONNX would store as a constant. Use tensor operations such as torch.where."
        )


class _ValueConversionDetector(TorchFunctionMode):
    """Records where tensors that depend on the values of `inputs` are converted to Python values.

    The tracer's own warning is the same for these conversions as for harmless ones of a shape or a weight. In eager
    mode a shape is not a tensor, and following the data flow from the inputs excludes the weights.
    """

    def __init__(self, inputs: Sequence[Tensor]) -> None:
        super().__init__()
        self.locations: list[str] = []
        self._dependent_tensors = WeakIdKeyDictionary(dict.fromkeys(inputs))

    def __torch_function__(self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        result = function(*args, **kwargs)
        name = getattr(function, "__name__", "")
        # `type_as` and `to` read only the dtype and the device of their other arguments.
        operands = args[:1] if name in ("type_as", "to") else [args, list(kwargs.values())]
        is_dependent = any(tensor in self._dependent_tensors for tensor in _iterate_tensors(operands))
        if not is_dependent or name in _SHAPE_ONLY_FUNCTIONS:
            return result
        if name in _VALUE_CONVERSIONS:
            caller = traceback.extract_stack(limit=2)[0]
            self.locations.append(f"line {caller.lineno} of {Path(caller.filename).name}")
        for tensor in _iterate_tensors(args[0] if name == "__setitem__" else result):
            self._dependent_tensors[tensor] = None
        return result


def _iterate_tensors(value: object) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _iterate_tensors(item)


class _AdaptivePoolAsMatmul(TorchFunctionMode):
    """Traces adaptive average pooling to a grid, which AlexNet uses and ONNX lacks, as two fixed matrix products."""

    def __torch_function__(self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is not functional.adaptive_avg_pool2d or args[1] in (1, (1, 1)):
            return function(*args, **(kwargs or {}))
        feature_maps = args[0]
        row_bins, column_bins = np.resize(args[1], 2)
        row_weights = _make_averaging_matrix(int(feature_maps.shape[2]), row_bins)
        column_weights = _make_averaging_matrix(int(feature_maps.shape[3]), column_bins)
        return row_weights @ feature_maps @ column_weights.T


def _make_averaging_matrix(length: int, bin_count: int | None) -> Tensor:
    """Return weights of shape (bin_count, length) that average each bin. None keeps the length, as in PyTorch."""
    bin_count = int(bin_count or length)
    bins = np.arange(bin_count)[:, None]
    indices = np.arange(length)
    is_in_bin = (indices >= bins * length // bin_count) & (indices * bin_count < (bins + 1) * length)
    return torch.tensor(is_in_bin / is_in_bin.sum(axis=1, keepdims=True), dtype=torch.float32)
