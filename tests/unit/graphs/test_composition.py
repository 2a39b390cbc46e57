import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

from striate.graphs.composition import compose_graphs, merge_graphs
from striate.inference.backend import OnnxBackend
from tests.support.graphs import build_graph, build_matmul_graph, make_pixels, make_weight

PIXELS = make_pixels(1)
FEATURES = PIXELS.reshape(1, -1) @ make_weight(192, 64)
HEAD = build_graph("head (float[1, 64] features, float[1] gain) => (float[1, 64] y) { y = Mul(features, gain) }")
GAIN = np.float32([2])


def test_merged_graphs_share_their_input():
    model = merge_graphs([build_matmul_graph(), build_matmul_graph()])
    model.graph.node.append(helper.make_node("Add", ["0/features", "1/features"], ["total"]))
    model.graph.input.append(helper.make_tensor_value_info("pixels", TensorProto.UINT8, None))
    model.graph.output.append(helper.make_tensor_value_info("total", TensorProto.FLOAT, None))
    assert OnnxBackend(model.SerializeToString())(PIXELS)["total"] == pytest.approx(2 * FEATURES, abs=1e-2)


def test_composed_graph_exposes_unconnected_inputs_and_intermediate_outputs():
    outputs = OnnxBackend(compose_graphs([build_matmul_graph(), HEAD], ["y", "features"]))(PIXELS, gain=GAIN)
    assert outputs["features"] == pytest.approx(FEATURES, abs=1e-2)
    assert outputs["y"] == pytest.approx(2 * FEATURES, abs=1e-2)


def test_alias_connects_output_to_input_of_another_name():
    inversion = build_graph("g (uint8[1, 8, 8, 3] pixels) => (uint8[1, 8, 8, 3] crops) { crops = BitwiseNot(pixels) }")
    graph = compose_graphs([inversion, build_matmul_graph()], ["features"], {"crops": "pixels"})
    assert OnnxBackend(graph)(255 - PIXELS)["features"] == pytest.approx(FEATURES, abs=1e-2)


def test_composed_graph_takes_one_image():
    model = onnx.load_from_string(compose_graphs([build_matmul_graph(), HEAD], ["y"]))
    assert model.graph.input[0].type.tensor_type.shape.dim[0].dim_value == 1


def test_last_graph_is_marked_as_head():
    model = onnx.load_from_string(compose_graphs([build_matmul_graph(), HEAD], ["y"]))
    assert [node.name for node in model.graph.node] == ["0/values", "0/flat", "0/features", "head/y"]


def test_subgraph_can_read_connected_input():
    head = build_graph(
        """head (float[1, 64] features, bool negate) => (float[1, 64] y) {
            y = If (negate) <
                then_branch = a () => (float[1, 64] negated) { negated = Neg(features) },
                else_branch = b () => (float[1, 64] same) { same = Identity(features) }
            >
        }"""
    )
    backend = OnnxBackend(compose_graphs([build_matmul_graph(), head], ["y"]))
    assert backend(PIXELS, negate=np.array(True))["y"] == pytest.approx(-FEATURES, abs=1e-2)
