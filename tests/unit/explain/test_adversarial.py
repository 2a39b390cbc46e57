import numpy as np
import pytest
import torch

from striate.explain.adversarial import add_sign_noise, perturb_images


def compute_brightness_logits(images):
    """Class 1 is bright. The logits are large enough for cross-entropy's gradient to underflow."""
    brightness = images.mean((1, 2, 3))
    return torch.stack([128 - brightness, brightness - 128], dim=1)


@pytest.mark.parametrize("step_count", [1, 8])
def test_perturbation_moves_away_from_target_within_bounds(step_count):
    pixels = np.stack([np.full((2, 2, 3), value, np.uint8) for value in (10, 250, 2, 253)])
    perturbed = perturb_images(compute_brightness_logits, pixels, np.array([0, 1, 1, 0]), 4, step_count)
    assert perturbed.mean((1, 2, 3)).tolist() == [14, 246, 0, 255]


def test_noise_has_magnitude_epsilon():
    assert np.unique(add_sign_noise(np.full((1, 8, 8, 3), 100, np.uint8), 4)).tolist() == [96, 104]
