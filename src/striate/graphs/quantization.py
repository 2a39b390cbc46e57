"""int8 quantization of serialized ONNX graphs.

Quantized arithmetic uses 7-bit weights (`reduce_range`), which cannot saturate on a CPU without VNNI instructions.
"""

import logging
import math
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from striate.concurrency import share_between_threads
from striate.graphs.composition import HEAD_PREFIX, rename_tensors
from striate.inference.backend import INPUT_NAME

# Calibration holds every activation of an image in memory, so larger images are cropped.
MAX_CALIBRATION_SIZE = 768
# Quantizing a tensor of at most this many weights saves too little to be worth its rounding error.
MAX_FLOAT_WEIGHT_COUNT = 2**13
INT8_MAX = 127


@dataclass(frozen=True)
class QuantizationRecipe:
    """One way to quantize a graph. `name` is what an export reports, and `quantize` returns the int8 graph."""

    name: str
    quantize: Callable[[], bytes]


def list_quantization_recipes(graph: bytes, calibration_images: Sequence[np.ndarray]) -> list[QuantizationRecipe]:
    """Return the recipes that suit a float32 graph, from the fastest result to the most accurate.

    Args:
        graph: A whole model. Nodes whose names start with `HEAD_PREFIX` stay in float32.
        calibration_images: Preprocessed uint8 images of shape (height, width, 3).
    """
    model = onnx.load_from_string(graph)
    weight_counts = {tensor.name: math.prod(tensor.dims) for tensor in model.graph.initializer}
    backbone_nodes = [node for node in model.graph.node if not node.name.startswith(HEAD_PREFIX)]
    head_names = [node.name for node in model.graph.node if node.name.startswith(HEAD_PREFIX)]

    def count_weights(*op_types: str) -> int:
        return sum(weight_counts.get(node.input[1], 0) for node in backbone_nodes if node.op_type in op_types)

    recipes = []
    if count_weights("MatMul", "Gemm") > count_weights("Conv"):
        # The quantizer turns a Gemm into a MatMul with this suffix before it applies the exclusions.
        excluded_names = head_names + [f"{name}_MatMul" for name in head_names]
        recipes.append(
            QuantizationRecipe("int8 matrix products", lambda: _scan_batch(quantize_matmuls(graph, excluded_names)))
        )
    elif len(model.graph.input) == 1:
        convolutions = [node for node in backbone_nodes if node.op_type == "Conv"]
        # The first layer and grouped layers lose the most accuracy and gain the least speed.
        sensitive_names = [node.name for node in convolutions if node is convolutions[0] or _is_grouped(node)]
        quantize = partial(quantize_static, graph, calibration_images)
        recipes += [
            QuantizationRecipe("int8 convolutions", partial(quantize, ["Conv", "Add", "Relu", "MaxPool"], head_names)),
            QuantizationRecipe("int8 inner convolutions", partial(quantize, ["Conv"], head_names + sensitive_names)),
        ]
    recipes.append(QuantizationRecipe("int8 weights with float arithmetic", partial(quantize_weights, graph)))
    return recipes


def quantize_matmuls(graph: bytes, excluded_node_names: Sequence[str] = ()) -> bytes:
    """Quantize matrix products dynamically. An activation's scale spans the whole batch, so run one image per call."""
    from onnxruntime import quantization

    with _prepare_quantizer_files(graph) as (input_path, output_path):
        quantization.quantize_dynamic(
            input_path,
            output_path,
            op_types_to_quantize=["MatMul"],
            nodes_to_exclude=list(excluded_node_names),
            per_channel=True,
            reduce_range=True,
            weight_type=quantization.QuantType.QInt8,
        )
        return output_path.read_bytes()


def quantize_static(
    graph: bytes, calibration_images: Sequence[np.ndarray], op_types: Sequence[str], excluded_node_names: Sequence[str]
) -> bytes:
    """Quantize the nodes of `op_types`, with activation ranges measured on uint8 (height, width, 3) images."""
    from onnxruntime import quantization

    crops = (image[None, :MAX_CALIBRATION_SIZE, :MAX_CALIBRATION_SIZE] for image in calibration_images)
    calibration_inputs = ({INPUT_NAME: np.ascontiguousarray(crop)} for crop in crops)

    class CalibrationReader(quantization.CalibrationDataReader):
        def get_next(self) -> dict[str, np.ndarray] | None:
            return next(calibration_inputs, None)

    with _prepare_quantizer_files(graph) as (input_path, output_path):
        quantization.quantize_static(
            input_path,
            output_path,
            CalibrationReader(),
            op_types_to_quantize=list(op_types),
            nodes_to_exclude=list(excluded_node_names),
            per_channel=True,
            reduce_range=True,
            activation_type=quantization.QuantType.QUInt8,
            extra_options={"CalibMovingAverage": True},
        )
        return output_path.read_bytes()


def quantize_weights(graph: bytes) -> bytes:
    """Store large backbone weights as int8. The file is a quarter of the size, but runs in float32 and no faster."""
    model = onnx.load_from_string(graph)
    weight_names = {
        node.input[1]
        for node in model.graph.node
        if node.op_type in ("Conv", "MatMul", "Gemm") and not node.name.startswith(HEAD_PREFIX)
    }
    dequantization_nodes = []
    for tensor in list(model.graph.initializer):
        name = tensor.name
        if name not in weight_names or math.prod(tensor.dims) <= MAX_FLOAT_WEIGHT_COUNT:
            continue
        weight = numpy_helper.to_array(tensor)
        scale = np.abs(weight).max(axis=tuple(range(1, weight.ndim)), keepdims=True).clip(1e-12) / INT8_MAX
        tensor.CopyFrom(numpy_helper.from_array((weight / scale).round().astype(np.int8), f"{name}/int8"))
        model.graph.initializer.append(numpy_helper.from_array(scale, f"{name}/scale"))
        dequantization_nodes += [
            helper.make_node("Cast", [f"{name}/int8"], [f"{name}/float"], to=TensorProto.FLOAT),
            helper.make_node("Mul", [f"{name}/float", f"{name}/scale"], [name]),
        ]
    for node in reversed(dequantization_nodes):
        model.graph.node.insert(0, node)
    return model.SerializeToString()


def _is_grouped(convolution: onnx.NodeProto) -> bool:
    return any(attribute.name == "group" and attribute.i > 1 for attribute in convolution.attribute)


def _scan_batch(graph: bytes) -> bytes:
    """Wrap a graph in a Scan over its batch axis, so that dynamic scales never make one image affect another."""
    model = onnx.load_from_string(graph)
    inputs = list(model.graph.input)
    outputs = list(model.graph.output)
    if inputs[0].type.tensor_type.shape.dim[0].dim_value == 1:
        return graph
    output_names = [value.name for value in outputs]
    # In the body, `row/` tensors have no batch axis and `single/` tensors have one of length 1.
    rename_tensors(model.graph, {name: f"single/{name}" for name in (INPUT_NAME, *output_names)})
    batch_axis = numpy_helper.from_array(np.array([0]), "single/axis")
    nodes = [
        helper.make_node("Unsqueeze", [f"row/{INPUT_NAME}", batch_axis.name], [f"single/{INPUT_NAME}"]),
        *model.graph.node,
        *(helper.make_node("Squeeze", [f"single/{name}", batch_axis.name], [f"row/{name}"]) for name in output_names),
    ]
    rows = [
        helper.make_tensor_value_info(f"row/{value.name}", value.type.tensor_type.elem_type, None)
        for value in (*inputs, *outputs)
    ]
    body = helper.make_graph(nodes, "single image", rows[:1], rows[1:], [*model.graph.initializer, batch_axis])
    scan = helper.make_node("Scan", [INPUT_NAME], output_names, body=body, num_scan_inputs=1)
    model.graph.CopyFrom(helper.make_graph([scan], "classifier", inputs, outputs))
    return model.SerializeToString()


@contextmanager
def _prepare_quantizer_files(graph: bytes) -> Iterator[tuple[Path, Path]]:
    """Yield a temporary file that holds `graph` and a path for the result, because the quantizer works on files."""
    with tempfile.TemporaryDirectory() as directory, _suppress_quantizer_logs():
        input_path = Path(directory, "float.onnx")
        input_path.write_bytes(graph)
        yield input_path, Path(directory, "int8.onnx")


@share_between_threads
@contextmanager
def _suppress_quantizer_logs() -> Iterator[None]:
    """Drop the advice that the quantizer sends to the root logger, which users cannot act on."""

    def is_from_other_library(record: logging.LogRecord) -> bool:
        return "onnxruntime" not in Path(record.pathname).parts

    # If the root logger has no handler, `logging.warning` installs one permanently.
    placeholder_handler = logging.NullHandler()
    logging.root.addHandler(placeholder_handler)
    logging.root.addFilter(is_from_other_library)
    try:
        yield
    finally:
        logging.root.removeFilter(is_from_other_library)
        logging.root.removeHandler(placeholder_handler)
