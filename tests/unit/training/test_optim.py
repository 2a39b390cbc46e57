import pytest
from torch import nn

from striate.training.optim import compute_lr_factor, create_optimizer, set_learning_rate
from tests.support.training import make_config


@pytest.mark.parametrize(("progress", "expected_factor"), [(0, 0.05), (0.08, 1), (0.54, 0.5), (1, 0), (1.2, 0)])
def test_learning_rate_warms_up_and_decays(progress, expected_factor):
    assert compute_lr_factor(progress) == pytest.approx(expected_factor)


@pytest.mark.parametrize("optimizer_name", ["adamw", "sgd"])
def test_parameter_groups(optimizer_name):
    network = nn.Sequential(*(nn.Linear(2, 2) for _ in range(4)))
    network[0].requires_grad_(False)
    config = make_config(optimizer=optimizer_name, learning_rate=1, head_lr_factor=5, pretrained_module=network[1])
    optimizer = create_optimizer(network, config)
    set_learning_rate(optimizer, 0.08)
    names = {parameter: name for name, parameter in network.named_parameters()}
    settings = {
        names[parameter]: (group["lr"], group["weight_decay"])
        for group in optimizer.param_groups
        for parameter in group["params"]
    }
    assert settings == {
        "1.weight": (0.1, 0.05),
        "1.bias": (0.1, 0),
        "2.weight": (1, 0.05),
        "2.bias": (1, 0),
        "3.weight": (5, 0.05),
        "3.bias": (5, 0),
    }
