"""The keys of `model.safetensors`, and their mapping to the state dicts of torch modules.

A module whose attribute names differ from the stored ones declares the difference, for its own children, parameters
and buffers:

    class DetectionHead(nn.Module):
        stored_names: ClassVar[dict[str, str]] = {"box_regression": "reach"}

The compatibility tests load every released head strictly, so a rename without such an entry fails them.
"""

from collections.abc import Mapping
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torch import nn

HEAD_PREFIX = "head."
GENERATOR_PREFIX = "generator."


def get_backbone_prefix(backbone_index: int) -> str:
    """Return the prefix of the weights of `manifest.backbones[backbone_index]`."""
    return f"members.{backbone_index}.net."


def add_prefix[Value](weights: Mapping[str, Value], prefix: str) -> dict[str, Value]:
    """Return `weights` with `prefix` before every key."""
    return {prefix + key: value for key, value in weights.items()}


def select_prefix[Value](weights: Mapping[str, Value], prefix: str) -> dict[str, Value]:
    """Return the weights whose key starts with `prefix`, without it."""
    return {key.removeprefix(prefix): value for key, value in weights.items() if key.startswith(prefix)}


def to_stored_keys[Value](module: nn.Module, state_dict: Mapping[str, Value]) -> dict[str, Value]:
    """Rename the entries of `module`'s state dict to their stored keys."""
    return {_get_stored_key(module, key): value for key, value in state_dict.items()}


def from_stored_keys[Value](module: nn.Module, weights: Mapping[str, Value]) -> dict[str, Value]:
    """Rename stored weights to the keys of `module`'s state dict. Unknown keys stay, for a strict load to report."""
    state_dict_keys = {_get_stored_key(module, key): key for key in module.state_dict()}
    return {state_dict_keys.get(stored_key, stored_key): value for stored_key, value in weights.items()}


def _get_stored_key(module: nn.Module, key: str) -> str:
    owner: object = module
    stored_parts = []
    for attribute in key.split("."):
        stored_parts.append(getattr(owner, "stored_names", {}).get(attribute, attribute))
        owner = getattr(owner, attribute, None)
    return ".".join(stored_parts)
