"""Differentiable augmentation of image batches, on any device.

torchvision's transforms draw once per batch and resample once per transform. Here each image has its own draws, and
all geometric augmentations share one resampling. `augmentation_parameters` samples the parameters, and
`window_augmentation` applies them to a window of a larger, annotated image.
"""

import functools
from collections.abc import Collection

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from striate.transforms.augmentation_parameters import (
    BATCH_STRENGTHS,
    DRAW_COUNT,
    GeometricParameters,
    PhotometricParameters,
    sample_geometric_parameters,
    sample_photometric_parameters,
)

# ITU-R BT.601, as in Pillow's conversion to grayscale.
LUMA_WEIGHTS = (0.299, 0.587, 0.114)

_RESAMPLING_NAMES = frozenset({"crop", "scale", "translate", "rotate", "shear", "elastic"})
_PHOTOMETRIC_NAMES = frozenset({"colour", "pca", "grey"})
# Separates these draws from other random streams with the same seed.
_RANDOM_STREAM = 1
_COLOR_SAMPLE_STEP = 7


def sample_draws(image_count: int, seed: int, view_index: int) -> np.ndarray:
    """Return float32 draws in [-1, 1) of shape (image_count, DRAW_COUNT), determined by `seed` and `view_index`."""
    rng = np.random.default_rng([seed, view_index, _RANDOM_STREAM])
    return rng.random((image_count, DRAW_COUNT), np.float32) * 2 - 1


def compute_color_axes(pixels: np.ndarray) -> Tensor:
    """Return the principal axes of RGB pixels (..., 3) as columns, each scaled by its standard deviation."""
    colors = pixels.reshape(-1, 3)[::_COLOR_SAMPLE_STEP].astype(np.float64)
    variances, axes = np.linalg.eigh(np.cov(colors.T, bias=True))
    return torch.tensor(axes * np.sqrt(variances.clip(0)), dtype=torch.float32)


def augment_batch(images: Tensor, draws: Tensor, names: Collection[str], color_axes: Tensor | None = None) -> Tensor:
    """Augment each image of a batch by its own row of `draws`.

    Args:
        images: Float of shape (N, 1 or 3, size, size), from 0 to 255.
        draws: Shape (N, DRAW_COUNT), uniform in [-1, 1), on the device of `images`.
        names: From `AUGMENTATION_NAMES`. `pca` and `grey` have no effect on single-channel images.
        color_axes: The data set's `compute_color_axes`, for `pca`.

    Returns:
        Images of the same shape and range, in channels-last memory format.
    """
    names = frozenset(names)
    if names - _PHOTOMETRIC_NAMES:
        geometry = sample_geometric_parameters(draws, names, BATCH_STRENGTHS)
        # A flip is exact and much cheaper than resampling.
        if "hflip" in names:
            images = torch.where(geometry.flips[:, 0, None, None, None], images.flip(3), images)
        if "vflip" in names:
            images = torch.where(geometry.flips[:, 1, None, None, None], images.flip(2), images)
        if names & _RESAMPLING_NAMES:
            images = _resample_images(images, geometry)

    if images.shape[1] == 3 and names & _PHOTOMETRIC_NAMES:
        images = adjust_colors(images, sample_photometric_parameters(draws, names, BATCH_STRENGTHS, color_axes))
    elif "colour" in names:
        parameters = sample_photometric_parameters(draws, {"colour"}, BATCH_STRENGTHS)
        images = adjust_colors(images.expand(-1, 3, -1, -1), parameters)[:, :1]
    return images.contiguous(memory_format=torch.channels_last)


def adjust_colors(images: Tensor, parameters: PhotometricParameters[Tensor]) -> Tensor:
    """Apply photometric parameters to float images of shape (N, 3, height, width), from 0 to 255."""
    luma = (images * _get_luma_weights(images.device, images.dtype)).sum(1, keepdim=True)
    if parameters.saturation is not None:
        images = torch.lerp(luma, images, parameters.saturation)
    if parameters.contrast is not None:
        images = torch.lerp(luma.mean((2, 3), keepdim=True), images, parameters.contrast)
    images = apply_tone_curve(images, parameters)
    if parameters.offset is not None:
        images = images + parameters.offset
    if parameters.is_grayscale is not None:
        images = torch.where(parameters.is_grayscale, luma, images)
    return images.clamp(0, 255)


def apply_tone_curve[Array: (Tensor, np.ndarray)](levels: Array, parameters: PhotometricParameters[Array]) -> Array:
    """Apply the gamma and the gain, which act on each channel by itself, to levels from 0 to 255, without clipping."""
    if parameters.gamma is not None:
        levels = 255 * (levels / 255) ** parameters.gamma
    if parameters.gain is not None:
        levels = levels * parameters.gain
    return levels


@functools.cache
def _get_luma_weights(device: torch.device, dtype: torch.dtype) -> Tensor:
    """Cached, because a copy to a GPU waits for all queued kernels."""
    # A tensor that is created in inference mode could not be used under autograd later.
    with torch.inference_mode(False):
        return torch.tensor(LUMA_WEIGHTS, device=device, dtype=dtype).view(1, 3, 1, 1)


def _resample_images(images: Tensor, geometry: GeometricParameters[Tensor]) -> Tensor:
    """Apply all of `geometry` but its flips, as a map from output coordinates to input coordinates."""
    cos = geometry.angle.cos()
    sin = geometry.angle.sin()
    rotation_and_shear = torch.stack([cos, geometry.shear * cos - sin, sin, geometry.shear * sin + cos], dim=1)
    matrix = rotation_and_shear.view(-1, 2, 2) * geometry.zoom[:, None] * geometry.crop_fraction[:, None]
    affine = torch.cat([matrix, geometry.shift[:, :, None]], dim=2)
    grid = functional.affine_grid(affine, list(images.shape), align_corners=False)
    if geometry.displacement is not None:
        field = functional.interpolate(geometry.displacement, images.shape[2:], mode="bilinear", align_corners=True)
        grid = grid + field.permute(0, 2, 3, 1)
    # Clamping the grid replicates the border, also on devices whose `grid_sample` has no border padding.
    last_pixel_center = 1 - 1 / images.shape[3]
    return functional.grid_sample(images, grid.clamp(-last_pixel_center, last_pixel_center), align_corners=False)
