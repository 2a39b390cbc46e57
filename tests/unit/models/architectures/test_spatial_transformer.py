import math

import pytest
import torch
from torch import nn
from torch.nn import functional
from torchvision.transforms.v2 import InterpolationMode
from torchvision.transforms.v2.functional import rotate

from striate.models.architectures.spatial_transformer import SpatialTransformer
from striate.models.random_state import seed_torch
from tests.support.images import load_digits


@pytest.fixture(autouse=True)
def fixed_seed():
    with seed_torch(0):
        yield


def test_initial_transform_is_identity():
    images = torch.rand(2, 1, 8, 8, dtype=torch.float64)
    assert torch.allclose(SpatialTransformer(1, 8).double()(images), images)


def test_gradients_match_finite_differences():
    transformer = SpatialTransformer(1, 8).double()
    images = torch.rand(2, 1, 8, 8, dtype=torch.float64, requires_grad=True)
    nn.init.normal_(transformer.change.weight, std=0.3)
    assert torch.autograd.gradcheck(transformer, images)


def test_training_recovers_rotation():
    digits = torch.tensor(load_digits(64)[0])[:, None] / 255
    upright = functional.pad(functional.interpolate(digits, size=20, mode="bilinear"), (4, 4, 4, 4))
    rotated = rotate(upright, 25, InterpolationMode.BILINEAR)
    transformer = SpatialTransformer(1, 28)
    optimizer = torch.optim.Adam(transformer.parameters(), 3e-3)
    for _ in range(200):
        optimizer.zero_grad()
        functional.mse_loss(transformer(rotated), upright).backward()
        optimizer.step()
    matrix = transformer.predict_transform(rotated).mean(0).detach()
    assert math.degrees(math.atan2(matrix[0, 1], matrix[0, 0])) == pytest.approx(25, abs=2)
