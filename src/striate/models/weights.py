"""Networks with their initial weights: downloaded, from a directory, from a saved model, or random."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import safetensors
import torch
from torch import Tensor, nn

from striate.artifacts.artifact import Artifact
from striate.artifacts.manifest import BackboneConfig
from striate.artifacts.weights import from_stored_keys, get_backbone_prefix, select_prefix, to_stored_keys
from striate.errors import ExportError, InvalidParameterError, ModelFormatError, format_parameter
from striate.models.backbone import BackboneWrapper
from striate.models.builder import build_from_config, create_timm_network, make_unknown_name_error
from striate.models.catalog import IMAGENET_CLASS_COUNT, TORCHVISION_PREFIX, find_catalog_entry
from striate.models.download import fetch_timm_weights, fetch_torchvision_weights
from striate.models.optimization import round_weights_to_int8
from striate.models.weights_source import TimmCheckpoint, WeightsSource
from striate.transforms.preprocessing import Preprocessing

# Protocol Buffers cannot serialize 2 GiB. The margin is for the graph's nodes and a task's head.
MAX_ONNX_WEIGHT_BYTES = 2**31 - 2**25
# Fields of timm's `pretrained_cfg` that could make it load something other than the checkpoint's file.
WEIGHTS_LOCATION_FIELDS = ("url", "state_dict", "hf_hub_id", "hf_hub_filename", "source")


@dataclass(frozen=True)
class InitializedBackbone:
    """A network with its initial weights.

    Attributes:
        config: Rebuilds the network. It has no `return_layers`.
        license: The license of the weights, or None if they are random or the user's.
        published_preprocessing: How the authors of pretrained weights prepare an image.
    """

    network: nn.Module
    config: BackboneConfig
    license: str | None = None
    published_preprocessing: Preprocessing | None = None


def initialize_backbone(
    source: WeightsSource, output_count: int | None, input_size: int, input_channels: int = 3
) -> InitializedBackbone:
    """Build the network of `source` and load its weights. Call it inside `seed_torch` to seed the random ones.

    Args:
        source: From `resolve_weights`. A user's module is copied, and keeps its output layer.
        output_count: Width of the output layer, which is random unless the source's has this width. None keeps the
            source's own.
        input_size: Side of the square input, in pixels.
        input_channels: For random weights only. Loaded weights determine their own.

    Raises:
        InvalidParameterError: If the name is unknown, or the network cannot take `input_size`.
        NetworkAccessError: If a download fails.
        ModelFormatError: If the weights file is damaged.
    """
    if source.module is not None:
        config = BackboneConfig(source.name, output_count or 0, input_size, _infer_input_channels(source.module))
        return InitializedBackbone(copy.deepcopy(source.module), config)
    if not source.is_pretrained:
        config = BackboneConfig(
            source.name,
            output_count or IMAGENET_CLASS_COUNT,
            input_size,
            source.model_args.get("in_chans") or input_channels,
            model_args=source.model_args,
        )
        return InitializedBackbone(build_from_config(config), config)
    if source.artifact is not None:
        return _initialize_from_artifact(source.artifact, source.backbone_index, output_count, input_size)
    if source.name.startswith(TORCHVISION_PREFIX):
        return _initialize_from_torchvision(source.name, output_count, input_size)
    return _initialize_from_timm(source, output_count, input_size)


def load_saved_backbone(artifact: Artifact, backbone_index: int = 0) -> BackboneWrapper:
    """Rebuild one backbone of a saved model, in evaluation mode, with the weights that the model's graph has."""
    config = artifact.manifest.backbones[backbone_index]
    network = build_from_config(config)
    load_stored_weights(network, artifact.read_weights(), get_backbone_prefix(backbone_index))
    backbone = BackboneWrapper(network, config).eval()
    # Only frozen backbones are quantized.
    if artifact.manifest.precision == "int8" and config.return_layers:
        round_weights_to_int8(backbone)
    return backbone


def get_stored_weights(module: nn.Module, prefix: str = "") -> dict[str, np.ndarray]:
    """Return the state dict of `module`, on any device, as contiguous arrays under `prefix` and their stored keys."""
    state_dict = to_stored_keys(module, module.state_dict())
    return {prefix + key: tensor.contiguous().numpy(force=True) for key, tensor in state_dict.items()}


def load_stored_weights(module: nn.Module, weights: Mapping[str, np.ndarray], prefix: str = "") -> None:
    """Load into `module`, strictly, the weights whose stored key starts with `prefix`.

    Raises:
        ModelFormatError: If a key is missing or unexpected, or a shape differs.
    """
    try:
        module.load_state_dict(_to_state_dict(module, weights, prefix))
    except RuntimeError as error:
        raise ModelFormatError(f"The saved weights do not match the network: {error}") from error


def validate_onnx_size(network: nn.Module, ensemble_size: int = 1) -> None:
    """Refuse, before training, a network whose weights cannot be saved in one ONNX file.

    Args:
        network: May be on the meta device. Its weights are counted as float32.
        ensemble_size: How many copies of it the graph will hold.

    Raises:
        ExportError: If the weights pass ONNX's 2 GB limit.
    """
    value_count = sum(tensor.numel() for tensor in (*network.parameters(), *network.buffers()))
    network_bytes = value_count * torch.float32.itemsize
    if network_bytes * ensemble_size <= MAX_ONNX_WEIGHT_BYTES:
        return
    max_ensemble_size = MAX_ONNX_WEIGHT_BYTES // network_bytes
    advice = f"Choose a smaller {format_parameter('net')}"
    if max_ensemble_size:
        advice += f", or set {format_parameter('ensemble')} to at most {max_ensemble_size}"
    raise ExportError(
        f"The model would have {network_bytes * ensemble_size / 2**30:.2f} GB of weights, and an ONNX file holds less "
        f"than 2 GB. {advice}."
    )


def _infer_input_channels(module: nn.Module) -> int:
    first_convolution = next((layer for layer in module.modules() if isinstance(layer, nn.Conv2d)), None)
    return 1 if first_convolution is not None and first_convolution.in_channels == 1 else 3


def _to_state_dict(module: nn.Module, weights: Mapping[str, np.ndarray], prefix: str) -> dict[str, Tensor]:
    arrays = from_stored_keys(module, select_prefix(weights, prefix))
    return {key: torch.from_numpy(np.require(array, requirements="W")) for key, array in arrays.items()}


def _load_matching_shapes(network: nn.Module, state_dict: Mapping[str, Tensor]) -> None:
    """Load every weight except those of an output layer for another number of classes."""
    network.load_state_dict(
        {
            key: state_dict[key] if state_dict[key].shape == initial_value.shape else initial_value
            for key, initial_value in network.state_dict().items()
        }
    )


def _initialize_from_artifact(
    artifact: Artifact, backbone_index: int, output_count: int | None, input_size: int
) -> InitializedBackbone:
    config = artifact.manifest.backbones[backbone_index]
    if not config.return_layers and input_size != config.input_size:
        raise InvalidParameterError(
            f"{artifact.path} was trained at {config.input_size} px, not {input_size}. "
            f"Leave out {format_parameter('size')} to continue from it."
        )
    config = replace(
        config,
        output_count=output_count or config.output_count,
        input_size=input_size,
        return_layers=(),
        pooling="mean",
    )
    network = build_from_config(config)
    state_dict = _to_state_dict(network, artifact.read_weights(), get_backbone_prefix(backbone_index))
    _load_matching_shapes(network, state_dict)
    return InitializedBackbone(network, config, artifact.manifest.weights_license)


def _initialize_from_torchvision(name: str, output_count: int | None, input_size: int) -> InitializedBackbone:
    from torchvision.models import get_model_weights

    if find_catalog_entry(name) is None:
        raise make_unknown_name_error(name)
    architecture = name.removeprefix(TORCHVISION_PREFIX)
    weights = get_model_weights(architecture)["DEFAULT"]
    state_dict = fetch_torchvision_weights(name, weights.url)
    config = BackboneConfig(name, output_count or IMAGENET_CLASS_COUNT, input_size)
    if architecture == "googlenet":
        config = replace(config, mean=(0.5, 0.5, 0.5), std=(0.5, 0.5, 0.5))  # equivalent to its transform_input option
    network = build_from_config(config)
    _load_matching_shapes(network, state_dict)
    transform = weights.transforms()
    crop_size = transform.crop_size[0]
    preprocessing = Preprocessing(
        crop_size, "crop", crop_size / transform.resize_size[0], transform.interpolation.value
    )
    return InitializedBackbone(network, config, "see torchvision's notes on pretrained weights", preprocessing)


def _initialize_from_timm(source: WeightsSource, output_count: int | None, input_size: int) -> InitializedBackbone:
    checkpoint = source.checkpoint
    revision = None
    if checkpoint is None:
        hub_file = fetch_timm_weights(source.name)
        checkpoint = TimmCheckpoint(hub_file.path)
        revision = hub_file.revision
    overlay = {key: value for key, value in checkpoint.pretrained_config.items() if key not in WEIGHTS_LOCATION_FIELDS}
    overlay["file"] = str(checkpoint.path)
    try:
        network = create_timm_network(
            source.name, source.model_args, pretrained=True, pretrained_cfg_overlay=overlay, num_classes=output_count
        )
    except safetensors.SafetensorError as error:
        raise ModelFormatError(f"{checkpoint.path.resolve()} is damaged. Delete it and download it again.") from error
    published = network.pretrained_cfg
    config = BackboneConfig(
        _get_unambiguous_timm_name(source.name),
        network.num_classes,
        input_size,
        source.model_args.get("in_chans") or 3,
        mean=tuple(published["mean"]),
        std=tuple(published["std"]),
        model_args=source.model_args,
        revision=revision,
    )
    preprocessing = Preprocessing(
        published["input_size"][1],
        "squash" if published.get("crop_mode") == "squash" else "crop",
        published["crop_pct"],
        published["interpolation"],
    )
    return InitializedBackbone(network, config, published.get("license") or "not stated", preprocessing)


def _get_unambiguous_timm_name(name: str) -> str:
    """Add timm's default tag to a name that the catalog maps to another architecture, such as `efficientnet_b1`."""
    import timm

    entry = find_catalog_entry(name)
    if entry is None or name in (entry.reference, entry.reference.partition(".")[0]):
        return name
    pretrained_config = timm.models.get_pretrained_cfg(name)
    return f"{name}.{pretrained_config.tag}" if pretrained_config and pretrained_config.tag else name
