from pathlib import Path

import pytest
import torch
from torch import nn

from striate.errors import ModelFormatError
from striate.training.checkpoint import TrainerState, clone_weights, load_checkpoint, save_checkpoint
from striate.training.optim import create_optimizer
from tests.support.training import CPU, make_config

CHECKPOINT_PATH = Path("stage.safetensors")


def create_network_and_optimizer(channel_count=4):
    network = CPU.move_module(nn.Conv2d(3, channel_count, 3))
    return network, create_optimizer(network, make_config())


@pytest.fixture
def saved_moments():
    network, optimizer = create_network_and_optimizer()
    network(torch.arange(75.0).view(1, 3, 5, 5)).sum().backward()
    optimizer.step()
    save_checkpoint(CHECKPOINT_PATH, TrainerState(step=1), network, optimizer, clone_weights(network))
    return optimizer.state[network.weight]["exp_avg"]


def test_missing_checkpoint_loads_as_none():
    assert load_checkpoint(CHECKPOINT_PATH, *create_network_and_optimizer()) is None


def test_optimizer_state_is_restored_in_channels_last_format(saved_moments):
    network, optimizer = create_network_and_optimizer()
    load_checkpoint(CHECKPOINT_PATH, network, optimizer)
    torch.testing.assert_close(optimizer.state[network.weight]["exp_avg"], saved_moments, check_stride=True)


def test_truncated_checkpoint_raises(saved_moments):
    CHECKPOINT_PATH.write_bytes(CHECKPOINT_PATH.read_bytes()[:-10])
    with pytest.raises(ModelFormatError, match=r"damaged.*overwrite=True"):
        load_checkpoint(CHECKPOINT_PATH, *create_network_and_optimizer())


def test_checkpoint_of_another_network_raises(saved_moments):
    with pytest.raises(ModelFormatError, match="does not match"):
        load_checkpoint(CHECKPOINT_PATH, *create_network_and_optimizer(channel_count=5))
