import pytest
import torch
from torch import nn

from striate.models.builder import build_network
from striate.models.structure import select_return_layers, select_stride_layers, split_network, trace_module_calls


def count_parameters(network):
    return sum(parameter.numel() for parameter in network.parameters())


@pytest.fixture(scope="module")
def resnet_calls():
    return trace_module_calls(build_network("resnet18", 4, 64), torch.zeros(1, 3, 64, 64))


@pytest.mark.parametrize(
    "name", ["resnet18", "convnext_atto", "efficientnet_b0", "densenet121", "squeezenet", "resnet20"]
)
def test_split_network_computes_same_outputs(name):
    network = build_network(name, 4, 64).eval()
    images = torch.randn(2, 3, 64, 64, generator=torch.Generator().manual_seed(0))
    frozen, trainable = split_network(network, images[:1], 1)
    assert torch.allclose(trainable(frozen(images)), network(images), atol=1e-5)
    assert 0 < count_parameters(frozen) == count_parameters(network) - count_parameters(trainable)


def test_split_is_refused_across_skip_connection():
    class SkipNetwork(nn.Module):
        def __init__(self):
            super().__init__()
            self.first = nn.Conv2d(3, 3, 3, stride=2)
            self.second = nn.Conv2d(3, 3, 3, stride=2)

        def forward(self, images):
            return self.second(self.first(images)).mean((2, 3)) + images.mean((2, 3))

    assert split_network(SkipNetwork(), torch.full((1, 3, 16, 16), 5.0), 1) is None


def test_return_layers_end_last_three_stages(resnet_calls):
    assert select_return_layers(resnet_calls) == ("layer2.1", "layer3.1", "layer4.1")


def test_return_layers_can_skip_last_stage(resnet_calls):
    assert select_return_layers(resnet_calls, skip_last_stage=True) == ("layer1.1", "layer2.1", "layer3.1")


def test_stride_layers_end_each_stride(resnet_calls):
    assert select_stride_layers(resnet_calls, 64, (4, 32)) == ("layer1.1", "layer4.1")


def test_stride_layers_are_empty_if_stride_is_missing(resnet_calls):
    assert select_stride_layers(resnet_calls, 64, (4, 64)) == ()
