from dataclasses import replace

import pytest

from striate.artifacts.manifest import BackboneConfig
from striate.features.compiled_backbone import (
    BackboneRequest,
    CompiledBackbone,
    read_cached_backbone,
    write_cached_backbone,
)
from striate.models.weights_source import WeightsSource

pytestmark = pytest.mark.usefixtures("cache_directory")

SOURCE = WeightsSource("resnet18", is_pretrained=True)
REQUEST = BackboneRequest(SOURCE, 64)
BACKBONE = CompiledBackbone(BackboneConfig("resnet18", 10, 64), 8, "float32", "mit", b"g" * 200, b"w" * 200)


def test_cached_backbone_round_trips():
    write_cached_backbone(REQUEST, BACKBONE)
    assert read_cached_backbone(REQUEST) == BACKBONE


@pytest.mark.parametrize(
    "changes",
    [
        {"input_size": 96},
        {"pooling": "max"},
        {"allow_int8": False},
        {"source": replace(SOURCE, is_pretrained=False)},
        {"source": replace(SOURCE, cache_key="other weights")},
        {"source": replace(SOURCE, model_args={"act_layer": "silu"})},
    ],
)
def test_different_request_is_a_miss(changes):
    write_cached_backbone(REQUEST, BACKBONE)
    assert read_cached_backbone(replace(REQUEST, **changes)) is None


def test_convnext_graph_serves_every_size():
    source = replace(SOURCE, name="convnext_tiny")
    write_cached_backbone(BackboneRequest(source, 64), BACKBONE)
    assert read_cached_backbone(BackboneRequest(source, 224)) == BACKBONE


def test_user_module_is_not_cached(cache_directory):
    write_cached_backbone(BackboneRequest(replace(SOURCE, module=object()), 64), BACKBONE)
    assert not cache_directory.exists()


@pytest.mark.parametrize("file_name", ["backbone.json", "graph.onnx", "weights.safetensors"])
@pytest.mark.parametrize("damage", [lambda data: b"", lambda data: data[:100], lambda data: data[:-99] + b"\1" * 99])
def test_damaged_file_is_a_miss(cache_directory, file_name, damage):
    write_cached_backbone(REQUEST, BACKBONE)
    (path,) = cache_directory.rglob(file_name)
    path.write_bytes(damage(path.read_bytes()))
    assert read_cached_backbone(REQUEST) is None
