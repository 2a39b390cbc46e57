"""The configuration that all dense models share."""

from dataclasses import dataclass

from striate.serialization import json_field

# Class maps are trained and predicted at every second pixel of the input.
CLASS_MAP_STRIDE = 2


@dataclass(frozen=True)
class DenseModelConfig:
    """What rebuilds a head.

    Attributes:
        channels: Pairs of a stride and the backbone's channel count at that stride, from fine to coarse.
        head: The task's own dataclass. Each task's subclass declares its type.
    """

    channels: list[tuple[int, int]] = json_field("channels")
    head: object = json_field("head")

    @property
    def channels_by_stride(self) -> dict[int, int]:
        return dict(self.channels)
