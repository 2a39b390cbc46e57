import numpy as np
import torch

from striate.inference.runtime import Runtime
from striate.models.device import Device
from striate.tasks.dense.targets import ViewTarget
from striate.tasks.segmentation import SegmentationTask
from striate.tasks.segmentation.model import SegmentationHead
from tests.support.scenes import make_scene


def test_stored_weights_reproduce_the_graph(format2_directory):
    runtime = Runtime.open(format2_directory / "models" / "segment")
    pixels = np.asarray(make_scene(6, (160, 64))[0])[None]
    with torch.no_grad():
        logits = SegmentationTask().load_torch_module(runtime.artifact, None)(
            torch.tensor(pixels).permute(0, 3, 1, 2) / 255
        )
    np.testing.assert_allclose(logits, runtime.backend(pixels)["logits"], atol=1e-3)


def test_fully_ignored_batch_has_zero_loss_and_finite_gradients():
    head = SegmentationHead({4: 8, 8: 8}, [0.5, 0.5])
    targets = [ViewTarget(class_map=np.full((16, 16), 255, np.uint8))] * 2
    feature_maps = [torch.randn(2, 8, side, side) for side in (8, 4)]
    loss = head.compute_loss(feature_maps, head.collate_targets(targets, (32, 32), Device(torch.device("cpu"))))
    loss.backward()
    assert loss == 0
    assert all(parameter.grad.isfinite().all() for parameter in head.parameters())
