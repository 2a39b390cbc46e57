import pytest
import torch

from striate.errors import InvalidParameterError
from striate.models.builder import build_network, supports_grayscale
from striate.models.catalog import CATALOG, find_catalog_entry
from striate.models.summary import count_multiply_adds

FACENET_SIXTH_BLOCK_PARAMETERS = 1_603_840
PUBLISHED_PARAMETER_COUNTS = {
    "lenet5": 61_706,
    "alexnet_2012": 61e6,
    "zfnet": 62.4e6,
    "nin": 0.967e6,
    "inception_v2": 11.3e6,
    "inception_resnet_v1": 24.0e6 - FACENET_SIXTH_BLOCK_PARAMETERS,
    "resnet20": 0.27e6,
    "resnet56": 0.85e6,
    "resnet1202": 19.4e6,
}


def count_parameters(network):
    return sum(parameter.numel() for parameter in network.parameters())


@pytest.mark.parametrize("entry", CATALOG, ids=lambda entry: entry.name)
def test_catalog_network_is_trainable_and_matches_its_entry(entry):
    # The meta device computes shapes without arithmetic, so the largest networks run at their native size.
    with torch.device("meta"):
        network = build_network(entry.name, entry.class_count, entry.size, entry.channels)
        images = torch.zeros(2, entry.channels, entry.size, entry.size)
        logits = network(images)
        logits.sum().backward()
        assert count_multiply_adds(network, images[:1]) == entry.multiply_adds
    assert logits.shape == (2, entry.class_count)
    assert all(parameter.grad is not None for parameter in network.parameters())
    assert count_parameters(network) == entry.parameter_count


@pytest.mark.parametrize(("name", "expected"), PUBLISHED_PARAMETER_COUNTS.items())
def test_catalog_parameter_count_matches_publication(name, expected):
    assert find_catalog_entry(name).parameter_count == pytest.approx(expected, rel=0.02)


@pytest.mark.parametrize(("phi", "variant"), [(0, "b0"), (0.5, "b1"), (1, "b2"), (2, "b3"), (3.35, "b4")])
def test_compound_scaling_gives_published_parameter_count(phi, variant):
    with torch.device("meta"):
        network = build_network(f"efficientnet_phi{phi}", 1000, 224)
    assert count_parameters(network) == find_catalog_entry(f"efficientnet_{variant}").parameter_count


@pytest.mark.parametrize(
    ("name", "layer_name"),
    [
        ("resnet20", "1.body.1.0"),
        ("inception_v2", "5.paths.3.1.0"),
        ("stn+lenet5", "0.localisation.1.0"),
        ("stn+lenet5", "0.change"),
    ],
)
def test_public_layer_names_are_stable(name, layer_name):
    with torch.device("meta"):
        network = build_network(name, 10, 64)
    assert f"{layer_name}.weight" in network.state_dict()


@pytest.mark.parametrize("name", ["no_such_network", "hf-hub:timm/resnet18", "torchvision.vgg11"])
def test_unknown_name_is_rejected(name):
    with pytest.raises(InvalidParameterError, match="no network called"):
        build_network(name, 2, 32)


def test_input_size_error_suggests_native_size():
    with pytest.raises(InvalidParameterError, match="size=28"):
        build_network("lenet5", 2, 4)


def test_model_args_cannot_load_files_or_replace_output_layer():
    model_args = {"checkpoint_path": "missing.pth", "pretrained_strict": False, "num_classes": 9}
    assert build_network("test_resnet", 2, 32, model_args=model_args).num_classes == 2


def test_invalid_model_args_are_rejected():
    with pytest.raises(InvalidParameterError, match="no_such_argument"):
        build_network("test_resnet", 2, 32, model_args={"no_such_argument": 1})


@pytest.mark.parametrize(
    ("name", "expected"),
    [("lenet5", True), ("stn+lenet5", True), ("conv8,gap", True), ("resnet18", False), ("efficientnet_phi1", False)],
)
def test_supports_grayscale(name, expected):
    assert supports_grayscale(name) == expected
