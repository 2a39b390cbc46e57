"""Resolving the `net` argument to an architecture and the source of its initial weights, without importing torch."""

import json
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import xxhash

from striate.artifacts.artifact import MANIFEST_FILE, WEIGHTS_FILE, Artifact
from striate.artifacts.directory import open_model_directory
from striate.artifacts.manifest import BackboneConfig, Pooling
from striate.data.audit.training_fingerprints import TrainingFingerprints
from striate.errors import (
    InvalidParameterError,
    InvalidTypeError,
    ModelFormatError,
    PathNotFoundError,
    format_argument,
    format_parameter,
)
from striate.models.catalog import (
    DEFAULT_BACKBONE,
    DISCRIMINATOR,
    IMAGENET_SIZE,
    USER_MODULE,
    find_catalog_entry,
    is_generated_name,
)
from striate.serialization import JsonObject

if TYPE_CHECKING:
    from torch import nn

TIMM_CONFIG_FILE = "config.json"


@dataclass(frozen=True)
class TimmCheckpoint:
    """The weights file of a timm network, and the fields of timm's `pretrained_cfg` that differ from its registry."""

    path: Path
    pretrained_config: JsonObject = field(default_factory=dict)


@dataclass(frozen=True)
class WeightsSource:
    """An architecture, and where its initial weights come from.

    At most one of `checkpoint`, `artifact` and `module` is set. With none, pretrained weights are downloaded.

    Attributes:
        name: What `build_network` takes, or `USER_MODULE`.
        is_pretrained: False for random weights, and for a user's module.
        native_size: The input size that the network was designed or trained for, in pixels.
        cache_key: Distinguishes sources that share a `name`.
        model_args: Arguments for timm's constructor.
        checkpoint: The contents of a timm weights directory.
        artifact: A saved model.
        backbone_index: Which backbone of `artifact` to use.
        module: A user's own torch module.
    """

    name: str
    is_pretrained: bool
    native_size: int = IMAGENET_SIZE
    cache_key: str = ""
    model_args: JsonObject = field(default_factory=dict)
    checkpoint: TimmCheckpoint | None = None
    artifact: Artifact | None = None
    backbone_index: int = 0
    module: nn.Module | None = None

    @property
    def saved_config(self) -> BackboneConfig | None:
        """The configuration of the backbone in `artifact`."""
        return self.artifact.manifest.backbones[self.backbone_index] if self.artifact else None

    @property
    def fixed_size(self) -> int | None:
        """The input size of a network that Striate trained end to end, which it keeps; otherwise None."""
        if self.artifact is None or self.artifact.manifest.backbones[self.backbone_index].return_layers:
            return None
        return self.artifact.manifest.preprocessing.size

    @property
    def required_pooling(self) -> Pooling | None:
        """`grid` for a GAN's discriminator, whose receptive fields are so small that feature positions matter."""
        return "grid" if self.name == DISCRIMINATOR else None

    def read_training_fingerprints(self) -> TrainingFingerprints | None:
        """Return the images whose labels Striate fitted these weights to. No reported metric may count them."""
        if self.artifact is None:
            return None
        manifest = self.artifact.manifest
        if self.name == DISCRIMINATOR and not manifest.classes and self.fixed_size:
            return None  # an unconditional GAN saw no label, so it has none to leak
        if self.fixed_size or manifest.training.inherited_image_count or manifest.training.is_backbone_tuned:
            return self.artifact.read_fingerprints()
        return None


def resolve_weights(net: str | os.PathLike[str] | nn.Module, scratch: bool = False) -> WeightsSource:
    """Resolve the `net` argument. Nothing is downloaded, and a timm name is not validated yet.

    Args:
        net: A catalog or timm name, a layer spec, a timm weights directory, a saved model's directory, or a module.
        scratch: Take only the architecture, with random weights.

    Raises:
        InvalidTypeError: If `net` has another type.
        PathNotFoundError: If `net` is a path that holds neither a model nor timm weights.
        ModelFormatError: If the directory's files are damaged or incomplete.
        InvalidParameterError: If the saved model was trained from a user's module, whose code is not stored.
    """
    if not isinstance(net, str | os.PathLike):
        if not hasattr(net, "named_modules"):
            raise InvalidTypeError(
                f"{format_parameter('net')} must be a name, a directory or a torch module, got {type(net).__name__}."
            )
        return WeightsSource(USER_MODULE, is_pretrained=False, module=net)
    name = os.fspath(net)
    directory = Path(name).expanduser()
    # Unlike Path.is_file before Python 3.14, this does not raise for a layer spec that is too long for a file name.
    if os.path.isfile(directory / MANIFEST_FILE):  # noqa: PTH113
        return _resolve_saved_model(open_model_directory(directory), scratch)
    if os.path.isfile(directory / TIMM_CONFIG_FILE):  # noqa: PTH113
        return _resolve_timm_directory(directory, scratch)
    if any(separator in name for separator in (":", "/", os.sep)):
        raise PathNotFoundError(
            f"{format_argument('net', name)}: no Striate model or timm weights "
            f"({TIMM_CONFIG_FILE}, {WEIGHTS_FILE}) are there."
        )
    entry = find_catalog_entry(name)
    if entry is not None:
        return WeightsSource(entry.reference or name, entry.is_pretrained and not scratch, entry.size)
    return WeightsSource(name, is_pretrained=not scratch and not is_generated_name(name))


def resolve_pretrained_weights(net: str | os.PathLike[str] | nn.Module | None, task_name: str) -> WeightsSource:
    """Resolve `net`, or the default backbone if it is None, for a task that trains a head on frozen feature maps.

    Raises:
        InvalidParameterError: The network has no pretrained weights.
    """
    source = resolve_weights(DEFAULT_BACKBONE if net is None else net)
    if not source.is_pretrained:
        raise InvalidParameterError(
            f"{format_argument('task', task_name)} requires a pretrained {format_parameter('net')}, "
            f"but {source.name} has no pretrained weights."
        )
    return source


def _resolve_saved_model(artifact: Artifact, scratch: bool) -> WeightsSource:
    configs = artifact.manifest.backbones
    # Prefer a network that was trained end to end to a frozen feature extractor.
    backbone_index = next((index for index, config in enumerate(configs) if not config.return_layers), 0)
    config = configs[backbone_index]
    if config.name == USER_MODULE:
        raise InvalidParameterError(
            f"{artifact.path} was trained from your own module, whose code is not saved. "
            f"Pass that module as {format_parameter('net')}."
        )
    if scratch:
        return WeightsSource(config.name, is_pretrained=False, model_args=config.model_args)
    return WeightsSource(
        config.name,
        is_pretrained=True,
        native_size=IMAGENET_SIZE if config.return_layers else config.input_size,
        cache_key=artifact.manifest.checksums[WEIGHTS_FILE] + json.dumps(config.model_args, sort_keys=True),
        model_args=config.model_args,
        artifact=artifact,
        backbone_index=backbone_index,
    )


def _resolve_timm_directory(directory: Path, scratch: bool) -> WeightsSource:
    try:
        config_content = (directory / TIMM_CONFIG_FILE).read_bytes()
        config = json.loads(config_content)
        name = str(config["architecture"])
        model_args = dict(config.get("model_args") or {})
        pretrained_config = dict(config.get("pretrained_cfg") or {})
        weights_digest = xxhash.xxh3_128_digest((directory / WEIGHTS_FILE).read_bytes())
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise ModelFormatError(
            f"{format_argument('net', directory)} needs timm's {TIMM_CONFIG_FILE} and {WEIGHTS_FILE}: {error}"
        ) from error
    class_count = config.get("num_classes", model_args.get("num_classes"))
    if class_count is not None:
        pretrained_config["num_classes"] = class_count
    if model_args.get("in_chans") not in (None, 1, 3):
        raise ModelFormatError(
            f"in_chans in {directory / TIMM_CONFIG_FILE} must be 1 or 3, got {model_args['in_chans']}."
        )
    return WeightsSource(
        name,
        is_pretrained=not scratch,
        cache_key=xxhash.xxh3_128_hexdigest(weights_digest + config_content),
        model_args=model_args,
        checkpoint=TimmCheckpoint(directory.absolute() / WEIGHTS_FILE, pretrained_config),
    )
