import numpy as np
import pytest
import torch
from torchvision.transforms.v2 import InterpolationMode, functional

from striate.transforms.augmentation import augment_batch, compute_color_axes, sample_draws
from striate.transforms.augmentation_names import AUGMENTATION_NAMES
from striate.transforms.augmentation_parameters import DRAW_COUNT
from tests.support.images import make_image

PIXELS = np.stack([make_image(seed, (32, 32)) for seed in range(24)])
IMAGES = torch.tensor(PIXELS).permute(0, 3, 1, 2).float()
DRAWS = torch.tensor(sample_draws(24, seed=0, view_index=0))
COLOR_AXES = compute_color_axes(PIXELS)


@pytest.mark.parametrize("name", AUGMENTATION_NAMES)
def test_augmentation_is_batch_invariant(name):
    whole_batch = augment_batch(IMAGES, DRAWS, [name], COLOR_AXES)
    assert torch.allclose(whole_batch[5:9], augment_batch(IMAGES[5:9], DRAWS[5:9], [name], COLOR_AXES), atol=1e-3)


@pytest.mark.parametrize("name", AUGMENTATION_NAMES)
def test_augmentation_changes_pixels_within_range(name):
    augmented = augment_batch(IMAGES, DRAWS, [name], COLOR_AXES)
    assert (augmented - IMAGES).abs().mean() > 0.3
    assert augmented.min() >= 0
    assert augmented.max() <= 255.001


def test_no_augmentation_is_the_identity():
    assert torch.equal(augment_batch(IMAGES, DRAWS, []), IMAGES)


def test_rotation_matches_torchvision():
    image = torch.tensor(np.asarray(make_image(0, (64, 64)))).permute(2, 0, 1)[None].float()
    rotated = augment_batch(image, torch.ones(1, DRAW_COUNT), ["rotate"])
    expected = functional.rotate(image, 12, InterpolationMode.BILINEAR)
    assert (rotated - expected)[..., 12:-12, 12:-12].abs().max() < 0.1


@pytest.mark.parametrize("channel_count", [1, 3])
def test_gradient_reaches_every_image(channel_count):
    images = IMAGES[:, :channel_count].clone().requires_grad_()
    augmented = augment_batch(images, DRAWS, AUGMENTATION_NAMES)
    augmented.sum().backward()
    assert augmented.shape == images.shape
    assert (images.grad.sum((1, 2, 3)) > 0).all()
