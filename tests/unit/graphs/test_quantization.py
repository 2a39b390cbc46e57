import subprocess
import sys

import numpy as np
import onnx
import pytest

from striate.graphs.composition import compose_graphs
from striate.graphs.quantization import list_quantization_recipes, quantize_weights
from striate.inference.backend import OnnxBackend
from tests.support.graphs import build_graph, build_matmul_graph, list_op_types, make_pixels, make_weight

CALIBRATION_IMAGES = list(make_pixels(8, seed=1))
MATMUL_GRAPH = build_matmul_graph()
CONVOLUTION_GRAPH = build_graph(
    """backbone (uint8[images, 8, 8, 3] pixels) => (float[images, 32, 4, 4] features) {
        values = Cast <to = 1> (pixels)
        channels_first = Transpose <perm = [0, 3, 1, 2]> (values)
        stem = Conv(channels_first, stem_weight)
        activated = Relu(stem)
        features = Conv(activated, inner_weight)
    }""",
    stem_weight=make_weight(32, 3, 3, 3),
    inner_weight=make_weight(32, 32, 3, 3),
)


def quantize(graph, recipe_index):
    return list_quantization_recipes(graph, CALIBRATION_IMAGES)[recipe_index].quantize()


def test_recipes_for_matmul_backbone():
    names = [recipe.name for recipe in list_quantization_recipes(MATMUL_GRAPH, [])]
    assert names == ["int8 matrix products", "int8 weights with float arithmetic"]


def test_recipes_for_convolutional_backbone():
    names = [recipe.name for recipe in list_quantization_recipes(CONVOLUTION_GRAPH, [])]
    assert names == ["int8 convolutions", "int8 inner convolutions", "int8 weights with float arithmetic"]


@pytest.mark.parametrize("graph", [MATMUL_GRAPH, CONVOLUTION_GRAPH], ids=["matmul", "convolution"])
def test_every_recipe_is_smaller_accurate_and_silent(graph, capfd):
    expected = OnnxBackend(graph)(make_pixels(3))["features"]
    for recipe in list_quantization_recipes(graph, CALIBRATION_IMAGES):
        quantized = recipe.quantize()
        assert len(quantized) < len(graph) / 2
        assert np.abs(OnnxBackend(quantized)(make_pixels(3))["features"] - expected).mean() < 0.05 * expected.std()
    assert capfd.readouterr() == ("", "")


def test_dynamic_quantization_is_batch_invariant():
    pixels = make_pixels(2)
    pixels[0] //= 7
    backend = OnnxBackend(quantize(MATMUL_GRAPH, 0))
    np.testing.assert_array_equal(
        backend.run(pixels=pixels)["features"][:1], backend.run(pixels=pixels[:1])["features"]
    )


def test_head_stays_float32():
    head = build_graph(
        "head (float[1, 64] features) => (float[1, 200] scores) { scores = MatMul(features, weight) }",
        weight=make_weight(64, 200),
    )
    op_types = list_op_types(quantize(compose_graphs([MATMUL_GRAPH, head], ["scores"]), 0))
    assert [op_type for op_type in op_types if op_type.startswith("MatMul")] == ["MatMulInteger", "MatMul"]


def test_small_weights_stay_float32():
    initializers = onnx.load_from_string(quantize_weights(CONVOLUTION_GRAPH)).graph.initializer
    assert {tensor.name for tensor in initializers} == {"stem_weight", "inner_weight/int8", "inner_weight/scale"}


def test_quantizer_leaves_logging_unconfigured_and_imports_no_torch():
    program = """
import logging, sys
from striate.graphs.quantization import quantize_matmuls
quantize_matmuls(sys.stdin.buffer.read())
print(logging.root.handlers, logging.root.filters, logging.root.manager.disable, "torch" in sys.modules)
"""
    result = subprocess.run([sys.executable, "-c", program], input=MATMUL_GRAPH, capture_output=True, check=True)
    assert result.stdout.strip() == b"[] [] 0 False"
    assert result.stderr == b""
