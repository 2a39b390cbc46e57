"""Conversion of a graph with int8 matrix products back to float32."""

import numpy as np
import onnx
from onnx import helper, numpy_helper


def dequantize_matmuls(graph: bytes) -> bytes:
    """Replace each product that `quantize_matmuls` wrote by a float32 MatMul. Other nodes do not change.

    The weights keep their rounded values, because the head was fitted on the features that those produce.
    """
    model = onnx.load_from_string(graph)
    nodes = list(model.graph.node)
    initializers = {tensor.name: tensor for tensor in model.graph.initializer}
    producers = {name: node for node in nodes for name in node.output}
    consumers = {name: node for node in nodes for name in node.input}
    removed_names: set[str] = set()
    float_weights = {}
    for matmul in [node for node in nodes if node.op_type == "MatMulInteger"]:
        # The pattern is DynamicQuantizeLinear -> MatMulInteger -> Cast -> Mul by (input scale * weight scale).
        quantize = producers[matmul.input[0]]
        cast = consumers[matmul.output[0]]
        rescale = consumers[cast.output[0]]
        scale_product = producers[rescale.input[1]]
        weight_name = matmul.input[1]
        constant_names = (weight_name, matmul.input[3], scale_product.input[1])
        weight, zero_point, scale = (numpy_helper.to_array(initializers[name]) for name in constant_names)
        float_weight = (weight.astype(np.float32) - zero_point) * scale
        float_weights[weight_name] = numpy_helper.from_array(float_weight, weight_name)
        removed_names.update(constant_names)
        removed_names.update(node.output[0] for node in (quantize, scale_product, cast, matmul))
        rescale.CopyFrom(helper.make_node("MatMul", [quantize.input[0], weight_name], rescale.output, matmul.name))
    remaining_nodes = [node for node in nodes if node.output[0] not in removed_names]
    remaining_initializers = [tensor for name, tensor in initializers.items() if name not in removed_names]
    float_graph = helper.make_graph(
        remaining_nodes,
        model.graph.name,
        model.graph.input,
        model.graph.output,
        [*remaining_initializers, *float_weights.values()],
    )
    model.graph.CopyFrom(float_graph)
    return model.SerializeToString()
