"""He et al.'s CIFAR-10 networks of 6n + 2 layers, with or without shortcuts."""

from torch import nn

from striate.models.layers import PaddedShortcut, Residual, conv_block, global_average_pool

STAGE_CHANNELS = (16, 32, 64)


def build_cifar_resnet(
    output_count: int, input_size: int, input_channels: int, *, depth: int, has_shortcuts: bool = True
) -> nn.Module:
    """Build the network with `depth` weighted layers. It takes any input size."""
    in_channels = STAGE_CHANNELS[0]
    layers: list[nn.Module] = [conv_block(input_channels, in_channels, 3, batch_norm=True)]
    for out_channels in STAGE_CHANNELS:
        for _ in range((depth - 2) // 6):
            layers.append(_build_block(in_channels, out_channels, has_shortcuts))
            in_channels = out_channels
    return nn.Sequential(*layers, global_average_pool(), nn.Linear(in_channels, output_count))


def _build_block(in_channels: int, out_channels: int, has_shortcut: bool) -> nn.Module:
    added_channels = out_channels - in_channels
    first_conv = conv_block(in_channels, out_channels, 3, stride=2 if added_channels else 1, batch_norm=True)
    second_conv = conv_block(out_channels, out_channels, 3, batch_norm=True, activation=None)
    if not has_shortcut:
        return nn.Sequential(first_conv, second_conv, nn.ReLU())
    # Not in the paper: a zero batch-norm scale starts each block as the identity, so 1,202 layers need no warmup.
    nn.init.zeros_(second_conv.get_parameter("1.weight"))
    return Residual(first_conv, second_conv, shortcut=PaddedShortcut(added_channels) if added_channels else None)
