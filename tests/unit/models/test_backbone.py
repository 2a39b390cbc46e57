import pytest
import torch
from torch import nn

from striate.artifacts.manifest import BackboneConfig
from striate.errors import InvalidParameterError
from striate.models.backbone import BackboneWrapper, to_float_images
from striate.models.builder import build_from_config

IMAGES = 255 * torch.rand(2, 3, 28, 28, generator=torch.Generator().manual_seed(0))


def build_lenet(**options):
    config = BackboneConfig("lenet5", 10, 28, **options)
    return BackboneWrapper(build_from_config(config), config)


def test_to_float_images_moves_channels_first():
    images = to_float_images(torch.tensor([[[[0, 128, 255]]]], dtype=torch.uint8))
    torch.testing.assert_close(images, torch.tensor([0.0, 128, 255]).view(1, 3, 1, 1))


def test_grayscale_normalization_averages_channels():
    backbone = build_lenet(input_channels=1, mean=(0.1, 0.2, 0.3), std=(0.5, 0.5, 0.5))
    torch.testing.assert_close(backbone.normalize(IMAGES), (IMAGES.mean(1, keepdim=True) / 255 - 0.2) / 0.5)


def test_features_are_input_of_output_layer():
    backbone = build_lenet()
    features, logits = backbone(IMAGES)
    torch.testing.assert_close(backbone.network[-1](features), logits)


@pytest.mark.parametrize(("pooling", "feature_count"), [("mean", 22), ("max", 22), ("grid", 22 * 16)])
def test_return_layers_are_pooled_and_concatenated(pooling, feature_count):
    features, logits = build_lenet(return_layers=("0", "2"), pooling=pooling)(IMAGES)
    assert features.shape == (2, feature_count)
    assert logits is None


def test_layers_after_last_return_layer_do_not_run():
    backbone = build_lenet(return_layers=("0",), pooling="none")
    backbone.network[1].register_forward_pre_hook(lambda *_: pytest.fail("the pooling layer ran"))
    assert backbone.extract_features(IMAGES)[0].shape == (2, 6, 28, 28)


def test_failing_user_module_reports_input_shape():
    backbone = BackboneWrapper(nn.Linear(5, 2), BackboneConfig("user_module", 2, 8))
    with pytest.raises(InvalidParameterError, match=r"\(1, 3, 8, 8\)"):
        backbone.trace_calls()
