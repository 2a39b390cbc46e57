"""Images with a known discriminative region, and access to a model's torch modules."""

import numpy as np

from striate.tasks.classification.model import load_classifier
from tests.support.images import make_image

IMAGE_SIZE = 96
PATCH_SIZE = 20


def make_striped_images(seeds):
    """Return images labeled by the orientation of a striped patch, their labels, and each patch's (y, x) center."""
    vertical_stripes = np.broadcast_to(np.arange(PATCH_SIZE) // 2 % 2 * 255, (PATCH_SIZE, PATCH_SIZE))
    patterns = {"vertical": vertical_stripes, "horizontal": vertical_stripes.T}
    images = []
    labels = []
    centers = []
    for seed in seeds:
        label = "vertical" if seed % 2 else "horizontal"
        image = np.array(make_image(seed, (IMAGE_SIZE, IMAGE_SIZE)))
        top, left = np.random.default_rng(seed).integers(4, IMAGE_SIZE - PATCH_SIZE - 4, 2)
        image[top : top + PATCH_SIZE, left : left + PATCH_SIZE] = patterns[label][..., None]
        images.append(image)
        labels.append(label)
        centers.append((top + PATCH_SIZE / 2, left + PATCH_SIZE / 2))
    return images, labels, centers


def load_network(model):
    """Return a model's torch classifier, which takes images from 0 to 255."""
    return load_classifier(model.runtime.artifact)
