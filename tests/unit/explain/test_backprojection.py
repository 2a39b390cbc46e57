import numpy as np
import pytest
import torch
from torch import nn

from striate.errors import InvalidParameterError
from striate.explain.backprojection import compute_backprojection

PIXELS = np.array([[[1, 1, 0], [5, 1, 0]], [[0, 3, 0], [0, 0, 9]]], np.uint8)


def build_network(output_bias=0.0, activation_type=nn.ReLU):
    first = nn.Conv2d(3, 2, 1, bias=False)
    second = nn.Conv2d(2, 1, 1)
    first.weight.data = torch.tensor([[1.0, 2, 0], [0, 1, -3]]).view(2, 3, 1, 1)
    second.weight.data = torch.tensor([2.0, -1]).view(1, 2, 1, 1)
    second.bias.data = torch.tensor([output_bias])
    return nn.Sequential(first, activation_type(), nn.MaxPool2d(2), second, nn.ReLU(inplace=True))


def test_deconvnet_matches_manual_computation():
    # Forward: the channels peak at 7 (top right) and 3 (bottom left), so the output is 2 * 7 - 3 = 11.
    # Backward: 22 reaches the top right through the weights (1, 2, 0), and -11 is rectified to 0.
    expected = np.zeros((2, 2, 3))
    expected[0, 1] = (22, 44, 0)
    np.testing.assert_array_equal(compute_backprojection(build_network(), 0, PIXELS, guided=False), expected)


@pytest.mark.parametrize(("guided", "expected"), [(False, [2, 4, 0]), (True, [0, 0, 0])])
def test_only_deconvnet_passes_through_inactive_units(guided, expected):
    projection = compute_backprojection(build_network(output_bias=1.0), 0, np.zeros_like(PIXELS), guided=guided)
    assert projection[0, 0].tolist() == expected


@pytest.mark.parametrize(
    ("activation_type", "guided", "alternative"),
    [(nn.GELU, True, "gradcam"), (nn.GELU, False, "gradcam"), (nn.SiLU, False, "guided")],
)
def test_unsupported_activation_suggests_another_method(activation_type, guided, alternative):
    with pytest.raises(InvalidParameterError, match=f"ReLU.*method='{alternative}'"):
        compute_backprojection(build_network(activation_type=activation_type), 0, PIXELS, guided=guided)
