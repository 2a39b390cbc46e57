"""Small hand-built ONNX graphs."""

import numpy as np
import onnx
from onnx import numpy_helper


def build_graph(text, **initializers):
    """Serialize a graph given in ONNX's text syntax. Each node is named after its first output."""
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : 20]> {text}')
    for node in model.graph.node:
        node.name = node.output[0]
    model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in initializers.items())
    return model.SerializeToString()


def make_weight(*shape, seed=0):
    return np.random.default_rng(seed).normal(0, 0.1, shape).astype(np.float32)


def make_pixels(count, size=8, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (count, size, size, 3), np.uint8)


def build_matmul_graph():
    """Map 8 px images to 64 features with one matrix product, by `make_weight(192, 64)`."""
    return build_graph(
        """backbone (uint8[images, 8, 8, 3] pixels) => (float[images, 64] features) {
            values = Cast <to = 1> (pixels)
            flat = Flatten(values)
            features = MatMul(flat, weight)
        }""",
        weight=make_weight(192, 64),
    )


def list_op_types(graph):
    return [node.op_type for node in onnx.load_from_string(graph).graph.node]
