import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from striate.models import winograd
from striate.models.random_state import seed_torch

WINOGRAD_BACKWARD = "_WinogradConvolutionBackward"


def run_forward_and_backward(layer, inputs):
    """Return the name of the backward function, and the output followed by every required gradient."""
    output = layer(inputs)
    backward_name = output.grad_fn.name()
    output_copy = output.detach().clone()
    output_weights = torch.randn(output.shape, generator=torch.Generator().manual_seed(0))
    leaves = [tensor for tensor in (inputs, *layer.parameters()) if tensor.requires_grad]
    # The in-place product stands for an in-place activation.
    gradients = torch.autograd.grad((output.mul_(2) * output_weights).sum(), leaves)
    return backward_name, [output_copy, *gradients]


def assert_matches_torch(layer, inputs):
    _, expected_tensors = run_forward_and_backward(layer, inputs)
    with winograd.use_winograd_convolutions(layer):
        backward_name, actual_tensors = run_forward_and_backward(layer, inputs)
    assert "forward" not in vars(layer)
    for actual, expected in zip(actual_tensors, expected_tensors, strict=True):
        torch.testing.assert_close(actual, expected, rtol=0, atol=1e-4 * float(expected.abs().max()))
    return backward_name


@settings(max_examples=40)
@given(st.tuples(*[st.integers(1, 11)] * 5), st.booleans(), st.sampled_from(["inputs", "weight", "both"]))
def test_output_and_gradients_match_torch_for_any_shape(shape, has_bias, differentiated):
    image_count, in_channels, height, width, out_channels = shape
    with seed_torch(0), pytest.MonkeyPatch.context() as patch:
        patch.setattr(winograd, "_is_winograd_faster", lambda *_: True)
        patch.setattr(winograd, "MIN_CHANNELS", 1)
        layer = nn.Conv2d(in_channels, out_channels, 3, padding=1, bias=has_bias)
        layer.requires_grad_(differentiated != "inputs")
        inputs = torch.randn(image_count, in_channels, height, width, requires_grad=differentiated != "weight")
        assert_matches_torch(layer, inputs)


@pytest.mark.parametrize(
    ("overrides", "is_eligible"),
    [
        ({}, True),
        ({"stride": 2}, False),
        ({"dilation": 2}, False),
        ({"groups": 2}, False),
        ({"padding": 0}, False),
        ({"padding": "same"}, False),
        ({"padding_mode": "reflect"}, False),
        ({"kernel_size": 5}, False),
        ({"out_channels": 8}, False),
    ],
)
def test_only_wide_plain_convolutions_are_replaced(overrides, is_eligible):
    options = {"in_channels": 96, "out_channels": 96, "kernel_size": 3, "padding": 1, "bias": False} | overrides
    with seed_torch(0):
        layer = nn.Conv2d(**options)
        inputs = torch.randn(5, 96, 30, 35).to(memory_format=torch.channels_last).requires_grad_()
    assert (assert_matches_torch(layer, inputs) == WINOGRAD_BACKWARD) == is_eligible
