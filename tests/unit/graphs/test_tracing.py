import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch import nn

from striate.errors import ExportError
from striate.graphs.tracing import check_exportable, trace_image_module, trace_module
from striate.inference.backend import OnnxBackend
from tests.support.graphs import make_pixels

PIXELS = make_pixels(3, 16)


class ImageModule(nn.Module):
    """A convolution, followed by `transform` on its feature maps."""

    def __init__(self, transform=lambda maps: maps.mean((2, 3))):
        super().__init__()
        self.layers = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.Dropout())
        self.transform = transform

    def forward(self, pixels):
        return self.transform(self.layers(pixels.permute(0, 3, 1, 2).float() / 255))


class BranchingModule(nn.Module):
    def forward(self, pixels):
        colors = pixels.float().mean((1, 2))
        return colors if colors.sum() > 0 else -colors


def branch_after_assignment(maps):
    copy = torch.zeros_like(maps)
    copy[:] = maps
    return maps if copy.max() < 1e9 else -maps


def test_graph_matches_module_at_another_batch_size():
    module = ImageModule().eval()
    pixels = make_pixels(5, 16, seed=1)
    scores = OnnxBackend(trace_image_module(module, PIXELS, ["scores"])).run(pixels=pixels)["scores"]
    np.testing.assert_allclose(scores, module(torch.tensor(pixels)).detach(), atol=1e-5)


def test_branch_taken_differently_fails_verification():
    with pytest.raises(ExportError, match=r"output 'scores' differs by up to \d+"):
        trace_image_module(BranchingModule(), PIXELS, ["scores"])


@pytest.mark.parametrize("image_count", [1, 3])
def test_batch_size_recorded_as_constant_fails_verification(image_count):
    module = ImageModule(lambda maps: maps.reshape(len(maps), -1))
    with pytest.raises(ExportError):
        trace_image_module(module, PIXELS[:image_count], ["scores"])


def test_spatial_size_recorded_as_constant_fails_only_with_dynamic_size():
    module = ImageModule(lambda maps: maps.sum((2, 3)) / int(maps.shape[2]))
    trace_image_module(module, PIXELS, ["scores"])
    with pytest.raises(ExportError, match="'scores' differs"):
        trace_image_module(module, PIXELS, ["scores"], dynamic_size=True)


def test_graph_is_compared_with_reference_module():
    with pytest.raises(ExportError, match="'scores' differs"):
        trace_image_module(ImageModule(), PIXELS, ["scores"], reference_module=ImageModule())


@pytest.mark.parametrize("verification_inputs", [[], [{"x": np.zeros(2, np.float32)}]])
def test_verification_inputs_must_differ_from_example(verification_inputs):
    with pytest.raises(ValueError, match="verification_inputs"):
        trace_module(nn.ReLU(), {"x": torch.zeros(2)}, ["y"], {}, verification_inputs)


def test_custom_comparison_is_applied():
    with pytest.raises(ExportError, match="'y' has a relative error of 1"):
        trace_module(nn.ReLU(), {"x": torch.zeros(2)}, ["y"], {}, [{"x": torch.ones(2)}], compare=lambda *_: {"y": 1})


@pytest.mark.parametrize(
    "transform",
    [
        lambda maps: maps if maps.max() < 1e9 else -maps,
        lambda maps: maps * min(1, 1e9 + maps.max().item()),
        lambda maps: maps + 0 * int(maps.sum()),
        lambda maps: torch.from_numpy(maps.detach().numpy()),
        branch_after_assignment,
    ],
)
def test_check_exportable_rejects_value_conversion(transform):
    with pytest.raises(ExportError, match=r"data-dependent control flow: line \d+ of test_tracing\.py"):
        check_exportable(ImageModule(transform), 16, ["scores"])


@pytest.mark.parametrize(
    "transform",
    [
        lambda maps: maps if maps.shape[2] == 14 else -maps,
        lambda maps: maps * torch.tensor(2.0).type_as(maps).item(),
        lambda maps: torch.where(maps > 0, maps, -maps),
    ],
)
def test_check_exportable_accepts_shape_conditions_and_constants(transform):
    check_exportable(ImageModule(transform), 16, ["scores"])


def test_operator_missing_from_onnx_is_named_without_printing(capfd):
    with pytest.raises(ExportError, match="aten::fft_fft2"):
        check_exportable(ImageModule(lambda maps: torch.fft.fft2(maps).abs()), 16, ["scores"])
    assert capfd.readouterr() == ("", "")


def test_operator_missing_from_onnx_runtime_is_named():
    module = ImageModule(lambda maps: nn.functional.conv2d(maps.double(), torch.ones(1, 4, 1, 1).double()))
    with pytest.raises(ExportError, match=r"ONNX Runtime cannot run.*Conv"):
        check_exportable(module, 16, ["scores"])


def test_oversized_network_is_rejected():
    with pytest.raises(ExportError, match="GB of weights"):
        check_exportable(nn.Linear(2**15, 2**15, device="meta"), 16, ["scores"])


@pytest.mark.parametrize("output_size", [6, (3, 5), (None, 4), 20])
def test_adaptive_pooling_to_a_grid_is_exportable(output_size):
    check_exportable(ImageModule(nn.AdaptiveAvgPool2d(output_size)), 16, ["scores"])


def test_module_with_non_leaf_attribute_is_exportable():
    module = ImageModule()
    with pytest.warns(FutureWarning):
        nn.utils.weight_norm(module.layers[0])
    check_exportable(module, 16, ["scores"])


def test_tracing_does_not_modify_module():
    module = ImageModule().to(memory_format=torch.channels_last)
    module.layers[1].eval()
    trace_image_module(module, PIXELS, ["scores"])
    assert [layer.training for layer in module.layers] == [True, False, True]
    assert module.layers[0].weight.is_contiguous(memory_format=torch.channels_last)
    assert not module._forward_pre_hooks


def test_tracing_leaves_global_state_and_streams_alone(capfd):
    module = ImageModule(lambda maps: maps + 0 * torch.rand(1))
    random_state = torch.get_rng_state()
    filters = list(warnings.filters)
    trace_image_module(module, PIXELS, ["scores"])
    assert torch.equal(torch.get_rng_state(), random_state)
    assert warnings.filters == filters
    assert capfd.readouterr() == ("", "")


def test_graph_contains_no_local_path():
    assert __file__.encode() not in trace_image_module(ImageModule(), PIXELS, ["scores"])


def test_concurrent_traces_give_equal_graphs():
    module = ImageModule()
    with ThreadPoolExecutor(4) as executor:
        graphs = set(executor.map(lambda _: trace_image_module(module, PIXELS, ["scores"]), range(8)))
    assert len(graphs) == 1
