import numpy as np
import pytest
import torch

from striate.inference.runtime import Runtime
from striate.models.device import Device
from striate.tasks.dense.targets import ViewTarget
from striate.tasks.detection import DetectionTask
from striate.tasks.detection.model.assignment import assign_cells
from striate.tasks.detection.model.dense_detector import DenseDetector
from striate.tasks.detection.model.mask_branch import MaskBranch
from tests.support.scenes import make_scene

MODEL_NAMES = ["detect-dense", "detect-rcnn", "detect-fast-rcnn", "detect-faster-rcnn", "instances"]


@pytest.mark.parametrize("model_name", MODEL_NAMES)
def test_stored_weights_reproduce_the_graph(format2_directory, model_name):
    runtime = Runtime.open(format2_directory / "models" / model_name)
    image, objects = make_scene(79, (160, 128))
    pixels = np.asarray(image)[None]
    other_inputs = {}
    if "proposals" in runtime.manifest.postprocessing:
        other_inputs["proposals"] = np.array([box for _, box in objects], np.float32)

    expected = runtime.backend(pixels, **other_inputs)
    actual = DetectionTask().create_torch_backend(runtime.artifact, "cpu")(pixels, **other_inputs)

    assert len(expected["scores"]) >= 2
    assert list(actual) == list(expected)
    np.testing.assert_allclose(actual["scores"][:3], expected["scores"][:3], atol=1e-4)
    assert actual["labels"][:3].tolist() == expected["labels"][:3].tolist()
    # Proposals that RoI pooling rounds to the same cells have equal scores, and NMS may keep either.
    is_same_box = np.abs(actual["boxes"][:3] - expected["boxes"][:3]).max(axis=1) < 0.01
    assert is_same_box.sum() >= (2 if model_name == "detect-faster-rcnn" else 3)
    if "masks" in expected:
        np.testing.assert_allclose(actual["masks"][:3], expected["masks"][:3], atol=0.01)


def test_torch_module_takes_unit_floats(format2_directory):
    runtime = Runtime.open(format2_directory / "models" / "detect-dense")
    pixels = np.asarray(make_scene(79)[0])[None]
    with torch.no_grad():
        boxes, _, _ = DetectionTask().load_torch_module(runtime.artifact, None)(
            torch.tensor(pixels).permute(0, 3, 1, 2) / 255
        )
    np.testing.assert_allclose(boxes[:3], runtime.backend(pixels)["boxes"][:3], atol=0.01)


def test_loading_leaves_the_global_generator_unchanged(format2_directory):
    state = torch.get_rng_state()
    DetectionTask().load_network(Runtime.open(format2_directory / "models" / "instances").artifact)
    assert torch.equal(torch.get_rng_state(), state)


def test_object_smaller_than_a_cell_gets_its_nearest_cell():
    target = ViewTarget(boxes=np.array([[18, 10, 20, 12]], np.float32), class_indices=np.array([0]))
    assert np.flatnonzero(assign_cells(target, (32, 32), stride=8).target_indices == 0).tolist() == [1 * 4 + 2]


def test_batch_without_objects_has_finite_gradients():
    head = DenseDetector({8: 4, 16: 4}, class_count=2, stride=8, typical_box_size=16, has_masks=True)
    targets = head.collate_targets([ViewTarget()] * 2, (32, 32), Device(torch.device("cpu")))
    head.compute_loss([torch.randn(2, 4, side, side) for side in (4, 2)], targets).backward()
    assert all(parameter.grad.isfinite().all() for parameter in head.parameters())


def test_mask_refines_its_box_and_an_uncertain_mask_ranks_lower(monkeypatch):
    x0, y0, x1, y1 = expected_box = np.array([40, 30, 90, 110])

    def compute_planted_logits(level, image_indices, regions):
        steps = (torch.arange(32) + 0.5) / 32
        x = regions[:, 0, None] + steps * (regions[:, 2, None] - regions[:, 0, None])
        y = regions[:, 1, None] + steps * (regions[:, 3, None] - regions[:, 1, None])
        is_inside = ((y > y0) & (y < y1))[:, :, None] & ((x > x0) & (x < x1))[:, None]
        return (2.0 * is_inside - 1) * torch.tensor([0.5, 20, 20])[:, None, None]

    branch = MaskBranch(4, 8).eval()
    monkeypatch.setattr(branch, "compute_logits", compute_planted_logits)
    inexact_boxes = torch.tensor([[44.0, 20, 100, 104]] * 2)

    boxes, scores, class_indices, masks = branch(
        torch.zeros(1, 4, 16, 16), inexact_boxes, torch.tensor([0.9, 0.8]), torch.arange(2)
    )

    assert class_indices.tolist() == [1, 0]
    assert scores[0] > 0.75
    assert scores[1] < 0.4
    assert np.abs(boxes[0].numpy() - expected_box).max() < 4
    mask_area = (masks[0] > 0.5).float().mean() * (boxes[0, 2:] - boxes[0, :2]).prod()
    assert mask_area == pytest.approx(50 * 80, rel=0.06)
