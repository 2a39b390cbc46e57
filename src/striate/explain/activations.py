"""The activations of a layer inside a network. A *unit* is a channel of a feature map, or a dense layer's neuron."""

import numpy as np
import torch
from torch import Tensor, nn

from striate.errors import InvalidParameterError, format_parameter
from striate.models.backbone import to_float_images

# The names under which a `TorchFunctionMode` sees a ReLU.
RELU_FUNCTIONS = frozenset({"relu", "relu_"})


class _StopForward(Exception):
    """Ends a forward pass, and carries the output of the layer at which it ended."""

    def __init__(self, output: Tensor) -> None:
        super().__init__()
        self.output = output


def to_image_batch(pixels: np.ndarray) -> Tensor:
    """Copy uint8 pixels of shape (H, W, 3) or (N, H, W, 3) to float (N, 3, H, W) images, from 0 to 255."""
    return to_float_images(torch.tensor(pixels[None] if pixels.ndim == 3 else pixels))


def compute_activations(network: nn.Module, layer: nn.Module, images: Tensor) -> Tensor:
    """Run `network` on `images` up to the first call of `layer`, and return that call's output.

    Raises:
        InvalidParameterError: `network` does not call `layer`.
    """

    def stop_forward(module: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        raise _StopForward(output)

    with layer.register_forward_hook(stop_forward):
        try:
            network(images)
        except _StopForward as stop:
            return stop.output
    raise InvalidParameterError(
        f"The forward pass does not call that layer. Choose another {format_parameter('layer')}."
    )


def select_units(activations: Tensor, requested_unit: int | None, max_count: int) -> list[int]:
    """Return `requested_unit` alone or, if it is None, the `max_count` most selective units in descending order.

    Selectivity is a unit's peak minus its median, since some channels are large everywhere and show nothing.

    Args:
        activations: Shape (N, units, ...).

    Raises:
        InvalidParameterError: `requested_unit` is out of range.
    """
    if requested_unit is not None:
        validate_unit(requested_unit, activations.shape[1])
        return [requested_unit]
    unit_values = activations.detach().transpose(0, 1).flatten(1)
    selectivity = unit_values.amax(1) - unit_values.median(1).values
    return selectivity.argsort(descending=True)[:max_count].tolist()


def validate_unit(unit: int, unit_count: int) -> None:
    """Raise `InvalidParameterError` unless `unit` is an index into a layer of `unit_count` units."""
    if not 0 <= unit < unit_count:
        raise InvalidParameterError(
            f"{format_parameter('unit')} must be in [0, {unit_count - 1}] for this layer, got {unit}."
        )
