import pytest

import striate
from striate.models.weights_source import resolve_weights
from striate.tasks.classification.options import select_input_size, validate_options
from striate.training.config import TrainConfig


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"unfreeze": "none", "epochs": 3}, "epochs has no effect"),
        ({"unfreeze": 0, "augment": "hflip"}, "augment has no effect"),
        ({"unfreeze": "none", "net": "lenet5"}, "requires pretrained weights"),
        ({"unfreeze": 1, "net": "lenet5"}, "requires pretrained weights"),
        ({"detector": "runs/detector"}, "does not apply"),
        ({"time": "soon"}, "90s"),
        ({"augment": "wobble"}, "hflip"),
        ({"net": "resnet19"}, "striate nets"),
        ({"recall": "red=0.9"}, "two classes"),
        ({"task": "dance"}, "dance"),
        ({"device": "tpu"}, "cuda"),
        ({"net": "alexnet_2012", "size": 20}, "size=227"),
    ],
)
def test_invalid_option_is_refused_with_its_cause(color_dataset, options, message):
    with pytest.raises(striate.InvalidParameterError, match=message):
        striate.train(color_dataset, **options)


@pytest.mark.parametrize("augment", ["auto", "none"])
def test_frozen_backbone_accepts_augment_without_augmentations(augment):
    validate_options(TrainConfig(unfreeze="none", augment=augment))


@pytest.mark.parametrize(
    ("net", "image_side", "expected_size"),
    [
        (None, 500, 64),
        (None, 4, 8),
        ("convnext_tiny", 500, 192),
        ("convnext_tiny", 28, 96),
        ("lenet5", 32, 32),
        ("stn+lenet5", 500, 28),
        ("conv8,gap", 40, 40),
        ("alexnet_2012", 500, 227),
    ],
)
def test_default_input_size(net, image_side, expected_size):
    assert select_input_size(net and resolve_weights(net), image_side) == expected_size
