"""Building a network with random weights from its name."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from torch import nn

from striate.artifacts.manifest import BackboneConfig
from striate.errors import InvalidParameterError, format_argument
from striate.models.architectures import classic, inception
from striate.models.architectures.cifar_resnet import build_cifar_resnet
from striate.models.architectures.efficientnet import build_scaled_efficientnet
from striate.models.architectures.gan import build_discriminator
from striate.models.architectures.layer_spec import build_from_layer_spec
from striate.models.architectures.spatial_transformer import SpatialTransformer
from striate.models.catalog import (
    DISCRIMINATOR,
    IMAGENET_SIZE,
    SPATIAL_TRANSFORMER_PREFIX,
    TORCHVISION_PREFIX,
    find_catalog_entry,
    is_generated_name,
    is_layer_spec,
    parse_compound_scale,
)
from striate.models.random_state import preserve_random_state

# Each takes the output count, the input size and the input channels.
ARCHITECTURES: dict[str, Callable[[int, int, int], nn.Module]] = {
    "mlp": classic.build_mlp,
    "lenet5": classic.build_lenet5,
    "alexnet_2012": classic.build_alexnet_2012,
    "zfnet": classic.build_zfnet,
    "nin": classic.build_nin,
    "inception_v2": inception.build_inception_v2,
    "inception_resnet_v1": inception.build_inception_resnet_v1,
    DISCRIMINATOR: build_discriminator,
    **{f"resnet{depth}": partial(build_cifar_resnet, depth=depth) for depth in (20, 32, 44, 56, 110, 1202)},
    **{f"plain{depth}": partial(build_cifar_resnet, depth=depth, has_shortcuts=False) for depth in (20, 56)},
}
# Options of `timm.create_model` that do not describe the architecture. `model_args` come from a file, which must not
# be able to load other files or to replace the output layer.
RESERVED_MODEL_ARGS = frozenset(
    "model_name num_classes checkpoint_path cache_dir scriptable exportable no_jit features_only device dtype "
    "model_cls variant model_cfg feature_cfg kwargs_filter pruned".split()
)


@preserve_random_state()
def build_network(
    name: str,
    output_count: int,
    input_size: int,
    input_channels: int = 3,
    model_args: Mapping[str, Any] | None = None,
) -> nn.Module:
    """Build a network with random weights. Call it inside `seed_torch` to choose them.

    Args:
        name: A catalog name, a timm name, a layer spec or `efficientnet_phi<number>`, optionally after `stn+`.
        output_count: Width of the output layer.
        input_size: Side of the square input, in pixels.
        input_channels: Applies only where `supports_grayscale(name)`.
        model_args: Arguments for a timm network's constructor.

    Raises:
        InvalidParameterError: If `name` is unknown, or `input_size` is too small for the network.
    """
    entry = find_catalog_entry(name)
    if entry is not None and entry.reference:
        name = entry.reference
    if name.startswith(SPATIAL_TRANSFORMER_PREFIX):
        transformer = SpatialTransformer(input_channels, input_size)
        inner_name = name.removeprefix(SPATIAL_TRANSFORMER_PREFIX)
        return nn.Sequential(transformer, build_network(inner_name, output_count, input_size, input_channels))
    if name in ARCHITECTURES:
        try:
            return ARCHITECTURES[name](output_count, input_size, input_channels)
        except RuntimeError as error:
            raise make_input_size_error(name, input_size) from error
    scale = parse_compound_scale(name)
    if scale is not None:
        return build_scaled_efficientnet(output_count, scale)
    if is_generated_name(name):
        return build_from_layer_spec(name, output_count, input_size, input_channels)
    if entry is not None and name.startswith(TORCHVISION_PREFIX):
        return _build_torchvision_network(name.removeprefix(TORCHVISION_PREFIX), output_count)
    return create_timm_network(name, model_args or {}, num_classes=output_count)


def build_from_config(config: BackboneConfig) -> nn.Module:
    """Build the network that `config` describes, with random weights."""
    return build_network(config.name, config.output_count, config.input_size, config.input_channels, config.model_args)


def supports_grayscale(name: str) -> bool:
    """Return whether the named network can be built with one input channel."""
    name = name.removeprefix(SPATIAL_TRANSFORMER_PREFIX)
    return name in ARCHITECTURES or is_layer_spec(name)


@preserve_random_state()
def create_timm_network(name: str, model_args: Mapping[str, Any], **factory_options: Any) -> Any:
    """Call `timm.create_model` for a name in timm's registry.

    Raises:
        InvalidParameterError: If `name` is unknown, or timm rejects `model_args` or the weights.
    """
    import timm

    # A name with a colon would make timm fetch a configuration from the hub.
    if ":" in name or not timm.is_model(name):
        raise make_unknown_name_error(name)
    architecture_args = {
        key: value
        for key, value in model_args.items()
        if key not in RESERVED_MODEL_ARGS and not key.startswith("pretrained")
    }
    try:
        return timm.create_model(name, **architecture_args, **factory_options)
    except (RuntimeError, TypeError, ValueError, KeyError, AssertionError) as error:
        raise InvalidParameterError(f"Cannot build the network {name!r}: {error}") from error


def make_unknown_name_error(name: str) -> InvalidParameterError:
    """Return the error for a name that is neither in the catalog nor in timm."""
    return InvalidParameterError(f"There is no network called {name!r}. `striate nets` lists names.")


def make_input_size_error(name: str, input_size: int) -> InvalidParameterError:
    """Return the error for an input size that the named network cannot take."""
    entry = find_catalog_entry(name)
    native_size = entry.size if entry else IMAGENET_SIZE
    return InvalidParameterError(
        f"{name} cannot take images of {input_size} px. Try {format_argument('size', native_size)}."
    )


def _build_torchvision_network(name: str, output_count: int) -> nn.Module:
    from torchvision.models import get_model

    if name == "googlenet":
        return get_model(name, num_classes=output_count, aux_logits=False, init_weights=True)
    return get_model(name, num_classes=output_count)
