"""The entry point of every method that needs torch."""

from collections.abc import Callable, Mapping

import torch

from striate.explain.adversarial import explain_adversarial
from striate.explain.backprojection import explain_deconvnet, explain_guided
from striate.explain.feature_maps import explain_feature_maps
from striate.explain.filters import explain_filters
from striate.explain.gradcam import explain_gradcam
from striate.explain.maximization import explain_maximization
from striate.explain.patches import explain_patches
from striate.explain.runner import ExplainContext
from striate.explain.torch_classifier import TorchClassifier
from striate.models.device import select_device

TORCH_METHODS: Mapping[str, Callable[[TorchClassifier, ExplainContext], None]] = {
    "gradcam": explain_gradcam,
    "guided": explain_guided,
    "deconvnet": explain_deconvnet,
    "filters": explain_filters,
    "features": explain_feature_maps,
    "patches": explain_patches,
    "maximise": explain_maximization,
    "adversarial": explain_adversarial,
}


def run_torch_method(load_classifier: Callable[[], TorchClassifier], context: ExplainContext) -> None:
    """Load a classifier and run the context's method on the CPU in float32, whatever the caller's autograd mode."""
    # Loading is inside the context because weights that are created in inference mode cannot be differentiated through.
    with select_device("cpu").activate(), torch.inference_mode(False), torch.autocast("cpu", enabled=False):
        TORCH_METHODS[context.explanation.method](load_classifier(), context)
