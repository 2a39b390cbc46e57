"""Joining a compiled backbone and a traced head into one verified ONNX graph."""

from collections.abc import Mapping, Sequence

import numpy as np

from striate.graphs.composition import compose_graphs
from striate.graphs.tracing import trace_module
from striate.graphs.verification import OutputComparison
from striate.inference.backend import Backend
from striate.tasks.dense.model import DenseHead
from striate.tasks.dense.views import View
from striate.transforms.preprocessing import MAX_STRIDE

PROPOSALS_INPUT = "proposals"
EXAMPLE_PROPOSALS = np.array([[0, 0, 40, 40], [8, 8, 60, 50], [20, 4, 64, 30]], np.float32)
EXAMPLE_HEIGHT = 128
EXAMPLE_WIDTH = 160
MAX_VERIFIED_PROPOSALS = 32


def get_feature_map_name(stride: int) -> str:
    """Return the name of a backbone's output, which is also the name of a head's input."""
    return f"map{stride}"


def build_graph(
    backbone_graph: bytes,
    backbone_backend: Backend,
    head: DenseHead,
    views: Sequence[View],
    compare: OutputComparison | None,
) -> bytes:
    """Return the graph from the pixels of one image of any size, and any proposals, to the head's outputs.

    Args:
        backbone_backend: Runs the same backbone, to give the head real inputs.
        views: The images on which the traced head is verified, on the CPU.
        compare: See `verify_outputs`.

    Raises:
        ExportError: The traced head does not match `head`.
    """
    example_maps = {
        get_feature_map_name(stride): np.zeros((1, EXAMPLE_HEIGHT // stride, EXAMPLE_WIDTH // stride, channels), "f4")
        for stride, channels in head.channels_by_stride.items()
    }
    map_axes = {name: {1: f"{name} rows", 2: f"{name} columns"} for name in example_maps}
    verification_inputs = [
        backbone_backend(_pad_to_other_size(view.pixels)[None]) | {PROPOSALS_INPUT: select_verified_proposals(view)}
        for view in views
    ]
    head_graph = trace_head(head, example_maps, map_axes, verification_inputs, compare)
    return compose_graphs([backbone_graph, head_graph], head.output_names)


def trace_head(
    head: DenseHead,
    example_maps: Mapping[str, np.ndarray],
    map_axes: Mapping[str, Mapping[int, str]],
    verification_inputs: Sequence[Mapping[str, np.ndarray]],
    compare: OutputComparison | None,
) -> bytes:
    """Call `trace_module`, adding the proposals and the head's outputs to the example and the dynamic axes."""
    example_inputs = dict(example_maps)
    dynamic_axes = {**map_axes, **head.output_axes}
    if head.takes_proposals:
        example_inputs[PROPOSALS_INPUT] = EXAMPLE_PROPOSALS
        dynamic_axes[PROPOSALS_INPUT] = {0: PROPOSALS_INPUT}
    return trace_module(head, example_inputs, head.output_names, dynamic_axes, verification_inputs, compare=compare)


def select_verified_proposals(view: View) -> np.ndarray:
    """Return more float32 boxes than `EXAMPLE_PROPOSALS` has, starting with the objects, which should score high."""
    boxes = [view.target.boxes, view.target.proposals, EXAMPLE_PROPOSALS, EXAMPLE_PROPOSALS / 2]
    return np.concatenate(boxes, dtype=np.float32)[:MAX_VERIFIED_PROPOSALS]


def _pad_to_other_size(pixels: np.ndarray) -> np.ndarray:
    """Make both sides differ from the example's, so that a size that tracing has made constant is detected."""
    extra_rows = MAX_STRIDE if pixels.shape[0] == EXAMPLE_HEIGHT else 0
    extra_columns = MAX_STRIDE if pixels.shape[1] == EXAMPLE_WIDTH else 0
    return np.pad(pixels, ((0, extra_rows), (0, extra_columns), (0, 0)), mode="symmetric")
