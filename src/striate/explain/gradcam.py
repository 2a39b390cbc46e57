"""Grad-CAM (Selvaraju et al., 2017): a layer's feature maps, weighted by their mean gradients."""

import functools

import numpy as np
import torch
from torch import Tensor, nn

from striate.explain.activations import to_image_batch
from striate.explain.heatmaps import add_heatmaps
from striate.explain.runner import ExplainContext
from striate.explain.torch_classifier import TorchClassifier

MIN_MAP_SIZE = 5


def explain_gradcam(classifier: TorchClassifier, context: ExplainContext) -> None:
    """Add one heatmap per image, at the resolution of the requested layer."""
    layer = classifier.select_layer(context.request.layer, min_map_size=MIN_MAP_SIZE)
    context.explanation.facts["layer"] = layer.name
    context.explanation.notes.append(f"Layer {layer.name}.")
    add_heatmaps(classifier.saved, context, functools.partial(compute_gradcam, classifier.network, layer.module))


def compute_gradcam(network: nn.Module, layer: nn.Module, pixels: np.ndarray, class_index: int) -> np.ndarray:
    """Return a non-negative heatmap with the height and width of the output of `layer`.

    Args:
        network: Maps float (N, 3, H, W) images from 0 to 255 to (N, classes) scores.
        layer: A submodule that outputs feature maps. If it is called several times, the last call counts.
        pixels: uint8 of shape (H, W, 3).
        class_index: The score to explain.
    """
    recorded_maps: list[Tensor] = []

    def record_output(module: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> Tensor:
        # The backward pass stops at this new leaf. Later layers get a copy, which they may modify in place.
        recorded_maps.append(output.detach().requires_grad_())
        return recorded_maps[-1].clone()

    # The hook is prepended so that a backbone's own hook on the same layer receives the copy.
    with layer.register_forward_hook(record_output, prepend=True), torch.enable_grad():
        score = network(to_image_batch(pixels))[0, class_index]
    feature_maps = recorded_maps[-1]
    (gradients,) = torch.autograd.grad(score, feature_maps)
    channel_weights = gradients.mean((2, 3), keepdim=True)
    return (channel_weights * feature_maps.detach()).sum(1)[0].relu().numpy()
