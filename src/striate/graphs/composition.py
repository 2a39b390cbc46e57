"""Composition of serialized ONNX graphs, in parallel or in sequence."""

import copy
from collections.abc import Mapping, Sequence

import onnx

from striate.inference.backend import INPUT_NAME

# Nodes whose names start with this prefix are never quantized.
HEAD_PREFIX = "head/"


def merge_graphs(graphs: Sequence[bytes]) -> onnx.ModelProto:
    """Put graphs in parallel, so that all read the same `INPUT_NAME` tensor.

    Returns:
        A model in which every name of the graph at index `i` has the prefix `i/`. It declares no inputs or outputs:
        the caller adds them, with the nodes that combine the results.
    """
    models = [onnx.load_from_string(graph) for graph in graphs]
    for index, model in enumerate(models):
        onnx.compose.add_prefix(model, f"{index}/", inplace=True)
        rename_tensors(model.graph, {f"{index}/{INPUT_NAME}": INPUT_NAME})
    return _concatenate_models(models)


def compose_graphs(
    graphs: Sequence[bytes], output_names: Sequence[str], aliases: Mapping[str, str] | None = None
) -> bytes:
    """Put graphs in sequence, connecting each input to the latest earlier output of the same name.

    An input that no earlier graph produces becomes an input of the result. `INPUT_NAME` gets a batch size of 1.

    Args:
        graphs: In execution order. The last is the head, and its node names get `HEAD_PREFIX`.
        output_names: Outputs of any of the graphs, which become the outputs of the result.
        aliases: Maps an output's name to the name of the input that reads it, where the two differ.
    """
    aliases = aliases or {}
    models = [onnx.load_from_string(graph) for graph in graphs]
    tensor_names: dict[str, str] = {}  # by the name of the input that reads the tensor
    inputs: dict[str, onnx.ValueInfoProto] = {}
    outputs: dict[str, onnx.ValueInfoProto] = {}
    for index, model in enumerate(models):
        prefix = HEAD_PREFIX if index == len(models) - 1 else f"{index}/"
        new_names = {}
        for value in model.graph.input:
            if value.name not in tensor_names:
                inputs[value.name] = _copy_with_single_image(value)
            new_names[prefix + value.name] = tensor_names.get(value.name, value.name)
        for value in model.graph.output:
            tensor_name = value.name if value.name in output_names else prefix + value.name
            new_names[prefix + value.name] = tensor_name
            tensor_names[aliases.get(value.name, value.name)] = tensor_name
            outputs[value.name] = copy.deepcopy(value)
        onnx.compose.add_prefix(model, prefix, inplace=True)
        rename_tensors(model.graph, new_names)
    composed = _concatenate_models(models)
    composed.graph.input.extend(inputs.values())
    composed.graph.output.extend(outputs[name] for name in output_names)
    return composed.SerializeToString()


def rename_tensors(graph: onnx.GraphProto, new_names: Mapping[str, str]) -> None:
    """Rename tensors in the inputs and outputs of every node, in place. The graph's declarations do not change."""
    for node in graph.node:
        node.input[:] = [new_names.get(name, name) for name in node.input]
        node.output[:] = [new_names.get(name, name) for name in node.output]
        # The body of an If or a Loop can read the tensors of the enclosing graph.
        for attribute in node.attribute:
            if attribute.HasField("g"):
                rename_tensors(attribute.g, new_names)


def _concatenate_models(models: Sequence[onnx.ModelProto]) -> onnx.ModelProto:
    """Append the nodes and initializers of the other models to the first, and remove its declarations."""
    combined = models[0]
    for model in models[1:]:
        combined.graph.node.extend(model.graph.node)
        combined.graph.initializer.extend(model.graph.initializer)
        combined.opset_import.extend([opset for opset in model.opset_import if opset not in combined.opset_import])
    del combined.graph.input[:]
    del combined.graph.output[:]
    del combined.graph.value_info[:]
    return combined


def _copy_with_single_image(value: onnx.ValueInfoProto) -> onnx.ValueInfoProto:
    value = copy.deepcopy(value)
    if value.name == INPUT_NAME:
        value.type.tensor_type.shape.dim[0].dim_value = 1
    return value
