"""The deconvnet (Zeiler and Fergus, 2014) and guided backpropagation (Springenberg et al., 2015).

A backward pass already unpools by the recorded indices and applies the transposed filters. These methods differ from
it only in their rule at a rectifier.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.overrides import TorchFunctionMode

from striate.errors import InvalidParameterError, format_argument
from striate.explain.activations import RELU_FUNCTIONS, select_units, to_image_batch
from striate.explain.runner import ExplainContext, ExplainInput
from striate.explain.torch_classifier import MIN_UNIT_MAP_SIZE, TorchClassifier
from striate.visualization.grid import make_grid
from striate.visualization.heatmap import normalize_signed

RECTIFIER_FUNCTIONS = RELU_FUNCTIONS | {"gelu", "silu", "hardswish", "hardtanh", "relu6"}
TILE_SIZE = 320
# A projection that is nonzero in less than this fraction of the rows is also shown cropped.
MAX_CROPPED_FRACTION = 0.7


class _RectifierRule(TorchFunctionMode):
    """Replaces the gradient of every rectifier. It intercepts functions, since not every rectifier is a module.

    Attributes:
        function_names: The rectifiers that have been called.
    """

    def __init__(self, guided: bool) -> None:
        super().__init__()
        self.guided = guided
        self.function_names: set[str] = set()

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        function_name = getattr(function, "__name__", "")
        if function_name not in RECTIFIER_FUNCTIONS or not args[0].requires_grad:
            return function(*args, **kwargs)
        self.function_names.add(function_name)
        # The copies keep in-place operations from modifying the tensors that have hooks.
        inputs = args[0].clone()
        if self.guided:
            # Only positive gradients pass, and only through units that were active.
            output = function(inputs.clone(), *args[1:], **kwargs)
            inputs.register_hook(torch.relu)
        else:
            # Positive gradients pass, whether or not the unit was active.
            output = inputs + (inputs.relu() - inputs).detach()
        output.register_hook(torch.relu)
        return output.clone()


def explain_guided(classifier: TorchClassifier, context: ExplainContext) -> None:
    """Add one (size, size, 3) projection per image: of a class, or of a unit if `layer` or `unit` is set."""
    request = context.request
    if request.layer is not None or request.unit is not None:
        _add_unit_projections(classifier, context, guided=True)
        return
    for explain_input in context.iterate_inputs():
        class_index = classifier.saved.select_class(explain_input.pixels, request.label)
        projection = compute_backprojection(classifier.network, class_index, explain_input.pixels, guided=True)
        _add_projection(context, explain_input, projection, classifier.saved.classes[class_index])


def explain_deconvnet(classifier: TorchClassifier, context: ExplainContext) -> None:
    """Add one (size, size, 3) projection of a unit per image."""
    _add_unit_projections(classifier, context, guided=False)


def compute_backprojection(
    compute_output: Callable[[Tensor], Tensor], unit: int, pixels: np.ndarray, *, guided: bool
) -> np.ndarray:
    """Project a unit's highest activation back to the input.

    Args:
        compute_output: Maps float (1, 3, H, W) images from 0 to 255 to activations of shape (1, units, ...).
        unit: The index of the unit.
        pixels: uint8 of shape (H, W, 3).
        guided: Use guided backpropagation instead of the deconvnet.

    Returns:
        Signed float32 of shape (H, W, 3).

    Raises:
        InvalidParameterError: The method is not defined for one of the network's activation functions.
    """
    images = to_image_batch(pixels).requires_grad_()
    with torch.enable_grad(), _RectifierRule(guided) as rule:
        peak = compute_output(images)[0, unit].flatten().max(0).values
    _validate_rectifiers(rule.function_names, guided)
    # The deconvnet starts from the activation's own value instead of from 1.
    initial_gradient = None if guided else peak.detach()
    (projection,) = torch.autograd.grad(peak, images, initial_gradient)
    return projection[0].permute(1, 2, 0).numpy()


def _validate_rectifiers(function_names: set[str], guided: bool) -> None:
    # GELU indicates a ConvNeXt, whose normalization of each position turns the projection into noise.
    unsupported_names = function_names & {"gelu"} if guided else function_names - RELU_FUNCTIONS
    if unsupported_names:
        method = "guided" if guided else "deconvnet"
        alternative = "gradcam" if "gelu" in unsupported_names else "guided"
        raise InvalidParameterError(
            f"{format_argument('method', method)} is defined for ReLU networks, but this one uses "
            f"{min(unsupported_names)}. Use {format_argument('method', alternative)}, or a model trained with "
            f"{format_argument('net', 'resnet18')} or {format_argument('net', 'vgg16')}."
        )


def _add_unit_projections(classifier: TorchClassifier, context: ExplainContext, *, guided: bool) -> None:
    layer = classifier.select_layer(context.request.layer, min_map_size=MIN_UNIT_MAP_SIZE, allow_dense=True)
    compute_output = functools.partial(classifier.compute_activations, layer)
    for explain_input in context.iterate_inputs():
        activations = compute_output(to_image_batch(explain_input.pixels))
        (unit,) = select_units(activations, context.request.unit, max_count=1)
        projection = compute_backprojection(compute_output, unit, explain_input.pixels, guided=guided)
        _add_projection(context, explain_input, projection, f"{layer.name}, unit {unit}")


def _add_projection(context: ExplainContext, explain_input: ExplainInput, projection: np.ndarray, title: str) -> None:
    picture = _draw_projection(explain_input.pixels, projection, title)
    context.explanation.add_picture(explain_input.name, projection, picture)
    context.explanation.notes.append(f"{explain_input.name}: {title}.")


def _draw_projection(pixels: np.ndarray, projection: np.ndarray, title: str) -> Image.Image:
    projection_tile = normalize_signed(projection)
    tiles = [pixels, projection_tile]
    captions = ["input", title]
    rows = np.flatnonzero(projection.any(axis=(1, 2)))
    columns = np.flatnonzero(projection.any(axis=(0, 2)))
    if 0 < len(rows) < MAX_CROPPED_FRACTION * len(projection):
        window = np.s_[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
        tiles += [projection_tile[window], pixels[window]]
        captions += ["projection, cropped", "input, cropped"]
    return make_grid(tiles, len(tiles), TILE_SIZE, captions)
