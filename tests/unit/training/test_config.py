import json

import numpy as np
import pytest

from striate.errors import InvalidParameterError, use_flag_syntax
from striate.training.config import ALL_STAGES, TrainConfig


def test_numpy_numbers_are_accepted_and_serializable():
    config = TrainConfig(seed=np.int64(1), epochs=np.uint8(3), lr=np.float32(0.5), time=np.float64(9))
    assert json.loads(json.dumps(config.to_json())) == {"seed": 1, "epochs": 3, "lr": 0.5, "time": 9}


@pytest.mark.parametrize(
    "option",
    [
        {"epochs": 0},
        {"size": 2.5},
        {"lr": float("nan")},
        {"optimizer": "lion"},
        {"unfreeze": "some"},
        {"device": "gpu"},
        {"time": "soon"},
    ],
)
def test_invalid_value_names_the_parameter_and_the_value(option):
    ((name, value),) = option.items()
    with pytest.raises(InvalidParameterError, match=f"^{name} must be .* got {value!r}"):
        TrainConfig(**option)


def test_error_names_a_flag_on_the_command_line():
    with use_flag_syntax(), pytest.raises(InvalidParameterError, match=r"^--epochs must be"):
        TrainConfig(epochs=0)


@pytest.mark.parametrize(("unfreeze", "expected"), [("auto", None), ("none", 0), (0, 0), ("2", 2), ("all", ALL_STAGES)])
def test_unfrozen_stage_count(unfreeze, expected):
    assert TrainConfig(unfreeze=unfreeze).unfrozen_stage_count == expected


def test_unsupported_option_is_refused():
    with pytest.raises(InvalidParameterError, match="ensemble does not apply to a GAN"):
        TrainConfig(ensemble=2, epochs=1, seed=3).require_supported({"epochs"}, "a GAN")


def test_resume_restores_omitted_options():
    config = TrainConfig(device="cpu").merge_interrupted({"epochs": 9, "device": "cuda"}, "")
    assert config == TrainConfig(epochs=9, device="cpu")


def test_resume_refuses_a_changed_option():
    with pytest.raises(InvalidParameterError, match=r"had epochs=9, not epochs=5.* Restart like this\.$"):
        TrainConfig(epochs=5).merge_interrupted({"epochs": 9}, "Restart like this.")
