import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from striate.models.architectures.gan import Generator
from striate.models.builder import build_network
from striate.models.device import Device
from striate.models.fpn import FeaturePyramidNetwork
from striate.models.random_state import seed_torch
from striate.models.weights import initialize_backbone
from striate.models.weights_source import resolve_weights


def build_seeded_weights(seed):
    with seed_torch(seed):
        return torch.nn.utils.parameters_to_vector(build_network("lenet5", 10, 28).parameters())


@pytest.mark.parametrize("seed", [7, np.int64(7)])
def test_seed_torch_seeds_global_generator(seed):
    with seed_torch(seed):
        values = torch.rand(3)
    assert torch.equal(values, torch.rand(3, generator=torch.Generator().manual_seed(7)))


def test_seed_torch_restores_state_after_error():
    state = torch.get_rng_state()
    with pytest.raises(ZeroDivisionError), seed_torch(1):
        torch.rand(3)
        raise ZeroDivisionError
    assert torch.equal(torch.get_rng_state(), state)


def test_nested_seed_does_not_advance_outer_stream():
    with seed_torch(1):
        with seed_torch(2):
            torch.rand(3)
        values = torch.rand(3)
    assert torch.equal(values, torch.rand(3, generator=torch.Generator().manual_seed(1)))


def test_seed_torch_seeds_and_restores_only_its_gpu(monkeypatch):
    generators = (torch.Generator().manual_seed(100), torch.Generator().manual_seed(101))
    monkeypatch.setattr(torch.cuda, "init", lambda: None)
    monkeypatch.setattr(torch.cuda, "default_generators", generators)
    with seed_torch(5, Device(torch.device("cuda:1"))):
        assert [generator.initial_seed() for generator in generators] == [100, 5]
    assert generators[1].initial_seed() == 101


@pytest.mark.parametrize(
    "build",
    [
        lambda weights: build_network("stn+lenet5", 2, 28),
        lambda weights: build_network("test_resnet", 2, 32),
        lambda weights: initialize_backbone(resolve_weights(weights), 2, 32),
        lambda weights: Generator(2, 16, 1),
        lambda weights: FeaturePyramidNetwork({16: 4, 32: 4}),
    ],
    ids=["built-in", "timm", "pretrained", "generator", "fpn"],
)
def test_building_leaves_global_generator_unchanged(build, tiny_backbone):
    state = torch.get_rng_state()
    build(tiny_backbone)
    assert torch.equal(torch.get_rng_state(), state)


def test_consecutive_seeded_networks_differ():
    with seed_torch(0):
        first, second = (build_network("lenet5", 10, 28) for _ in range(2))
    assert not torch.equal(first[-1].weight, second[-1].weight)


def test_building_is_reproducible_while_another_thread_trains():
    expected = build_seeded_weights(3)
    has_started = threading.Event()
    should_stop = threading.Event()

    def run_training_steps():
        while not should_stop.is_set():
            with seed_torch(9):
                torch.nn.functional.dropout(torch.ones(10_000))
            build_network("conv4,gap", 2, 8)
            has_started.set()

    with ThreadPoolExecutor(1) as executor:
        future = executor.submit(run_training_steps)
        try:
            assert has_started.wait(timeout=60)
            results = [build_seeded_weights(3) for _ in range(10)]
        finally:
            should_stop.set()
        future.result()
    assert all(torch.equal(weights, expected) for weights in results)
