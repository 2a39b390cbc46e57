"""A network together with its input normalization and its feature extraction."""

import contextlib
import math
from collections.abc import Callable
from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from striate.artifacts.manifest import BackboneConfig, Pooling
from striate.errors import InvalidParameterError, format_parameter
from striate.models.builder import make_input_size_error
from striate.models.catalog import USER_MODULE
from striate.models.structure import ModuleCall, trace_module_calls

POOLING_GRID_SIZE = 4


def to_float_images(pixels: Tensor) -> Tensor:
    """Convert uint8 (N, H, W, C) pixels to float32 (N, C, H, W) images, still from 0 to 255."""
    return pixels.permute(0, 3, 1, 2).float()


def _pool_grid(feature_maps: Tensor) -> Tensor:
    cell_size = math.ceil(int(feature_maps.shape[2]) / POOLING_GRID_SIZE)
    return functional.max_pool2d(feature_maps, cell_size, ceil_mode=True).flatten(1)


POOLING_FUNCTIONS: dict[Pooling, Callable[[Tensor], Tensor]] = {
    "mean": lambda feature_maps: feature_maps.mean((2, 3)),
    "max": lambda feature_maps: feature_maps.amax((2, 3)),
    "grid": _pool_grid,
    "none": lambda feature_maps: feature_maps,
}


class _StopForward(Exception):
    """Ends a forward pass after the last of `return_layers`."""


class BackboneWrapper(nn.Module):
    """One network of a model. It takes float (N, 3, H, W) RGB images from 0 to 255.

    A forward pass registers hooks on `network`, so one instance must not be called from several threads at once.

    Args:
        network: Takes normalized images with `config.input_channels` channels.
        config: The normalization, and the layers whose outputs are the features.
    """

    stored_names: ClassVar[dict[str, str]] = {"network": "net"}
    mean: Tensor
    std: Tensor

    def __init__(self, network: nn.Module, config: BackboneConfig) -> None:
        super().__init__()
        self.network = network
        self.config = config
        for name, values in (("mean", config.mean), ("std", config.std)):
            pixel_values = 255 * torch.tensor(values).view(1, -1, 1, 1)
            self.register_buffer(name, self._match_channels(pixel_values), persistent=False)

    def normalize(self, images: Tensor) -> Tensor:
        """Convert images from 0 to 255 to the input of `network`."""
        return (self._match_channels(images) - self.mean) / self.std

    def make_example_input(self, size: int | None = None) -> Tensor:
        """Return a fixed random input of `network`, as a batch of one. `size` defaults to `config.input_size`."""
        size = size or self.config.input_size
        generator = torch.Generator().manual_seed(0)
        return torch.randn(1, self.config.input_channels, size, size, generator=generator).to(self.mean.device)

    def trace_calls(self, size: int | None = None) -> ModuleCall:
        """Return the tree of module calls for the example input. Leaves `network` in evaluation mode.

        Raises:
            InvalidParameterError: If the network cannot take images of that size.
        """
        example_input = self.make_example_input(size)
        try:
            return trace_module_calls(self.network, example_input)
        except (RuntimeError, AssertionError) as error:
            if self.config.name != USER_MODULE:
                raise make_input_size_error(self.config.name, example_input.shape[-1]) from error
            raise InvalidParameterError(
                f"Your module failed on a batch of shape {tuple(example_input.shape)}; "
                f"set {format_parameter('size')} to its input size. {error}"
            ) from error

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor | None]:
        """Return (N, D) features and, for a network without `return_layers`, its (N, outputs) logits.

        The features are the pooled outputs of `return_layers`, concatenated, or else the output layer's input.
        """
        if self.config.return_layers:
            return torch.cat(self.extract_features(images), dim=1), None
        last_inputs: list[Tensor] = []

        def record_input(layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
            last_inputs[:] = inputs[:1]

        with contextlib.ExitStack() as hooks:
            for layer in self.network.modules():
                if isinstance(layer, nn.Linear | nn.Conv2d):
                    hooks.enter_context(layer.register_forward_pre_hook(record_input))
            logits = self.network(self.normalize(images))
        features = last_inputs[0] if last_inputs else logits
        features = features.mean((2, 3)) if features.ndim == 4 else features.flatten(1)
        return features, logits

    def extract_features(self, images: Tensor) -> list[Tensor]:
        """Return the output of each of `return_layers`, reduced by `config.pooling`. Later layers do not run."""
        features: list[Tensor] = []

        def record_output(layer: nn.Module, inputs: tuple[Tensor, ...], feature_maps: Tensor) -> None:
            features.append(POOLING_FUNCTIONS[self.config.pooling](feature_maps))
            if len(features) == len(self.config.return_layers):
                raise _StopForward

        with contextlib.ExitStack() as hooks, contextlib.suppress(_StopForward):
            for name in self.config.return_layers:
                hooks.enter_context(self.network.get_submodule(name).register_forward_hook(record_output))
            self.network(self.normalize(images))
        return features

    def _match_channels(self, images: Tensor) -> Tensor:
        return images if self.config.input_channels == 3 else images.mean(1, keepdim=True)
