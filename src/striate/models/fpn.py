"""A light feature pyramid network on a backbone's feature maps, and the standardization that precedes it."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from striate.models.layers import conv_block
from striate.models.random_state import preserve_random_state

FPN_CHANNELS_BY_STRIDE = {4: 48, 8: 64, 16: 96, 32: 128}
MAX_STANDARD_SCORE = 8
# A nearly constant channel is amplified no more than one with this fraction of the median standard deviation.
MIN_RELATIVE_STD = 0.05


class Standardization(nn.Module):
    """Standardizes the last axis, and clamps the result to `MAX_STANDARD_SCORE`.

    A backbone's channels differ in scale by orders of magnitude.
    """

    stored_names: ClassVar[dict[str, str]] = {"mean": "centre", "inverse_std": "scale"}
    mean: Tensor
    inverse_std: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(channels))
        self.register_buffer("inverse_std", torch.ones(channels))

    def fit(self, features: np.ndarray) -> None:
        """Set the statistics from a sample of shape (..., channels)."""
        rows = features.reshape(-1, len(self.mean)).astype(np.float32)
        std = rows.std(axis=0)
        min_std = MIN_RELATIVE_STD * np.median(std) + 1e-4
        self.mean.copy_(torch.tensor(rows.mean(axis=0)))
        self.inverse_std.copy_(torch.tensor(1 / np.maximum(std, min_std)))

    def forward(self, features: Tensor) -> Tensor:
        return ((features - self.mean) * self.inverse_std).clamp(-MAX_STANDARD_SCORE, MAX_STANDARD_SCORE)


class FeaturePyramidNetwork(nn.Module):
    """Lin et al.'s FPN: each level adds the upsampled coarser level to a projection of its own feature map.

    Args:
        channels_by_stride: The input channels of each level, from fine to coarse. Each stride is twice the previous.
        dropout: The probability of dropping an input channel, for a whole batch, in training.

    Attributes:
        out_channels: The output channels of each level, from fine to coarse.
    """

    stored_names: ClassVar[dict[str, str]] = {
        "lateral_convs": "lateral",
        "top_down_convs": "down",
        "output_blocks": "mix",
    }

    @preserve_random_state()
    def __init__(self, channels_by_stride: Mapping[int, int], dropout: float = 0.3) -> None:
        super().__init__()
        self.dropout = dropout
        self.out_channels = [FPN_CHANNELS_BY_STRIDE[stride] for stride in channels_by_stride]
        self.lateral_convs = nn.ModuleList(
            nn.Conv2d(in_channels, out_channels, 1, bias=False)
            for in_channels, out_channels in zip(channels_by_stride.values(), self.out_channels)
        )
        self.top_down_convs = nn.ModuleList(
            nn.Conv2d(coarse_channels, fine_channels, 1, bias=False)
            for fine_channels, coarse_channels in pairwise(self.out_channels)
        )
        self.output_blocks = nn.ModuleList(
            nn.Sequential(nn.BatchNorm2d(channels), nn.ReLU(), conv_block(channels, channels, 3, batch_norm=True))
            for channels in self.out_channels
        )

    def forward(self, feature_maps: Sequence[Tensor]) -> list[Tensor]:
        """Map one (N, C, H, W) tensor per level to one (N, out_channels, H, W) tensor, both from fine to coarse."""
        outputs: list[Tensor] = []
        for level in reversed(range(len(feature_maps))):
            weight: Tensor = self.lateral_convs[level].get_parameter("weight")
            if self.training:
                # Dropping channels from the weights costs far less than dropping them from the feature maps.
                weight = weight * functional.dropout(torch.ones_like(weight[:1]), self.dropout)
            merged = functional.conv2d(feature_maps[level], weight)
            if outputs:
                top_down = self.top_down_convs[level](outputs[0])
                merged = merged + functional.interpolate(top_down, scale_factor=2.0, mode="bilinear")
            outputs.insert(0, self.output_blocks[level](merged))
        return outputs
