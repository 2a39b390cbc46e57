"""Inputs and comparisons for the tests of classifiers."""

from pathlib import Path

import numpy as np
import safetensors.numpy

from striate.artifacts.weights import get_backbone_prefix, select_prefix
from tests.support.images import make_image

SMALL_NETWORK = "bn,conv16,maxpool,conv32,maxpool,dropout0.1"


def make_tinted_images(count, color, seed=0):
    return [make_image([seed, *color, index], color=color) for index in range(count)]


def sample_scores(count=4000, class_count=8, logit_scale=3.0):
    """Return scores, and one-hot targets drawn from the softmax of `logit_scale` times those scores."""
    generator = np.random.default_rng(0)
    scores = generator.normal(0, 1, (count, class_count))
    labels = (logit_scale * scores + generator.gumbel(size=scores.shape)).argmax(1)
    return scores.astype(np.float32), np.eye(class_count, dtype=bool)[labels]


def read_network_weights(model_path, backbone_index=0):
    weights = safetensors.numpy.load_file(Path(model_path) / "model.safetensors")
    return select_prefix(weights, get_backbone_prefix(backbone_index))


def compute_max_difference(weights, other_weights):
    return max(np.abs(weights[key].astype(float) - other_weights[key]).max() for key in weights)


def assert_backends_agree(model, images, tolerance):
    predictor = model.create_predictor()
    pixels = np.stack([predictor.load_input(image) for image in images])
    expected = model.task.create_torch_backend(model.runtime.artifact, "cpu")(pixels)
    actual = predictor.compute_outputs(pixels)
    for name in ("probabilities", "unfamiliarity"):
        np.testing.assert_allclose(actual[name], expected[name], atol=tolerance)
