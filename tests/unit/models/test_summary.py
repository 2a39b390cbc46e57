import pytest
import torch
from torch import nn

from striate.errors import InvalidParameterError
from striate.models.builder import build_network
from striate.models.summary import summarize_layers, summarize_network


def make_gradients_positive(network):
    """Use positive weights and no maximum, so that every path carries a gradient."""
    for name, layer in list(network.named_modules()):
        if isinstance(layer, nn.MaxPool2d):
            network.set_submodule(name, nn.AvgPool2d(layer.kernel_size, layer.stride, layer.padding))
        elif isinstance(layer, nn.Conv2d):
            nn.init.constant_(layer.weight, 1 / layer.weight[0].numel())
        elif isinstance(layer, nn.BatchNorm2d):
            nn.init.ones_(layer.weight)
    return network.double().eval()


def capture_layer_outputs(network, layer_names, image):
    outputs = {}
    for name in layer_names:
        network.get_submodule(name).register_forward_hook(
            lambda layer, inputs, output, name=name: outputs.update({name: output.clone()})
        )
    network(image)
    return outputs


@pytest.mark.parametrize(
    ("name", "size"),
    [
        ("lenet5", 28),
        ("resnet20", 96),
        ("nin", 48),
        ("alexnet_2012", 227),
        ("resnet18", 128),
        ("inception_v2", 128),
        ("mobilenet_v2", 128),
    ],
)
def test_receptive_fields_match_gradient_support(name, size):
    network = build_network(name, 10, size)
    layers = [
        layer
        for layer in summarize_layers(network, torch.ones(1, 3, size, size))
        if layer.module_type == "Conv2d" and layer.receptive_field_size[0] < 0.75 * size
    ]
    assert len(layers) >= 2
    layers = layers[:: len(layers) // 8 + 1]
    image = torch.full((1, 3, size, size), 1e-3, dtype=torch.float64, requires_grad=True)
    outputs = capture_layer_outputs(make_gradients_positive(network), [layer.name for layer in layers], image)
    for layer in layers:
        center = outputs[layer.name].shape[2] // 2
        (gradient,) = torch.autograd.grad(outputs[layer.name][0, :, center, center].sum(), image, retain_graph=True)
        rows = gradient.abs().sum((0, 1, 3)).nonzero()[:, 0]
        field = layer.receptive_fields[0]
        offset = center * field.stride
        assert (rows[0], rows[-1]) == (field.first + offset, field.last + offset), layer.name


def test_summary_serializes_to_documented_keys():
    summary = summarize_network("lenet5").to_json()
    layers = summary.pop("layers")
    assert summary == {"name": "lenet5", "size": 28, "parameters": 61_706, "multiply_adds": 416_520}
    assert layers[2] == {
        "name": "1",
        "kind": "MaxPool2d",
        "kernel": (2, 2),
        "stride": (2, 2),
        "padding": (0, 0),
        "output": (6, 14, 14),
        "parameters": 0,
        "receptive_field": (6, 6),
    }
    assert layers[-1]["receptive_field"] is None


def test_same_padding_is_reported_in_pixels():
    (layer,) = summarize_layers(nn.Sequential(nn.Conv2d(3, 4, (3, 5), padding="same")), torch.ones(1, 3, 8, 8))
    assert layer.padding == (1, 2)


def test_summary_rejects_small_input():
    with pytest.raises(InvalidParameterError, match="cannot take images of 8 px"):
        summarize_network("squeezenet", 8)
