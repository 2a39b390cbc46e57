import numpy as np
import torch

from striate.artifacts.weights import to_stored_keys
from striate.models.fpn import FeaturePyramidNetwork, Standardization


def get_stored_children(module):
    return {key.partition(".")[0] for key in to_stored_keys(module, module.state_dict())}


def test_standardization_gives_zero_mean_and_unit_variance():
    features = np.random.default_rng(0).normal([5, -300], [2, 10], (4, 50, 2)).astype(np.float32)
    layer = Standardization(2)
    layer.fit(features)
    outputs = layer(torch.tensor(features)).numpy()
    np.testing.assert_allclose(outputs.mean((0, 1)), 0, atol=1e-4)
    np.testing.assert_allclose(outputs.std((0, 1)), 1, atol=1e-4)


def test_standardization_clamps_outliers():
    assert Standardization(2)(torch.tensor([100.0, -100.0])).tolist() == [8, -8]


def test_fpn_keeps_resolution_of_each_level():
    fpn = FeaturePyramidNetwork({8: 5, 16: 6})
    outputs = fpn([torch.ones(2, 5, 4, 6), torch.ones(2, 6, 2, 3)])
    assert [output.shape for output in outputs] == [(2, 64, 4, 6), (2, 96, 2, 3)]


def test_stored_keys_are_stable():
    assert get_stored_children(FeaturePyramidNetwork({8: 5, 16: 6})) == {"lateral", "down", "mix"}
    assert get_stored_children(Standardization(2)) == {"centre", "scale"}
