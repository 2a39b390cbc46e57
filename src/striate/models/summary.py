"""A network layer by layer: kernel, stride, padding, output shape, parameters and receptive field."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from striate.artifacts.manifest import BackboneConfig
from striate.models.backbone import BackboneWrapper
from striate.models.builder import build_from_config
from striate.models.catalog import (
    IMAGENET_CLASS_COUNT,
    IMAGENET_SIZE,
    SPATIAL_TRANSFORMER_PREFIX,
    find_catalog_entry,
    is_generated_name,
)
from striate.models.receptive_field import ReceptiveFields, ReceptiveFieldTracker, to_pair
from striate.models.structure import ModuleCall, trace_module_calls
from striate.serialization import JsonObject

# A layer spec has no native task, so it is summarized for CIFAR-10.
LAYER_SPEC_SIZE = 32
LAYER_SPEC_CLASS_COUNT = 10


@dataclass(frozen=True)
class LayerSummary:
    """One call of a module. Pairs are (vertical, horizontal).

    Attributes:
        name: The module's path.
        module_type: Its class name.
        kernel_size: None, like `stride` and `padding`, for a layer without a sliding window.
        output_shape: Without the batch axis.
        parameter_count: Its own parameters, without those of its children.
    """

    name: str
    module_type: str
    kernel_size: tuple[int, int] | None
    stride: tuple[int, int] | None
    padding: tuple[int, int] | None
    output_shape: tuple[int, ...]
    parameter_count: int
    receptive_fields: ReceptiveFields

    @property
    def receptive_field_size(self) -> tuple[int, int] | None:
        """In input pixels. None where a unit depends on the whole image by construction."""
        vertical, horizontal = self.receptive_fields
        return None if math.isinf(vertical.size) else (int(vertical.size), int(horizontal.size))

    def to_json(self) -> JsonObject:
        return {
            "name": self.name,
            "kind": self.module_type,
            "kernel": self.kernel_size,
            "stride": self.stride,
            "padding": self.padding,
            "output": self.output_shape,
            "parameters": self.parameter_count,
            "receptive_field": self.receptive_field_size,
        }


@dataclass(frozen=True)
class NetworkSummary:
    """A network's size and cost for one square image of `input_size` pixels."""

    name: str
    input_size: int
    parameter_count: int
    multiply_adds: int
    layers: list[LayerSummary]

    def to_json(self) -> JsonObject:
        """Return the output of `striate nets NAME --json`."""
        return {
            "name": self.name,
            "size": self.input_size,
            "parameters": self.parameter_count,
            "multiply_adds": self.multiply_adds,
            "layers": [layer.to_json() for layer in self.layers],
        }


def summarize_network(name: str, input_size: int | None = None) -> NetworkSummary:
    """Build the named network for its native task, and summarize it. `input_size` defaults to its native size.

    Raises:
        InvalidParameterError: If `name` is unknown, or the network cannot take `input_size`.
    """
    config = _get_native_config(name, input_size)
    backbone = BackboneWrapper(build_from_config(config), config)
    backbone.trace_calls()  # reports an unusable input size
    return NetworkSummary(
        name,
        config.input_size,
        parameter_count=sum(parameter.numel() for parameter in backbone.parameters()),
        multiply_adds=count_multiply_adds(backbone.network, backbone.make_example_input()),
        layers=summarize_layers(backbone.network, backbone.make_example_input()),
    )


def summarize_layers(network: nn.Module, example_input: Tensor, leaves_only: bool = True) -> list[LayerSummary]:
    """Return the module calls of one forward pass, in order. Leaves `network` in evaluation mode.

    Args:
        network: Any module.
        example_input: Shape (N, C, H, W).
        leaves_only: Omit modules that call others, unless they have parameters of their own.
    """
    with ReceptiveFieldTracker(example_input) as tracker:
        root = trace_module_calls(network, example_input)
    layers = []
    for call in root.iterate_descendants():
        layer = _summarize_call(call, tracker.get_fields(call.output.tensor))
        if not leaves_only or not call.children or layer.parameter_count:
            layers.append(layer)
    return layers


def count_multiply_adds(network: nn.Module, example_input: Tensor) -> int:
    """Count the multiply-adds in convolutions and linear layers. Leaves `network` in evaluation mode."""
    with FlopCounterMode(display=False) as counter, torch.no_grad():
        network.eval()(example_input)
    return counter.get_total_flops() // 2


def _get_native_config(name: str, input_size: int | None) -> BackboneConfig:
    entry = find_catalog_entry(name.removeprefix(SPATIAL_TRANSFORMER_PREFIX))
    if entry is not None:
        return BackboneConfig(name, entry.class_count, input_size or entry.size, entry.channels)
    if is_generated_name(name) and not name.startswith("efficientnet"):
        return BackboneConfig(name, LAYER_SPEC_CLASS_COUNT, input_size or LAYER_SPEC_SIZE)
    return BackboneConfig(name, IMAGENET_CLASS_COUNT, input_size or IMAGENET_SIZE)


def _summarize_call(call: ModuleCall, receptive_fields: ReceptiveFields) -> LayerSummary:
    module = call.module
    kernel_size = getattr(module, "kernel_size", None)
    return LayerSummary(
        name=call.name,
        module_type=type(module).__name__,
        kernel_size=to_pair(kernel_size) if kernel_size else None,
        stride=to_pair(getattr(module, "stride", kernel_size)) if kernel_size else None,
        padding=_get_padding(module, to_pair(kernel_size)) if kernel_size else None,
        output_shape=call.output_shape[1:],
        parameter_count=sum(parameter.numel() for parameter in module.parameters(recurse=False)),
        receptive_fields=receptive_fields,
    )


def _get_padding(module: nn.Module, kernel_size: tuple[int, int]) -> tuple[int, int]:
    """Return the padding before the first row and column, also where the module gives it by name."""
    padding = getattr(module, "padding", None) or 0
    if padding == "same":
        dilation = to_pair(getattr(module, "dilation", 1))
        return dilation[0] * (kernel_size[0] - 1) // 2, dilation[1] * (kernel_size[1] - 1) // 2
    return (0, 0) if isinstance(padding, str) else to_pair(padding)
