"""A convolutional generator and discriminator, after Goodfellow et al. and Radford et al."""

import math
from itertools import pairwise
from typing import ClassVar

import torch
from torch import Tensor, nn

from striate.models.layers import infer_output_shape
from striate.models.random_state import preserve_random_state

LATENT_SIZE = 64
BASE_CHANNELS = 32
MAX_CHANNELS = 128
# A class is one input among `LATENT_SIZE` of noise, so it is amplified to weigh as much as several.
CLASS_INPUT_GAIN = 4


class Generator(nn.Module):
    """Generates square images of `image_size` pixels. `class_count` is the width of its class input."""

    stored_names: ClassVar[dict[str, str]] = {"projection": "project"}

    @preserve_random_state()
    def __init__(self, class_count: int, image_size: int, channels: int) -> None:
        super().__init__()
        upsampling_count = _get_level_count(image_size) - 1
        level_channels = [_get_level_channels(level) for level in range(upsampling_count, 0, -1)]
        self.image_size = image_size
        self.initial_size = math.ceil(image_size / 2**upsampling_count)
        self.projection = nn.Linear(LATENT_SIZE + class_count, level_channels[0] * self.initial_size**2, bias=False)
        layers: list[nn.Module] = [nn.BatchNorm2d(level_channels[0]), nn.ReLU()]
        for in_channels, out_channels in pairwise(level_channels):
            upsampling = nn.ConvTranspose2d(in_channels, out_channels, 4, stride=2, padding=1, bias=False)
            layers += [upsampling, nn.BatchNorm2d(out_channels), nn.ReLU()]
        # The last upsampling is a pixel shuffle: a transposed convolution to so few channels is slow on a CPU.
        layers += [nn.Conv2d(level_channels[-1], 4 * channels, 3, padding=1), nn.PixelShuffle(2)]
        self.layers = nn.Sequential(*layers)

    def forward(self, noise: Tensor, class_weights: Tensor) -> Tensor:
        """Map (N, LATENT_SIZE) noise and (N, class_count) class weights to (N, C, H, W) images from -1 to 1."""
        projected = self.projection(torch.cat([noise, CLASS_INPUT_GAIN * class_weights], dim=1))
        feature_maps = projected.reshape(noise.shape[0], self.initial_size, self.initial_size, -1).permute(0, 3, 1, 2)
        return self.layers(feature_maps)[:, :, : self.image_size, : self.image_size].tanh()


@preserve_random_state()
def build_discriminator(output_count: int, input_size: int, input_channels: int) -> nn.Sequential:
    """Build a network with one real-or-fake logit per class. Without batch normalization, images are independent."""
    layers = nn.Sequential()
    in_channels = input_channels
    for level in range(_get_level_count(input_size)):
        out_channels = _get_level_channels(level)
        # The extra padding keeps the last row and column of a feature map whose size is odd.
        padding = 2 if level == 2 and input_size % 8 else 1
        convolution = nn.Conv2d(in_channels, out_channels, 4, stride=2, padding=padding)
        layers.append(nn.Sequential(convolution, nn.LeakyReLU(0.2)))
        in_channels = out_channels
    feature_count = infer_output_shape(layers, input_channels, input_size).numel()
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(feature_count, output_count))


def _get_level_count(image_size: int) -> int:
    return 3 if image_size <= 32 else 4


def _get_level_channels(level: int) -> int:
    return min(BASE_CHANNELS * 2**level, MAX_CHANNELS)
