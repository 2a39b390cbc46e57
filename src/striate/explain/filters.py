"""The kernels of a convolution."""

import math

import numpy as np
from torch import nn

from striate.errors import InvalidParameterError, format_argument, format_parameter
from striate.explain.classifier import format_closest_matches
from striate.explain.runner import ExplainContext
from striate.explain.torch_classifier import TorchClassifier
from striate.visualization.grid import make_grid
from striate.visualization.heatmap import normalize_signed

MAX_DRAWN_KERNELS = 256
TILE_SIZE = 56


def explain_filters(classifier: TorchClassifier, context: ExplainContext) -> None:
    """Add the weights of the requested convolution, or else of the first, with shape (outputs, inputs, H, W)."""
    convolutions = {name: call.module for name, call in classifier.layers.items() if isinstance(call.module, nn.Conv2d)}
    if not convolutions:
        raise InvalidParameterError(f"This network has no convolution. Use {format_argument('method', 'occlusion')}.")
    name = next(iter(convolutions)) if context.request.layer is None else context.request.layer
    if name not in convolutions:
        raise InvalidParameterError(
            f"{format_parameter('layer')} must name a convolution for {format_argument('method', 'filters')}, "
            f"got {name!r}. Closest matches: {format_closest_matches(name, convolutions)}."
        )
    kernels = convolutions[name].weight.detach().numpy()
    tiles = [_draw_kernel(kernel) for kernel in kernels[:MAX_DRAWN_KERNELS]]
    context.explanation.add_picture("", kernels, make_grid(tiles, math.ceil(math.sqrt(len(tiles))), TILE_SIZE))
    context.explanation.notes.append(f"The kernels of {name}.")


def _draw_kernel(kernel: np.ndarray) -> np.ndarray:
    """Draw a kernel of shape (inputs, H, W) in color if it has 3 input channels, and otherwise as their mean."""
    return normalize_signed(kernel.transpose(1, 2, 0) if len(kernel) == 3 else kernel.mean(axis=0))
