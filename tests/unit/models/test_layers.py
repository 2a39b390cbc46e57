import pytest
import torch
from torch.nn import functional

from striate.models.layers import L2Pool, ResponseNorm, StochasticPool
from striate.models.random_state import seed_torch


@pytest.fixture
def feature_maps():
    return 30 * torch.rand(2, 8, 4, 4, generator=torch.Generator().manual_seed(0))


def test_response_norm_matches_torch(feature_maps):
    expected = functional.local_response_norm(feature_maps, 5, 5e-4, 0.75, 2)
    assert torch.allclose(ResponseNorm()(feature_maps), expected, atol=1e-4)


def test_l2_pool_matches_torch(feature_maps):
    assert torch.allclose(L2Pool()(feature_maps), functional.lp_pool2d(feature_maps, 2, 2))


def test_stochastic_pool_evaluates_to_mean_of_samples(feature_maps):
    pool = StochasticPool()
    with seed_torch(0):
        samples = pool(feature_maps[:1].expand(20_000, -1, -1, -1))
    assert torch.allclose(samples.mean(0), pool.eval()(feature_maps)[0], rtol=0.03)
