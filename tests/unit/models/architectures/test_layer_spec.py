import pytest
import torch
from torch import nn

from striate.errors import InvalidParameterError
from striate.models.architectures.layer_spec import build_from_layer_spec, make_default_layer_spec


def test_activation_and_batch_norm_apply_to_later_layers():
    network = build_from_layer_spec("conv4, bn tanh,conv8k5s2", 3, 16, 1)
    assert [type(layer) for layer in network[0]] == [nn.Conv2d, nn.ReLU]
    assert [type(layer) for layer in network[1]] == [nn.Conv2d, nn.BatchNorm2d, nn.Tanh]
    assert network[-1].in_features == 8 * 8 * 8


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("conv4,relu6", "'relu6' is not a layer"),
        ("gap,conv4", "only dense and dropout"),
        ("maxpool,maxpool,maxpool", "pools more often than 4 px"),
    ],
)
def test_invalid_spec_is_rejected(spec, message):
    with pytest.raises(InvalidParameterError, match=message):
        build_from_layer_spec(spec, 2, 4, 3)


@pytest.mark.parametrize("size", [1, 8, 23, 24, 64])
def test_default_spec_accepts_its_input_size(size):
    network = build_from_layer_spec(make_default_layer_spec(size, 4), 3, size, 3)
    assert network(torch.zeros(2, 3, size, size)).shape == (2, 3)
