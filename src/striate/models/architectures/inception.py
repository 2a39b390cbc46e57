"""Inception v2 (Ioffe and Szegedy's BN-Inception) and Inception-ResNet v1. Neither has auxiliary heads."""

from dataclasses import dataclass
from functools import partial

from torch import nn

from striate.models.layers import Branches, Residual, conv_block, global_average_pool

conv_bn = partial(conv_block, batch_norm=True)


@dataclass(frozen=True)
class InceptionModuleConfig:
    """One row of the paper's table, in channels. A module without a 1 x 1 branch has stride 2."""

    branch_1x1: int
    reduce_3x3: int
    branch_3x3: int
    reduce_double_3x3: int
    branch_double_3x3: int
    pool: type[nn.AvgPool2d | nn.MaxPool2d]
    pool_projection: int


INCEPTION_V2_MODULES = (
    InceptionModuleConfig(64, 64, 64, 64, 96, nn.AvgPool2d, 32),
    InceptionModuleConfig(64, 64, 96, 64, 96, nn.AvgPool2d, 64),
    InceptionModuleConfig(0, 128, 160, 64, 96, nn.MaxPool2d, 0),
    InceptionModuleConfig(224, 64, 96, 96, 128, nn.AvgPool2d, 128),
    InceptionModuleConfig(192, 96, 128, 96, 128, nn.AvgPool2d, 128),
    InceptionModuleConfig(160, 128, 160, 128, 160, nn.AvgPool2d, 128),
    InceptionModuleConfig(96, 128, 192, 160, 192, nn.AvgPool2d, 128),
    InceptionModuleConfig(0, 128, 192, 192, 256, nn.MaxPool2d, 0),
    InceptionModuleConfig(352, 192, 320, 160, 224, nn.AvgPool2d, 128),
    InceptionModuleConfig(352, 192, 320, 192, 224, nn.MaxPool2d, 128),
)


def build_inception_v2(output_count: int, input_size: int, input_channels: int) -> nn.Module:
    """Build the paper's table, whose modules 4c and 4d add up to 608 channels although it prints 576."""
    layers: list[nn.Module] = [
        conv_bn(input_channels, 64, 7, stride=2),
        nn.MaxPool2d(3, 2, padding=1),
        conv_bn(64, 64, 1),
        conv_bn(64, 192, 3),
        nn.MaxPool2d(3, 2, padding=1),
    ]
    channels = 192
    for config in INCEPTION_V2_MODULES:
        layers.append(_build_inception_module(channels, config))
        pool_channels = config.pool_projection or channels
        channels = config.branch_1x1 + config.branch_3x3 + config.branch_double_3x3 + pool_channels
    return nn.Sequential(*layers, global_average_pool(), nn.Linear(channels, output_count))


def build_inception_resnet_v1(output_count: int, input_size: int, input_channels: int) -> nn.Module:
    """Build the paper's 5, 10 and 5 blocks. FaceNet's version adds a sixth at the end, for 24.0 M parameters."""
    return nn.Sequential(
        conv_bn(input_channels, 32, 3, stride=2, padding=0),
        conv_bn(32, 32, 3, padding=0),
        conv_bn(32, 64, 3),
        nn.MaxPool2d(3, 2),
        conv_bn(64, 80, 1),
        conv_bn(80, 192, 3, padding=0),
        conv_bn(192, 256, 3, stride=2, padding=0),
        *(_build_block_a() for _ in range(5)),
        Branches(
            [conv_bn(256, 384, 3, stride=2, padding=0)],
            [conv_bn(256, 192, 1), conv_bn(192, 192, 3), conv_bn(192, 256, 3, stride=2, padding=0)],
            [nn.MaxPool2d(3, 2)],
        ),
        *(_build_factorized_block(896, 128, kernel_size=7, scale=0.1) for _ in range(10)),
        Branches(
            [conv_bn(896, 256, 1), conv_bn(256, 384, 3, stride=2, padding=0)],
            [conv_bn(896, 256, 1), conv_bn(256, 256, 3, stride=2, padding=0)],
            [conv_bn(896, 256, 1), conv_bn(256, 256, 3), conv_bn(256, 256, 3, stride=2, padding=0)],
            [nn.MaxPool2d(3, 2)],
        ),
        *(_build_factorized_block(1792, 192, kernel_size=3, scale=0.2) for _ in range(5)),
        global_average_pool(),
        nn.Dropout(0.2),
        nn.Linear(1792, output_count),
    )


def _build_inception_module(in_channels: int, config: InceptionModuleConfig) -> nn.Module:
    stride = 1 if config.branch_1x1 else 2
    branch_3x3: list[nn.Module] = [
        conv_bn(in_channels, config.reduce_3x3, 1),
        conv_bn(config.reduce_3x3, config.branch_3x3, 3, stride),
    ]
    branch_double_3x3: list[nn.Module] = [
        conv_bn(in_channels, config.reduce_double_3x3, 1),
        conv_bn(config.reduce_double_3x3, config.branch_double_3x3, 3),
        conv_bn(config.branch_double_3x3, config.branch_double_3x3, 3, stride),
    ]
    branch_pool: list[nn.Module] = [config.pool(3, stride, padding=1)]
    if not config.branch_1x1:
        return Branches(branch_3x3, branch_double_3x3, branch_pool)
    branch_pool.append(conv_bn(in_channels, config.pool_projection, 1))
    return Branches([conv_bn(in_channels, config.branch_1x1, 1)], branch_3x3, branch_double_3x3, branch_pool)


def _build_block_a() -> nn.Module:
    branches = Branches(
        [conv_bn(256, 32, 1)],
        [conv_bn(256, 32, 1), conv_bn(32, 32, 3)],
        [conv_bn(256, 32, 1), conv_bn(32, 32, 3), conv_bn(32, 32, 3)],
    )
    return Residual(branches, nn.Conv2d(96, 256, 1), scale=0.17)


def _build_factorized_block(channels: int, branch_channels: int, kernel_size: int, scale: float) -> nn.Module:
    branches = Branches(
        [conv_bn(channels, branch_channels, 1)],
        [
            conv_bn(channels, branch_channels, 1),
            conv_bn(branch_channels, branch_channels, (1, kernel_size)),
            conv_bn(branch_channels, branch_channels, (kernel_size, 1)),
        ],
    )
    return Residual(branches, nn.Conv2d(2 * branch_channels, channels, 1), scale=scale)
