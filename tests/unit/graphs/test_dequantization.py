import numpy as np
import onnx

from striate.graphs.dequantization import dequantize_matmuls
from striate.graphs.quantization import quantize_matmuls
from striate.inference.backend import OnnxBackend
from tests.support.graphs import build_matmul_graph, list_op_types, make_pixels


def test_dequantized_graph_has_original_operators():
    graph = build_matmul_graph()
    assert list_op_types(dequantize_matmuls(quantize_matmuls(graph))) == list_op_types(graph)


def test_dequantized_graph_keeps_rounded_weights():
    pixels = make_pixels(2)
    pixels[:, 0, 0] = (0, 255, 0)  # With the full range, quantizing the input is exact.
    quantized = quantize_matmuls(build_matmul_graph())
    features = OnnxBackend(dequantize_matmuls(quantized))(pixels)["features"]
    np.testing.assert_allclose(features, OnnxBackend(quantized)(pixels)["features"], atol=1e-2)


def test_float_graph_is_unchanged():
    graph = build_matmul_graph()
    assert onnx.load_from_string(dequantize_matmuls(graph)) == onnx.load_from_string(graph)
