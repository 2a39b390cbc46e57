"""Grad-CAM for a head on frozen backbones, from the saved ONNX graph: importing torch would take most of the time.

The head reads the pooled feature maps of several layers. The result is the sum of their heatmaps, since the last layer
alone would miss what the head takes from the middle of the network.

A heatmap's value at one position is the dot product of the score's gradient and that position's feature vector. That
is a directional derivative of the head, so a central difference gives it without automatic differentiation.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import onnx
from PIL import Image

from striate.concurrency import map_in_threads
from striate.explain.classifier import ExplainedClassifier
from striate.explain.heatmaps import add_heatmaps
from striate.explain.runner import ExplainContext
from striate.graphs.composition import HEAD_PREFIX
from striate.inference.backend import INPUT_NAME, OnnxBackend, Outputs

# The central difference's step, as a fraction of the distance from an image's mean features to those of one position.
DIFFERENCE_STEP = 0.005


@dataclass(frozen=True)
class _PooledMap:
    """A feature map's tensor, and the input of the head that its pooled values are concatenated into."""

    name: str
    head_input: str


class GraphGradCam:
    """A classifier's graph, split into its backbones and its head.

    Args:
        graph: A serialized graph whose head reads only globally pooled feature maps.
        score_output: The output that is explained.
    """

    def __init__(self, graph: bytes, score_output: str) -> None:
        model = onnx.load_from_string(graph)
        producers = {name: node for node in model.graph.node for name in node.output}
        self._score_output = score_output
        self._head_inputs = _find_head_inputs(model.graph, producers)
        self._pooled_maps = [
            _PooledMap(name, head_input)
            for head_input in self._head_inputs
            for name in _iterate_pooled_maps(head_input, producers)
        ]
        image_input = next(value for value in model.graph.input if value.name == INPUT_NAME)
        backbone_outputs = [*self._head_inputs, *(pooled_map.name for pooled_map in self._pooled_maps)]
        self._backbones = _extract_subgraph(model, [image_input], backbone_outputs)
        self._head = _extract_subgraph(model, [_declare_float(name) for name in self._head_inputs], [score_output])

    def compute_heatmap(self, pixels: np.ndarray, class_index: int) -> np.ndarray:
        """Return a non-negative heatmap for uint8 (size, size, 3) pixels, at the first feature map's resolution."""
        outputs = self._backbones(pixels[None])
        layer_heatmaps = list(
            map_in_threads(
                lambda map_index: Image.fromarray(self._compute_layer_heatmap(outputs, map_index, class_index)),
                range(len(self._pooled_maps)),
            )
        )
        size = layer_heatmaps[0].size
        resized = [np.asarray(heatmap.resize(size, Image.Resampling.BILINEAR)) for heatmap in layer_heatmaps]
        return np.sum(resized, axis=0).clip(0)

    def _compute_layer_heatmap(self, outputs: Outputs, map_index: int, class_index: int) -> np.ndarray:
        pooled_map = self._pooled_maps[map_index]
        _, channel_count, height, width = outputs[pooled_map.name].shape
        position_features = outputs[pooled_map.name].reshape(channel_count, -1).T
        first_channel = sum(
            outputs[earlier_map.name].shape[1]
            for earlier_map in self._pooled_maps[:map_index]
            if earlier_map.head_input == pooled_map.head_input
        )
        channels = slice(first_channel, first_channel + channel_count)
        steps = DIFFERENCE_STEP * (position_features - position_features.mean(axis=0))

        def compute_shifted_scores(offsets: np.ndarray) -> np.ndarray:
            inputs = {name: outputs[name].repeat(len(offsets), axis=0) for name in self._head_inputs}
            inputs[pooled_map.head_input][:, channels] += offsets
            return self._head.run(**inputs)[self._score_output].reshape(len(offsets), -1)[:, class_index]

        derivatives = (compute_shifted_scores(steps) - compute_shifted_scores(-steps)) / (2 * DIFFERENCE_STEP)
        # A layer's constant offset carries no information about location.
        return (derivatives - np.median(derivatives)).reshape(height, width)


def explain_graph_gradcam(classifier: ExplainedClassifier, context: ExplainContext) -> None:
    """Add one heatmap per image."""
    gradcam = GraphGradCam(classifier.artifact.read_graph(), classifier.score_output)
    layer_names = classifier.artifact.manifest.backbones[0].return_layers
    context.explanation.notes.append(f"Summed over the layers that the head reads: {', '.join(layer_names)}.")
    add_heatmaps(classifier, context, gradcam.compute_heatmap)


def _find_head_inputs(graph: onnx.GraphProto, producers: Mapping[str, onnx.NodeProto]) -> list[str]:
    """Return the tensors that a node outside the head produces and a node of the head reads."""
    head_nodes = [node for node in graph.node if node.name.startswith(HEAD_PREFIX)]
    input_names = dict.fromkeys(name for node in head_nodes for name in node.input if name in producers)
    return [name for name in input_names if not producers[name].name.startswith(HEAD_PREFIX)]


def _iterate_pooled_maps(tensor_name: str, producers: Mapping[str, onnx.NodeProto]) -> Iterator[str]:
    """Yield the feature maps that are pooled and concatenated into `tensor_name`, in channel order."""
    node = producers[tensor_name]
    if node.op_type in ("Concat", "Identity"):
        for input_name in node.input:
            yield from _iterate_pooled_maps(input_name, producers)
    else:
        yield node.input[0]


def _extract_subgraph(
    model: onnx.ModelProto, inputs: Sequence[onnx.ValueInfoProto], output_names: Sequence[str]
) -> OnnxBackend:
    """Load the nodes between `inputs` and `output_names`. `onnx.utils.Extractor` needs shapes that `model` lacks."""
    input_names = {value.name for value in inputs}
    required_names = set(output_names)
    reversed_nodes = []
    for node in reversed(model.graph.node):
        if input_names.isdisjoint(node.output) and not required_names.isdisjoint(node.output):
            required_names.update(node.input)
            reversed_nodes.append(node)
    initializers = [tensor for tensor in model.graph.initializer if tensor.name in required_names]
    outputs = [_declare_float(name) for name in output_names]
    graph = onnx.helper.make_graph(reversed_nodes[::-1], "subgraph", inputs, outputs, initializers)
    submodel = onnx.helper.make_model(graph, opset_imports=model.opset_import, ir_version=model.ir_version)
    return OnnxBackend(submodel.SerializeToString())


def _declare_float(name: str) -> onnx.ValueInfoProto:
    return onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None)
