"""Robustness to adversarial perturbations: FGSM (Goodfellow et al., 2015) and PGD (Madry et al., 2018).

`epsilon` is the largest change of any pixel value, on a scale of 0 to 255.
"""

import itertools
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import nn

from striate.data.classes import find_class_index
from striate.errors import InvalidParameterError, format_argument
from striate.explain.activations import to_image_batch
from striate.explain.classifier import ExplainedClassifier
from striate.explain.runner import ExplainContext
from striate.explain.torch_classifier import TorchClassifier
from striate.io.image import ImageSource
from striate.logging import format_count, track_progress
from striate.visualization.grid import make_grid
from striate.visualization.heatmap import normalize_signed

EPSILONS = (1, 2, 4, 8)
PGD_STEP_COUNT = 8
# The sum of PGD's step sizes, in epsilons. Above 2, it can cross the whole allowed interval.
PGD_PATH_LENGTH = 2.5
MAX_BATCH_SIZE = 8
MAX_IMAGE_COUNT = 32
MAX_DRAWN_EXAMPLES = 4
TILE_SIZE = 224


def explain_adversarial(classifier: TorchClassifier, context: ExplainContext) -> None:
    """Add one table whose rows hold an epsilon, from 0 upward, and the accuracy under noise, FGSM and PGD.

    Up to `MAX_IMAGE_COUNT` evenly spaced images are used. If all are in class directories, those are their targets.
    Otherwise the targets are the predictions for the unperturbed images.
    """
    saved = classifier.saved
    if len(saved.classes) == 1 or saved.is_multilabel:
        raise InvalidParameterError(
            f"{format_argument('method', 'adversarial')} requires a single-label model with at least 2 classes. "
            f"Use {format_argument('method', 'occlusion')}."
        )
    pixels, directory_classes = _load_images(saved, context)
    has_labels = None not in directory_classes
    original_classes = _predict_classes(saved, pixels)
    targets = np.array(directory_classes) if has_labels else original_classes

    original_accuracy = np.mean(original_classes == targets)
    rows = [[0, original_accuracy, original_accuracy, original_accuracy]]
    with track_progress("Perturbing images", len(EPSILONS)) as update_progress:
        for completed_count, epsilon in enumerate(EPSILONS, start=1):
            noisy_pixels = add_sign_noise(pixels, epsilon)
            fgsm_pixels = perturb_images(classifier.network, pixels, targets, epsilon, step_count=1)
            pgd_pixels = perturb_images(classifier.network, pixels, targets, epsilon, step_count=PGD_STEP_COUNT)
            variants = (noisy_pixels, fgsm_pixels, pgd_pixels)
            rows.append([epsilon, *(np.mean(_predict_classes(saved, variant) == targets) for variant in variants)])
            update_progress(completed_count)

    table = np.array(rows)
    context.explanation.add_picture("", table, _draw_examples(saved, pixels, pgd_pixels))
    metric_name = "Accuracy" if has_labels else "Unchanged predictions"
    context.explanation.notes.append(f"{metric_name} on {format_count(len(pixels), 'image')}:")
    context.explanation.notes.extend(_format_table(table))


def perturb_images(
    network: nn.Module, pixels: np.ndarray, targets: np.ndarray, epsilon: int, step_count: int
) -> np.ndarray:
    """Return uint8 pixels within `epsilon` of `pixels` that lower the probability of each image's target class.

    Args:
        network: Maps float (N, 3, H, W) images from 0 to 255 to (N, classes) logits.
        pixels: uint8 of shape (N, H, W, 3).
        targets: Class indices of shape (N,).
        epsilon: The bound on each pixel's change.
        step_count: 1 for FGSM, and more for PGD.
    """
    batch_count = len(pixels) // MAX_BATCH_SIZE + 1
    batches = zip(np.array_split(pixels, batch_count), np.array_split(targets, batch_count))
    return np.concatenate([_perturb_batch(network, *batch, epsilon, step_count) for batch in batches])


def add_sign_noise(pixels: np.ndarray, epsilon: int) -> np.ndarray:
    """Return uint8 pixels that are each changed by `epsilon` with a random sign: the baseline for FGSM and PGD."""
    signs = np.random.default_rng(0).choice([-1, 1], pixels.shape)
    return (pixels + epsilon * signs).clip(0, 255).astype(np.uint8)


def _perturb_batch(
    network: nn.Module, pixels: np.ndarray, targets: np.ndarray, epsilon: int, step_count: int
) -> np.ndarray:
    originals = to_image_batch(pixels)
    target_indices = torch.tensor(targets)[:, None]
    step_size = epsilon if step_count == 1 else PGD_PATH_LENGTH * epsilon / step_count
    images = originals.clone()
    for _ in range(step_count):
        with torch.enable_grad():
            logits = network(images.requires_grad_())
            # The log-odds against the target have cross-entropy's gradient direction, which here does not vanish
            # for a confident prediction.
            other_logits = logits.scatter(1, target_indices, -torch.inf)
            log_odds = other_logits.logsumexp(1) - logits.gather(1, target_indices)[:, 0]
            (gradient,) = torch.autograd.grad(log_odds.sum(), images)
        images = images.detach() + step_size * gradient.sign()
        images = images.clamp(originals - epsilon, originals + epsilon).clamp(0, 255)
    return images.round().permute(0, 2, 3, 1).byte().contiguous().numpy()


def _load_images(classifier: ExplainedClassifier, context: ExplainContext) -> tuple[np.ndarray, list[int | None]]:
    """Return the sampled images' pixels, and for each the class that its directory names, if any."""
    sampling_step = max(1, math.ceil(len(context.request.images) / MAX_IMAGE_COUNT))
    pixels = []
    directory_classes = []
    for explain_input in itertools.islice(context.iterate_inputs(), 0, None, sampling_step):
        pixels.append(explain_input.pixels)
        directory_classes.append(_find_directory_class(classifier.classes, explain_input.source))
    return np.stack(pixels), directory_classes


def _find_directory_class(classes: Sequence[str], source: ImageSource) -> int | None:
    return find_class_index(classes, source.parent.name) if isinstance(source, Path) else None


def _predict_classes(classifier: ExplainedClassifier, pixels: np.ndarray) -> np.ndarray:
    return np.array([classifier.select_class(image_pixels) for image_pixels in pixels])


def _draw_examples(classifier: ExplainedClassifier, originals: np.ndarray, pgd_pixels: np.ndarray) -> Image.Image:
    """Draw one row per image: the original, its perturbation at the largest epsilon, and the result."""
    tiles = []
    captions = []
    for original, perturbed in zip(originals[:MAX_DRAWN_EXAMPLES], pgd_pixels):
        predictions = classifier.predict_batch([original, perturbed])
        before, after = (f"{prediction.label} {prediction.confidence:.0%}" for prediction in predictions)
        tiles += [original, normalize_signed(perturbed.astype(int) - original), perturbed]
        captions += [before, f"PGD at {EPSILONS[-1]}/255, amplified", after]
    return make_grid(tiles, 3, TILE_SIZE, captions)


def _format_table(table: np.ndarray) -> list[str]:
    lines = ["epsilon   noise    FGSM     PGD"]
    for epsilon, noise_accuracy, fgsm_accuracy, pgd_accuracy in table:
        lines.append(f"{epsilon:>3.0f}/255 {noise_accuracy:7.0%} {fgsm_accuracy:7.0%} {pgd_accuracy:7.0%}")
    return lines
