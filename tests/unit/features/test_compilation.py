import logging
import warnings

import numpy as np
import pytest
import safetensors.numpy
import timm
import torch
from torch import nn

from striate.artifacts.manifest import BackboneConfig
from striate.errors import ExportError, InvalidParameterError
from striate.features import compilation
from striate.features.compilation import compile_backbone, compile_request, load_torch_backbone, prepare_backbone
from striate.features.compiled_backbone import BackboneRequest
from striate.inference.backend import OnnxBackend
from striate.models.backbone import BackboneWrapper
from striate.models.random_state import seed_torch
from striate.models.weights_source import resolve_weights
from tests.support.graphs import make_pixels


@pytest.fixture(scope="module")
def feature_map_request(tiny_backbone):
    return BackboneRequest(resolve_weights(tiny_backbone), 0, "none")


@pytest.fixture(scope="module")
def feature_map_backbone(feature_map_request):
    return compile_request(feature_map_request)


@pytest.fixture
def convnext():
    """A ConvNeXt whose weights are mostly in matrix products."""
    with seed_torch(0):
        network = timm.models.ConvNeXt(depths=(1, 1, 1, 1), dims=(32, 64, 96, 128), num_classes=2, ls_init_value=0.5)
    return BackboneWrapper(network, BackboneConfig("convnext", 2, 32, return_layers=("stages.3",)))


def test_feature_maps_have_their_strides_at_any_size(feature_map_backbone):
    outputs = OnnxBackend(feature_map_backbone.graph)(np.zeros((1, 64, 96, 3), np.uint8))
    shapes = {name: output.shape[1:3] for name, output in outputs.items()}
    assert shapes == {"map4": (16, 24), "map8": (8, 12), "map16": (4, 6), "map32": (2, 3)}


def test_rebuilt_network_matches_graph(feature_map_backbone):
    pixels = make_pixels(1, 64)
    module = compilation.FeatureModule(load_torch_backbone(feature_map_backbone))
    expected = OnnxBackend(feature_map_backbone.graph)(pixels)["map32"]
    np.testing.assert_allclose(module(torch.tensor(pixels))[-1].detach(), expected, atol=1e-3)


def test_stored_weights_equal_source_weights(feature_map_backbone, tiny_backbone):
    source_weights = safetensors.numpy.load_file(f"{tiny_backbone}/model.safetensors")
    expected = {f"members.1.net.{key}": array for key, array in source_weights.items()}
    np.testing.assert_equal(feature_map_backbone.get_stored_weights(1), expected)


def test_convolutional_backbone_stays_float32(feature_map_backbone):
    assert feature_map_backbone.precision == "float32"


@pytest.mark.parametrize(("allow_int8", "precision"), [(True, "int8"), (False, "float32")])
def test_matmul_backbone_is_quantized_if_allowed(convnext, allow_int8, precision):
    assert compile_backbone(convnext, None, allow_int8=allow_int8, dynamic_size=True).precision == precision


def test_inaccurate_int8_graph_is_discarded(convnext, monkeypatch):
    monkeypatch.setattr(compilation, "MAX_INT8_ERROR", 1e-6)
    assert compile_backbone(convnext, None, allow_int8=True, dynamic_size=False).precision == "float32"


def test_incorrect_optimization_is_detected(convnext, monkeypatch):
    optimize = compilation.optimize_for_inference

    def optimize_incorrectly(backbone):
        optimized = optimize(backbone)
        optimized.mean += 50
        return optimized

    monkeypatch.setattr(compilation, "optimize_for_inference", optimize_incorrectly)
    with pytest.raises(ExportError, match="'features' differs"):
        compile_backbone(convnext, None, allow_int8=False, dynamic_size=False)


def test_compilation_does_not_modify_backbone(convnext):
    convnext.to(memory_format=torch.channels_last).train()
    compile_backbone(convnext, None, allow_int8=False, dynamic_size=False)
    assert convnext.network.training
    assert convnext.network.stem[0].weight.is_contiguous(memory_format=torch.channels_last)


def test_compilation_leaves_global_state_and_streams_alone(tiny_backbone, capfd):
    def get_global_state():
        logging_state = (logging.root.level, logging.root.manager.disable, list(logging.root.handlers))
        return torch.get_rng_state().tolist(), list(warnings.filters), logging_state

    state = get_global_state()
    load_torch_backbone(compile_request(BackboneRequest(resolve_weights(tiny_backbone), 32)))
    assert get_global_state() == state
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(("pooling", "message"), [("mean", "convolutional stages"), ("none", "strides 4 to 32")])
def test_network_without_feature_layers_is_rejected(pooling, message):
    source = resolve_weights(nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(3, 2)))
    with pytest.raises(InvalidParameterError, match=message):
        prepare_backbone(BackboneRequest(source, 32, pooling))
