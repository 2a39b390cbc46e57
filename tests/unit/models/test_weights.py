import json
import shutil
from dataclasses import replace

import pytest
import safetensors.torch
import timm
import torch
import torchvision
from torch import nn

from striate.artifacts.directory import open_model_directory
from striate.artifacts.manifest import BackboneConfig
from striate.errors import ExportError, InvalidParameterError, ModelFormatError
from striate.models.builder import build_from_config
from striate.models.random_state import seed_torch
from striate.models.weights import initialize_backbone, load_saved_backbone, load_stored_weights, validate_onnx_size
from striate.models.weights_source import resolve_weights
from striate.serialization import from_json, to_json


def write_timm_directory(directory, architecture="test_resnet", **model_args):
    with seed_torch(0):
        network = timm.create_model(architecture, **model_args).eval()
    safetensors.torch.save_file(network.state_dict(), directory / "model.safetensors")
    (directory / "config.json").write_text(json.dumps({"architecture": architecture, "model_args": model_args}))
    return network


def rebuild_from_json(backbone):
    config = from_json(BackboneConfig, json.loads(json.dumps(to_json(backbone.config))))
    network = build_from_config(config)
    network.load_state_dict(backbone.network.state_dict())
    return network.eval()


@pytest.mark.parametrize(
    ("architecture", "model_args"),
    [
        ("test_resnet", {"act_layer": "silu"}),
        ("test_resnet", {"num_classes": 7}),
        ("test_resnet", {"in_chans": 1}),
        ("efficientnet_b1", {}),  # the catalog's network of this name pads differently
    ],
)
def test_timm_directory_loads_and_rebuilds_same_network(tmp_path, architecture, model_args):
    expected_network = write_timm_directory(tmp_path, architecture, **model_args)
    backbone = initialize_backbone(resolve_weights(tmp_path), None, 32)
    images = torch.randn(2, backbone.config.input_channels, 32, 32, generator=torch.Generator().manual_seed(0))
    expected = expected_network(images)
    assert torch.equal(backbone.network.eval()(images), expected)
    assert torch.equal(rebuild_from_json(backbone)(images), expected)


def test_scratch_keeps_model_args(tmp_path):
    write_timm_directory(tmp_path, act_layer="silu")
    backbone = initialize_backbone(resolve_weights(tmp_path, scratch=True), 3, 32)
    assert isinstance(backbone.network.act1, nn.SiLU)
    assert isinstance(rebuild_from_json(backbone).act1, nn.SiLU)


def test_damaged_timm_weights_are_reported(tiny_backbone, tmp_path):
    directory = shutil.copytree(tiny_backbone, tmp_path / "weights")
    (directory / "model.safetensors").write_bytes(b"truncated")
    with pytest.raises(ModelFormatError, match="is damaged"):
        initialize_backbone(resolve_weights(directory), None, 32)


def test_torchvision_weights_load_from_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    state_dict = torchvision.models.squeezenet1_1().state_dict()
    path = tmp_path / "hub/checkpoints" / torchvision.models.SqueezeNet1_1_Weights.DEFAULT.url.rpartition("/")[2]
    path.parent.mkdir(parents=True)
    torch.save(state_dict, path)
    backbone = initialize_backbone(resolve_weights("squeezenet"), 3, 96)
    assert torch.equal(backbone.network.features[0].weight, state_dict["features.0.weight"])
    assert backbone.published_preprocessing.crop_fraction == 224 / 256


def test_user_module_is_copied_and_sets_channels():
    module = nn.Sequential(nn.Conv2d(1, 2, 3))
    backbone = initialize_backbone(resolve_weights(module), 2, 16)
    assert backbone.network[0].weight is not module[0].weight
    assert backbone.config.input_channels == 1


def test_every_format2_backbone_loads(format2_directory):
    artifacts = [open_model_directory(directory) for directory in (format2_directory / "models").iterdir()]
    assert artifacts
    for artifact in artifacts:
        for index, config in enumerate(artifact.manifest.backbones):
            assert load_saved_backbone(artifact, index).config == config


def test_saved_model_gets_new_output_layer(format2_directory):
    source = resolve_weights(format2_directory / "models" / "classify-finetuned")
    backbone = initialize_backbone(source, 11, source.fixed_size)
    saved_network = load_saved_backbone(source.artifact, source.backbone_index).network
    assert backbone.config == replace(source.saved_config, output_count=11)
    assert torch.equal(next(backbone.network.parameters()), next(saved_network.parameters()))
    assert len(list(backbone.network.parameters())[-1]) == 11


def test_saved_model_keeps_its_input_size(format2_directory):
    source = resolve_weights(format2_directory / "models" / "classify-finetuned")
    with pytest.raises(InvalidParameterError, match=f"trained at {source.fixed_size} px"):
        initialize_backbone(source, 3, source.fixed_size + 32)


def test_missing_stored_weights_are_reported():
    with pytest.raises(ModelFormatError, match="bias"):
        load_stored_weights(nn.Linear(1, 1), {})


def test_onnx_limit_counts_ensemble_members():
    network = nn.Linear(15_000, 15_000, device="meta")  # 0.9 GB
    validate_onnx_size(network, ensemble_size=2)
    with pytest.raises(ExportError, match="2 GB"):
        validate_onnx_size(network, ensemble_size=3)


def test_onnx_limit_rejects_one_large_network():
    with pytest.raises(ExportError, match="smaller net"):
        validate_onnx_size(nn.Linear(25_000, 25_000, device="meta"))
