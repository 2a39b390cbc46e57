import pytest
import torch
from torch import nn

from striate.errors import InvalidParameterError
from striate.explain.activations import compute_activations, select_units


def test_layers_after_requested_layer_do_not_run():
    incompatible_layer = nn.Linear(7, 1)
    network = nn.Sequential(nn.ReLU(), incompatible_layer)
    assert compute_activations(network, network[0], torch.tensor([-1.0, 2])).tolist() == [0, 2]


def test_hook_is_removed():
    network = nn.Sequential(nn.ReLU(), nn.Flatten(0))
    compute_activations(network, network[0], torch.ones(2, 2))
    assert network(torch.ones(2, 2)).shape == (4,)


def test_unused_layer_is_refused():
    with pytest.raises(InvalidParameterError, match="does not call that layer"):
        compute_activations(nn.ReLU(), nn.ReLU(), torch.ones(1))


def test_units_are_ranked_by_peak_above_median():
    activations = torch.tensor([[[9.0, 9, 9], [0, 0, 2], [1, 1, 5]]])
    assert select_units(activations, None, max_count=2) == [2, 1]


@pytest.mark.parametrize("unit", [-1, 3])
def test_out_of_range_unit_is_refused(unit):
    with pytest.raises(InvalidParameterError, match=rf"unit must be in \[0, 2\] for this layer, got {unit}"):
        select_units(torch.zeros(1, 3, 2), unit, max_count=1)
