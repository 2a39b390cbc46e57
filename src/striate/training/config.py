"""The options of `train`, validated before any image is read."""

import math
import numbers
from collections.abc import Collection
from dataclasses import dataclass, fields, replace
from typing import Any

from striate.environment import validate_device_name
from striate.errors import InvalidParameterError, format_argument, format_parameter
from striate.serialization import JsonObject, to_json
from striate.training.time_budget import parse_duration
from striate.transforms.augmentation_names import parse_augmentations
from striate.transforms.preprocessing import MAX_INPUT_SIZE

# More stages than any network has, so that "the last N stages" includes all of them.
ALL_STAGES = 99
OPTIONS_OF_EVERY_TASK = frozenset({"device", "seed", "time"})
INTEGER_RANGES = {
    "size": (4, MAX_INPUT_SIZE),
    "epochs": (1, 10**6),
    "ensemble": (1, 32),
    "batch": (2, 10**5),
    "seed": (0, 2**32),
}
CHOICES = {"optimizer": ("adamw", "sgd"), "loss": ("cross-entropy", "mse")}


@dataclass(frozen=True, kw_only=True)
class TrainConfig:
    """The user's training options. None means that Striate chooses.

    The field names are the public keywords of `striate.train`, which documents them. They are also the keys of
    `training.options` in the manifest. `net` is a name, a path or a torch module, and `detector` a name or a path.
    """

    net: Any = None
    size: int | None = None
    time: str | float | None = None
    epochs: int | None = None
    unfreeze: str | int = "auto"
    scratch: bool = False
    augment: str | list[str] | None = None
    ensemble: int = 1
    device: str = "auto"
    seed: int = 0
    lr: float | None = None
    batch: int | None = None
    optimizer: str | None = None
    loss: str | None = None
    recall: str | None = None
    ignore: Any = None
    detector: str | None = None

    def __post_init__(self) -> None:
        for name, (minimum, maximum) in INTEGER_RANGES.items():
            value = getattr(self, name)
            if value is None:
                continue
            if not (isinstance(value, numbers.Integral) and minimum <= int(value) <= maximum):
                raise _make_value_error(name, f"an integer in [{minimum}, {maximum:,}]", value)
            # NumPy's integers are accepted, but neither torch's seeding nor JSON takes them.
            object.__setattr__(self, name, int(value))
        for name, choices in CHOICES.items():
            if getattr(self, name) not in (None, *choices):
                raise _make_value_error(name, " or ".join(choices), getattr(self, name))
        if self.lr is not None:
            if not (isinstance(self.lr, numbers.Real) and 0 < float(self.lr) < math.inf):
                raise _make_value_error("lr", "a positive number", self.lr)
            object.__setattr__(self, "lr", float(self.lr))
        if str(self.unfreeze) not in ("auto", "none", "all") and not str(self.unfreeze).isdecimal():
            raise _make_value_error("unfreeze", "auto, none, all or a number of stages", self.unfreeze)
        validate_device_name(self.device)
        parse_augmentations(self.augment)
        if self.time is not None:
            parse_duration(self.time)

    @property
    def time_limit_seconds(self) -> float:
        """The time budget, or infinity."""
        return math.inf if self.time is None else parse_duration(self.time)

    @property
    def augmentations(self) -> tuple[str, ...] | None:
        """The requested augmentations, or None to let the task choose."""
        return parse_augmentations(self.augment)

    @property
    def unfrozen_stage_count(self) -> int | None:
        """How many of the backbone's last stages to train: 0, a count, `ALL_STAGES`, or None to let the task choose."""
        text = str(self.unfreeze)
        return int(text) if text.isdecimal() else {"auto": None, "none": 0, "all": ALL_STAGES}[text]

    def get_explicit_options(self) -> dict[str, Any]:
        """Return the options that differ from their defaults, by keyword."""
        values = {field.name: (getattr(self, field.name), field.default) for field in fields(self)}
        return {
            name: value
            for name, (value, default) in values.items()
            if value is not None and (default is None or value != default)
        }

    def require_supported(self, supported_names: Collection[str], subject: str) -> None:
        """Raise `InvalidParameterError` for an explicit option that `subject`, such as "a GAN", would ignore."""
        unsupported_names = self.get_explicit_options().keys() - OPTIONS_OF_EVERY_TASK - set(supported_names)
        if unsupported_names:
            raise InvalidParameterError(
                f"{format_parameter(min(unsupported_names))} does not apply to {subject}. Leave it out."
            )

    def to_json(self) -> JsonObject:
        """Return the explicit options as JSON values. A torch module, which cannot be stored, becomes null."""
        options = self.get_explicit_options()
        if "net" in options and not isinstance(self.net, str):
            options["net"] = None
        return to_json(options)

    def merge_interrupted(self, interrupted_options: JsonObject, restart_advice: str) -> TrainConfig:
        """Return the options for resuming: those left out are the interrupted run's, and the others must equal its.

        Args:
            interrupted_options: `to_json()` of the interrupted run.
            restart_advice: A sentence that says how to start again, for error messages.
        """
        options = self.to_json()
        for name, value in options.items():
            # A run may continue on another device.
            if name == "device" or (name in interrupted_options and str(interrupted_options[name]) == str(value)):
                continue
            previous = f"the default {format_parameter(name)}"
            if name in interrupted_options:
                previous = format_argument(name, interrupted_options[name])
            raise InvalidParameterError(
                f"The interrupted run had {previous}, not {format_argument(name, value)}. "
                f"Resume it with the same options. {restart_advice}"
            )
        if "net" in interrupted_options and interrupted_options["net"] is None and "net" not in options:
            raise InvalidParameterError("The interrupted run trained your own module. Pass it again as net=.")
        return replace(self, **{name: value for name, value in interrupted_options.items() if name not in options})


def _make_value_error(name: str, constraint: str, value: object) -> InvalidParameterError:
    return InvalidParameterError(f"{format_parameter(name)} must be {constraint}, got {value!r}.")
