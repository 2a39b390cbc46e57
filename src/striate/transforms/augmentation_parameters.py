"""Sampling of augmentation parameters, for whole-image batches and for windows alike.

Each image has one row of `DRAW_COUNT` draws, uniform in [-1, 1). Its parameters are a function of that row alone, so
its augmented view does not depend on the batch, the process, or whether it was cached.

Draws are a tensor for a batch on a device, and a NumPy array for one window, where the overhead of each torch
operation would exceed its work. The parameters have the type of the draws.
"""

import math
from collections.abc import Collection
from dataclasses import dataclass
from types import ModuleType

import numpy as np
import torch
from torch import Tensor

# The columns of a row of draws. Parameters that no `AugmentationStrengths` combines share a column.
FLIP_COLUMNS = slice(0, 2)
ROTATION_COLUMN = 2
SHEAR_COLUMN = 3
STRETCH_COLUMN = SHEAR_COLUMN
ZOOM_COLUMN = 4
CROP_SIZE_COLUMNS = slice(5, 7)
CROP_POSITION_COLUMNS = slice(7, 9)
TRANSLATION_COLUMNS = slice(9, 11)
SATURATION_COLUMN = 11
CONTRAST_COLUMN = 12
GAMMA_COLUMN = CONTRAST_COLUMN
BRIGHTNESS_COLUMN = 13
PCA_COLUMNS = slice(14, 17)
TINT_COLUMNS = PCA_COLUMNS
GRAYSCALE_COLUMN = 17
ELASTIC_COLUMNS = slice(18, 68)
DRAW_COUNT = 68

ELASTIC_GRID_SIZE = 5
# A draw exceeds this for one image in five.
GRAYSCALE_THRESHOLD = 0.6
# AlexNet draws the weight of each principal color axis from a normal distribution with this standard deviation.
PCA_WEIGHT_STD = 0.1


@dataclass(frozen=True)
class AugmentationStrengths:
    """The largest magnitude of each parameter, in either direction. 0 disables it."""

    rotation: float = 0  # radians
    shear: float = 0
    log_zoom: float = 0
    log_stretch: float = 0  # one axis grows by this and the other shrinks
    crop: float = 0  # fraction of each side that is removed
    translation: float = 0  # fraction of half the output's side
    elastic: float = 0  # fraction of half the output's side
    saturation: float = 0
    contrast: float = 0
    brightness: float = 0
    log_exposure: float = 0
    log_gamma: float = 0
    log_tint: float = 0  # gain of each channel by itself


BATCH_STRENGTHS = AugmentationStrengths(
    rotation=math.radians(12),
    shear=0.15,
    log_zoom=0.12,
    crop=0.25,
    translation=0.15,
    elastic=0.08,
    saturation=0.2,
    contrast=0.2,
    brightness=0.2,
)
WINDOW_STRENGTHS = AugmentationStrengths(
    log_zoom=0.22, log_stretch=0.08, translation=0.16, log_exposure=0.2, log_gamma=0.25, log_tint=0.04
)


@dataclass(frozen=True)
class GeometricParameters[Array: (Tensor, np.ndarray)]:
    """The geometry of N images. Pairs are (x, y), and lengths are fractions of half the output's side."""

    flips: Array  # (N, 2) bool
    angle: Array  # (N,) radians
    shear: Array  # (N,)
    zoom: Array  # (N, 2) factors, symmetric about 1 on a log scale
    crop_fraction: Array  # (N, 2) of each side that remains
    shift: Array  # (N, 2)
    displacement: Array | None  # (N, 2, ELASTIC_GRID_SIZE, ELASTIC_GRID_SIZE)


@dataclass(frozen=True)
class PhotometricParameters[Array: (Tensor, np.ndarray)]:
    """The color changes of N images, each broadcastable to (N, 3, 1, 1). None skips a step."""

    saturation: Array | None = None
    contrast: Array | None = None
    gamma: Array | None = None
    gain: Array | None = None
    offset: Tensor | None = None  # in levels from 0 to 255; for batches only
    is_grayscale: Array | None = None


def sample_geometric_parameters[Array: (Tensor, np.ndarray)](
    draws: Array, names: Collection[str], strengths: AugmentationStrengths
) -> GeometricParameters[Array]:
    """Convert draws of shape (N, DRAW_COUNT) to parameters. Those of augmentations outside `names` are neutral."""

    def scale_draws(name: str, columns: int | slice, strength: float) -> Array:
        return draws[:, columns] * (strength if name in names else 0)

    array_module = _get_array_module(draws)
    flip_draws = draws[:, FLIP_COLUMNS]
    flips = [(flip_draws[:, axis] < 0) & (name in names) for axis, name in enumerate(("hflip", "vflip"))]
    log_zoom = scale_draws("scale", ZOOM_COLUMN, strengths.log_zoom)
    log_stretch = scale_draws("scale", STRETCH_COLUMN, strengths.log_stretch)
    crop_fraction = 1 - abs(scale_draws("crop", CROP_SIZE_COLUMNS, strengths.crop))
    # The crop moves by no more than what it removes, so it stays inside the image.
    crop_shift = (1 - crop_fraction) * draws[:, CROP_POSITION_COLUMNS]
    displacement = None
    if "elastic" in names:
        grid_shape = (-1, 2, ELASTIC_GRID_SIZE, ELASTIC_GRID_SIZE)
        displacement = draws[:, ELASTIC_COLUMNS].reshape(grid_shape) * strengths.elastic
    return GeometricParameters(
        flips=array_module.stack(flips, 1),
        angle=scale_draws("rotate", ROTATION_COLUMN, strengths.rotation),
        shear=scale_draws("shear", SHEAR_COLUMN, strengths.shear),
        zoom=array_module.exp(array_module.stack([log_zoom + log_stretch, log_zoom - log_stretch], 1)),
        crop_fraction=crop_fraction,
        shift=crop_shift + scale_draws("translate", TRANSLATION_COLUMNS, strengths.translation),
        displacement=displacement,
    )


def sample_photometric_parameters[Array: (Tensor, np.ndarray)](
    draws: Array, names: Collection[str], strengths: AugmentationStrengths, color_axes: Tensor | None = None
) -> PhotometricParameters[Array]:
    """Convert draws of shape (N, DRAW_COUNT) to the parameters of `colour`, `pca` and `grey`, where `names` has them.

    `color_axes` is the (3, 3) matrix of `compute_color_axes`, for `pca`. It defaults to the identity.
    """
    array_module = _get_array_module(draws)
    pixel_draws = draws[:, :, None, None]

    def get_draws(column: int) -> Array:
        return pixel_draws[:, column, None]

    saturation = contrast = gamma = gain = offset = None
    if "colour" in names:
        if strengths.saturation:
            saturation = 1 + get_draws(SATURATION_COLUMN) * strengths.saturation
        if strengths.contrast:
            contrast = 1 + get_draws(CONTRAST_COLUMN) * strengths.contrast
        if strengths.log_gamma:
            gamma = array_module.exp(get_draws(GAMMA_COLUMN) * strengths.log_gamma)
        gain = 1 + get_draws(BRIGHTNESS_COLUMN) * strengths.brightness
        if strengths.log_exposure or strengths.log_tint:
            log_exposure = get_draws(BRIGHTNESS_COLUMN) * strengths.log_exposure
            gain = gain * array_module.exp(log_exposure + pixel_draws[:, TINT_COLUMNS] * strengths.log_tint)
    if "pca" in names:
        # The inverse error function turns uniform draws into normal ones.
        weights = PCA_WEIGHT_STD * math.sqrt(2) * torch.as_tensor(draws[:, PCA_COLUMNS]).clamp(-0.999, 0.999).erfinv()
        channel_offsets = weights if color_axes is None else weights @ color_axes.to(weights.device).T
        offset = channel_offsets[:, :, None, None]
    is_grayscale = get_draws(GRAYSCALE_COLUMN) > GRAYSCALE_THRESHOLD if "grey" in names else None
    return PhotometricParameters(saturation, contrast, gamma, gain, offset, is_grayscale)


def _get_array_module(array: Tensor | np.ndarray) -> ModuleType:
    return torch if isinstance(array, Tensor) else np
