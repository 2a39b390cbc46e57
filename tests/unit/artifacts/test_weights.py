from typing import ClassVar

from torch import nn

from striate.artifacts.weights import from_stored_keys, to_stored_keys


class RenamedBlock(nn.Module):
    stored_names: ClassVar[dict[str, str]] = {"box_regression": "reach"}

    def __init__(self):
        super().__init__()
        self.box_regression = nn.Linear(2, 2, bias=False)
        self.classifier = nn.Linear(2, 2, bias=False)


def test_nested_attribute_is_stored_under_its_declared_name():
    module = nn.Sequential(RenamedBlock())
    assert list(to_stored_keys(module, module.state_dict())) == ["0.reach.weight", "0.classifier.weight"]


def test_stored_keys_map_back_and_unknown_ones_remain():
    weights = {"0.reach.weight": 1, "0.extra": 2}
    assert from_stored_keys(nn.Sequential(RenamedBlock()), weights) == {"0.box_regression.weight": 1, "0.extra": 2}
