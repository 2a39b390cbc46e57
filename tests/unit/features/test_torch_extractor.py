import numpy as np
import pytest
import torch

from striate.features.compiled_backbone import BackboneRequest, read_cached_backbone
from striate.features.torch_extractor import open_gpu_extractor, open_torch_extractor
from striate.inference.backend import OnnxBackend
from striate.models.device import Device
from striate.models.weights_source import resolve_weights
from tests.support.images import make_image

FLOAT32_DEVICE = Device(torch.device("cpu"))
BFLOAT16_DEVICE = Device(torch.device("cpu"), torch.bfloat16)
PIXELS = np.stack([make_image(seed, (32, 32)) for seed in range(3)])


@pytest.fixture
def backbone_request(tiny_backbone, cache_directory):
    return BackboneRequest(resolve_weights(tiny_backbone), 32, allow_int8=False)


def test_float32_features_equal_saved_graph(backbone_request):
    extractor = open_torch_extractor(backbone_request, FLOAT32_DEVICE)
    expected = OnnxBackend(extractor.backbone.graph)(PIXELS)["features"]
    np.testing.assert_allclose(extractor.encoder.encode(PIXELS), expected, atol=1e-4)
    assert extractor.feature_count == expected.shape[1]


def test_half_precision_features_match_saved_graph_within_rounding(backbone_request):
    extractor = open_torch_extractor(backbone_request, BFLOAT16_DEVICE)
    expected = OnnxBackend(extractor.backbone.graph)(PIXELS)["features"]
    assert 1e-4 < np.abs(extractor.encoder.encode(PIXELS) - expected).mean() / expected.std() < 0.02


def test_graph_is_traced_only_when_accessed(backbone_request):
    extractor = open_torch_extractor(backbone_request, FLOAT32_DEVICE)
    extractor.encoder.encode(PIXELS)
    assert read_cached_backbone(backbone_request) is None
    assert extractor.backbone == read_cached_backbone(backbone_request)


def test_cache_key_depends_on_precision_but_not_on_compilation(backbone_request):
    extractor = open_torch_extractor(backbone_request, FLOAT32_DEVICE)
    assert extractor.backbone.precision == "float32"
    assert open_torch_extractor(backbone_request, FLOAT32_DEVICE).cache_key == extractor.cache_key
    assert open_torch_extractor(backbone_request, BFLOAT16_DEVICE).cache_key != extractor.cache_key


def test_cpu_is_left_to_onnx_runtime(backbone_request):
    assert open_gpu_extractor(backbone_request, "cpu") is None
