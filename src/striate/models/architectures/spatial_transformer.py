"""Jaderberg et al.'s spatial transformer, with an affine transform."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from striate.models.layers import conv_block, infer_output_shape, linear_block

LOCALIZATION_INPUT_SIZE = 24
# At full strength, the first optimizer steps can move the image out of view, where no gradient remains.
OFFSET_SCALE = 0.1


class SpatialTransformer(nn.Module):
    """Predicts an affine warp of its (N, channels, size, size) input, and applies it. It starts as the identity.

    `localisation` extracts features, and `change` regresses the offset from the identity. Both are public layer names.
    """

    def __init__(self, channels: int, size: int) -> None:
        super().__init__()
        features = nn.Sequential(
            nn.AvgPool2d(max(1, size // LOCALIZATION_INPUT_SIZE)),
            conv_block(channels, 16, 5, stride=2),
            conv_block(16, 32, 3, stride=2),
            nn.Flatten(),
        )
        feature_count = infer_output_shape(features, channels, size)[0]
        self.localisation = nn.Sequential(*features, linear_block(feature_count, 32))
        self.change = nn.Linear(32, 6)
        nn.init.zeros_(self.change.weight)
        nn.init.zeros_(self.change.bias)

    def predict_transform(self, inputs: Tensor) -> Tensor:
        """Return (N, 2, 3) matrices from output to input coordinates, both of which run from -1 to 1."""
        offsets = self.change(self.localisation(inputs)).view(-1, 2, 3)
        return torch.eye(2, 3, device=inputs.device) + OFFSET_SCALE * offsets

    def forward(self, inputs: Tensor) -> Tensor:
        transform = self.predict_transform(inputs)
        with torch.autocast(inputs.device.type, enabled=False):
            grid = functional.affine_grid(transform, list(inputs.shape), align_corners=False)
            return functional.grid_sample(inputs.to(grid.dtype), grid, padding_mode="border", align_corners=False)
