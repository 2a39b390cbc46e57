"""A sequential CNN from one line of text, such as `tanh,conv6k5,avgpool,conv16k5,avgpool,dense120`."""

import re
from collections.abc import Callable

from torch import nn

from striate.errors import InvalidParameterError, format_argument, format_parameter
from striate.models.architectures.spatial_transformer import SpatialTransformer
from striate.models.layers import (
    L2Pool,
    StochasticPool,
    conv_block,
    global_average_pool,
    infer_output_shape,
    linear_block,
)

ACTIVATIONS: dict[str, type[nn.Module]] = {"relu": nn.ReLU, "sigmoid": nn.Sigmoid, "tanh": nn.Tanh}
POOLING_LAYERS: dict[str, Callable[[], nn.Module]] = {
    "maxpool": lambda: nn.MaxPool2d(2),
    "avgpool": lambda: nn.AvgPool2d(2),
    "l2pool": L2Pool,
    "stochpool": StochasticPool,
}
EXAMPLE_TOKENS = ("conv32", "conv32k5", "conv32s2", "dense128", "dropout0.3", "gap", "bn", "stn")
MIN_SIZE_FOR_STRIDED_STEM = 24
MIN_SIZE_FOR_NEXT_STAGE = 6


def build_from_layer_spec(spec: str, output_count: int, input_size: int, input_channels: int) -> nn.Module:
    """Build the layers that `spec` lists, followed by a linear output layer.

    Tokens are separated by commas or spaces. An activation or `bn` applies to all the layers after it.

    Raises:
        InvalidParameterError: If a token is unknown, or its layer cannot take the previous layer's output.
    """
    argument = format_argument("net", spec)
    layers = nn.Sequential()
    activation: type[nn.Module] = nn.ReLU
    batch_norm = False
    for token in spec.lower().replace(",", " ").split():
        shape = infer_output_shape(layers, input_channels, input_size)
        if token in ACTIVATIONS:
            activation = ACTIVATIONS[token]
        elif token == "bn":
            batch_norm = True
        elif match := re.fullmatch(r"dropout(0?\.\d+)", token):
            layers.append(nn.Dropout(float(match[1])))
        elif match := re.fullmatch(r"dense([1-9]\d{0,3})", token):
            layers.extend([nn.Flatten(), linear_block(shape.numel(), int(match[1]), activation)])
        elif len(shape) < 3:
            raise InvalidParameterError(f"{argument}: only dense and dropout can follow dense or gap, not {token}.")
        elif match := re.fullmatch(r"conv([1-9]\d{0,3})(?:k([1-9]\d?))?(?:s([1-9]))?", token):
            kernel_size = int(match[2] or 3)
            stride = int(match[3] or 1)
            layers.append(
                conv_block(shape[0], int(match[1]), kernel_size, stride, batch_norm=batch_norm, activation=activation)
            )
        elif token in POOLING_LAYERS:
            if shape[1] < 2:
                raise InvalidParameterError(
                    f"{argument} pools more often than {input_size} px allows. Raise {format_parameter('size')}."
                )
            layers.append(POOLING_LAYERS[token]())
        elif token == "gap":
            layers.append(global_average_pool())
        elif token == "stn":
            layers.append(SpatialTransformer(shape[0], shape[1]))
        else:
            examples = ", ".join([*EXAMPLE_TOKENS, *POOLING_LAYERS, *ACTIVATIONS])
            raise InvalidParameterError(f"{argument}: {token!r} is not a layer. Layers look like: {examples}.")
    feature_count = infer_output_shape(layers, input_channels, input_size).numel()
    return layers.extend([nn.Flatten(), nn.Linear(feature_count, output_count)])


def make_default_layer_spec(input_size: int, base_channels: int) -> str:
    """Return the spec of the default network for training from scratch.

    Its stages halve the feature maps down to 3 to 5 px, and double the channels up to 4 times `base_channels`.
    """
    stem_stride = 2 if input_size >= MIN_SIZE_FOR_STRIDED_STEM else 1
    tokens = ["bn", f"conv{base_channels}k5s{stem_stride}"]
    map_size = input_size // stem_stride
    stage = 0
    while stage == 0 or map_size >= MIN_SIZE_FOR_NEXT_STAGE:
        channels = base_channels * 2 ** min(stage, 2)
        tokens += [f"conv{channels}"] * (1 if stage == 0 else 2)
        if map_size > 1:
            tokens.append("maxpool")
        map_size //= 2
        stage += 1
    return ",".join([*tokens, "dropout0.1"])
