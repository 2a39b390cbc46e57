import torch
from torch import nn

from striate.artifacts.manifest import BackboneConfig
from striate.models.backbone import BackboneWrapper
from striate.models.builder import build_from_config
from striate.models.optimization import PatchLinear, optimize_for_inference
from striate.models.random_state import seed_torch


def test_patch_linear_matches_convolution_on_odd_sizes():
    with seed_torch(0):
        convolution = nn.Conv2d(4, 6, 2, stride=2)
        inputs = torch.randn(2, 4, 7, 5)
    torch.testing.assert_close(PatchLinear(convolution)(inputs), convolution(inputs))


def test_optimized_convnext_computes_same_features():
    config = BackboneConfig("convnext_atto", 2, 32, return_layers=("stages.2",), model_args={"conv_mlp": False})
    with seed_torch(0):
        backbone = BackboneWrapper(build_from_config(config), config).eval()
        for stage in backbone.network.stages:
            nn.init.normal_(stage.blocks[0].gamma)
        images = 255 * torch.rand(2, 3, 32, 32)
    optimized = optimize_for_inference(backbone)
    assert optimized.network.stages[0].blocks[0].gamma is None
    assert isinstance(optimized.network.stages[1].downsample[1], PatchLinear)
    torch.testing.assert_close(optimized(images)[0], backbone(images)[0], atol=1e-4, rtol=1e-4)
