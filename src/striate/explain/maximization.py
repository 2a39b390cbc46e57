"""Activation maximization: gradient ascent on the input image.

Unconstrained ascent finds noise. Regularized ascent optimizes a 1/f spectrum, like that of photos, and jitters the
image at every step, so that it must activate the network from slightly different viewpoints.
"""

import functools
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from striate.explain.activations import RELU_FUNCTIONS, validate_unit
from striate.explain.classifier import ExplainedClassifier
from striate.explain.runner import ExplainContext
from striate.explain.torch_classifier import MIN_UNIT_MAP_SIZE, TorchClassifier
from striate.logging import track_progress
from striate.visualization.grid import make_grid

# Maps three decorrelated components to RGB. The channels of photos vary far more in brightness than in hue.
COLOR_MATRIX = ((0.58, 0.21, 0.05), (0.58, 0.0, -0.11), (0.58, -0.21, 0.05))
INITIAL_STD = 0.02
# The largest change of each entry of the affine matrix.
MAX_JITTER = 0.08
LEAKY_GRADIENT_SLOPE = 0.1
TILE_SIZE = 384
MAX_TITLE_LENGTH_IN_FILE_NAME = 30


@dataclass(frozen=True)
class AscentConfig:
    """One variant of the optimization. `name` is its key in `Explanation.facts` and part of its file name."""

    name: str
    is_regularized: bool
    step_count: int
    learning_rate: float


ASCENT_CONFIGS = (
    AscentConfig("unconstrained", is_regularized=False, step_count=40, learning_rate=0.15),
    AscentConfig("regularised", is_regularized=True, step_count=160, learning_rate=0.05),
)


class _LeakyReluGradient(TorchFunctionMode):
    """Gives inactive ReLUs a gradient, without changing their outputs."""

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if getattr(function, "__name__", "") not in RELU_FUNCTIONS:
            return function(*args, **(kwargs or {}))
        negative_part = args[0].clamp(max=0)
        return args[0].relu() + LEAKY_GRADIENT_SLOPE * (negative_part - negative_part.detach())


def explain_maximization(classifier: TorchClassifier, context: ExplainContext) -> None:
    """Add one uint8 (size, size, 3) image per `ASCENT_CONFIGS`: for a class, or a unit if `layer` or `unit` is set."""
    request = context.request
    is_class_objective = request.layer is None and request.unit is None
    compute_output: Callable[[Tensor], Tensor]
    if is_class_objective:
        compute_output = classifier.network
        unit = _select_class(classifier.saved, context)
        title = classifier.saved.classes[unit]
    else:
        layer = classifier.select_layer(request.layer, min_map_size=MIN_UNIT_MAP_SIZE, allow_dense=True)
        compute_output = functools.partial(classifier.compute_activations, layer)
        unit = request.unit or 0
        validate_unit(unit, layer.output_shape[1])
        title = f"{layer.name} unit {unit}"

    def compute_objective(images: Tensor) -> Tensor:
        return compute_output(images)[0, unit].mean()

    for config in ASCENT_CONFIGS:
        pixels, activation = maximize_activation(compute_objective, context.preprocessing.size, config)
        caption = f"{title}, {config.name}"
        picture = make_grid([pixels], 1, TILE_SIZE, [caption])
        context.explanation.add_picture(f"{title[:MAX_TITLE_LENGTH_IN_FILE_NAME]}-{config.name}", pixels, picture)
        context.explanation.facts[config.name] = activation
        note = f"{caption}: activation {activation:.3g}"
        if is_class_objective:
            (prediction,) = classifier.saved.predict_batch([pixels])
            labels = ", ".join(prediction.predicted_classes) or "no label"
            note += f"; the model predicts {labels} ({prediction.confidence:.1%})"
        context.explanation.notes.append(f"{note}.")


def maximize_activation(
    compute_objective: Callable[[Tensor], Tensor], size: int, config: AscentConfig
) -> tuple[np.ndarray, float]:
    """Optimize an image with Adam. The result is deterministic, and torch's global generator is not used.

    Args:
        compute_objective: Maps float (1, 3, size, size) images from 0 to 255 to the scalar to maximize.
        size: The side of the image.
        config: The parameterization and the schedule.

    Returns:
        The image, as uint8 of shape (size, size, 3), and its objective value.
    """
    generator = torch.Generator().manual_seed(0)
    if config.is_regularized:
        frequencies = torch.hypot(torch.fft.fftfreq(size)[:, None], torch.fft.rfftfreq(size)).clamp(min=1 / size)
        parameter_shape: tuple[int, ...] = (1, 3, *frequencies.shape, 2)
        render_image: Callable[[Tensor], Tensor] = functools.partial(_render_spectrum, frequencies=frequencies)
    else:
        parameter_shape = (1, 3, size, size)
        render_image = _render_logits
    parameters = (INITIAL_STD * torch.randn(parameter_shape, generator=generator)).requires_grad_()
    optimizer = torch.optim.Adam([parameters], config.learning_rate)

    # An objective of exactly 0 indicates an inactive ReLU, which has no gradient to ascend.
    is_inactive = False
    with track_progress("Maximizing the activation", config.step_count) as update_progress, torch.enable_grad():
        for step in range(config.step_count):
            optimizer.zero_grad()
            images = render_image(parameters)
            if config.is_regularized:
                images = _jitter_image(images, generator)
            with _LeakyReluGradient() if is_inactive else nullcontext():
                objective = compute_objective(images)
            (-objective).backward()
            optimizer.step()
            is_inactive = objective.item() == 0
            update_progress(step + 1)
    with torch.no_grad():
        images = render_image(parameters).round()
        return images[0].permute(1, 2, 0).byte().numpy(), float(compute_objective(images))


def _select_class(classifier: ExplainedClassifier, context: ExplainContext) -> int:
    """Return the requested class, else the class predicted for the first image, else the first class."""
    if context.request.label:
        return classifier.get_class_index(context.request.label)
    if context.request.images:
        return classifier.select_class(next(context.iterate_inputs()).pixels)
    return 0


def _render_logits(logits: Tensor) -> Tensor:
    return 255 * logits.sigmoid()


def _render_spectrum(spectrum: Tensor, frequencies: Tensor) -> Tensor:
    """Convert (1, 3, size, size // 2 + 1, 2) Fourier coefficients, scaled by 1/f, to an image from 0 to 255."""
    size = len(frequencies)
    components = torch.fft.irfft2(torch.view_as_complex(spectrum) / frequencies, (size, size), norm="ortho")
    return _render_logits(torch.einsum("rc,nchw->nrhw", torch.tensor(COLOR_MATRIX), components / 2))


def _jitter_image(images: Tensor, generator: torch.Generator) -> Tensor:
    affine = torch.eye(2, 3) + MAX_JITTER * (2 * torch.rand(2, 3, generator=generator) - 1)
    grid = functional.affine_grid(affine[None], list(images.shape), align_corners=False)
    return functional.grid_sample(images, grid, padding_mode="reflection", align_corners=False)
