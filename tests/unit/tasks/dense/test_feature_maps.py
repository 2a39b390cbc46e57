import numpy as np
import pytest
import torch

from striate.data.dataset import AnnotationKind
from striate.models.device import Device
from striate.models.weights_source import resolve_weights
from striate.tasks.dense import feature_maps
from striate.tasks.dense.backbone import FrozenBackbone
from striate.tasks.dense.geometry import InputGeometry
from striate.tasks.dense.model import DenseHead
from striate.tasks.dense.views import AugmentedCropDataset
from striate.transforms.preprocessing import Preprocessing
from tests.support.dense import make_scene_samples

WINDOW_SIZE = (128, 96)


@pytest.mark.parametrize("fits_on_device", [True, False])
def test_batched_torch_cache_matches_the_onnx_cache(tiny_backbone, monkeypatch, fits_on_device):
    if fits_on_device:
        monkeypatch.setattr(
            feature_maps, "try_allocate_on_gpu", lambda shape, dtype, _: torch.empty(shape, dtype=dtype)
        )
    device = Device(torch.device("cpu"))
    backbone = FrozenBackbone.load(resolve_weights(tiny_backbone), device)
    head = DenseHead(backbone.count_channels(min_stride=8))
    geometry = InputGeometry(Preprocessing(110, "area"), WINDOW_SIZE)
    views = AugmentedCropDataset(make_scene_samples(3), ["a"], geometry, AnnotationKind.BOXES)
    onnx_cache = backbone.create_cache(head, views.render_view, WINDOW_SIZE, 3)
    torch_cache = feature_maps.TorchFeatureCache(backbone.features, head, views.render_view, WINDOW_SIZE, 3, device)

    for cache in (onnx_cache, torch_cache):
        list(cache.fill_slots([2, 0, 1], [0, 1, 2]))

    slots = np.array([1, 2])
    for actual, expected in zip(torch_cache.read_maps(slots), onnx_cache.read_maps(slots), strict=True):
        assert expected.abs().max() > 5
        torch.testing.assert_close(actual.int(), expected.int(), atol=1, rtol=0)
