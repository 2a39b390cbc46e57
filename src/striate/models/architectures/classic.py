"""The multilayer perceptron, LeNet-5, AlexNet as published, ZFNet and Network in Network."""

from torch import nn

from striate.models.layers import ResponseNorm, conv_block, global_average_pool, infer_output_shape, linear_block


def build_mlp(output_count: int, input_size: int, input_channels: int) -> nn.Module:
    """Build a multilayer perceptron with two hidden layers."""
    return nn.Sequential(
        nn.Flatten(),
        linear_block(input_channels * input_size * input_size, 512),
        nn.Dropout(0.2),
        linear_block(512, 512),
        nn.Dropout(0.2),
        nn.Linear(512, output_count),
    )


def build_lenet5(output_count: int, input_size: int, input_channels: int) -> nn.Module:
    """Build LeNet-5 in its usual modern form. The paper has tanh, learned pooling, a sparse C3 and RBF outputs."""
    features = nn.Sequential(
        conv_block(input_channels, 6, 5, padding=2),  # 28 px padded to the paper's 32
        nn.MaxPool2d(2),
        conv_block(6, 16, 5, padding=0),
        nn.MaxPool2d(2),
        nn.Flatten(),
    )
    feature_count = infer_output_shape(features, input_channels, input_size)[0]
    return nn.Sequential(
        *features, linear_block(feature_count, 120), linear_block(120, 84), nn.Linear(84, output_count)
    )


def build_alexnet_2012(output_count: int, input_size: int, input_channels: int) -> nn.Module:
    """Build AlexNet with its two groups, one per GPU, which mix only in the third convolution and the linear layers.

    The input is 227 px: the paper says 224, which does not give its 55 x 55 maps.
    """
    features = nn.Sequential(
        conv_block(input_channels, 96, 11, 4, padding=0),
        ResponseNorm(groups=2),
        nn.MaxPool2d(3, 2),
        conv_block(96, 256, 5, groups=2),
        ResponseNorm(groups=2),
        nn.MaxPool2d(3, 2),
        conv_block(256, 384, 3),
        conv_block(384, 384, 3, groups=2),
        conv_block(384, 256, 3, groups=2),
        nn.MaxPool2d(3, 2),
    )
    return _add_alexnet_classifier(features, output_count, input_size, input_channels)


def build_zfnet(output_count: int, input_size: int, input_channels: int) -> nn.Module:
    """Build ZFNet: AlexNet without groups and with a finer first layer. It keeps AlexNet's normalization."""
    features = nn.Sequential(
        conv_block(input_channels, 96, 7, 2, padding=1),
        nn.MaxPool2d(3, 2, padding=1),
        ResponseNorm(),
        conv_block(96, 256, 5, 2, padding=0),
        nn.MaxPool2d(3, 2, padding=1),
        ResponseNorm(),
        conv_block(256, 384, 3),
        conv_block(384, 384, 3),
        conv_block(384, 256, 3),
        nn.MaxPool2d(3, 2),
    )
    return _add_alexnet_classifier(features, output_count, input_size, input_channels)


def build_nin(output_count: int, input_size: int, input_channels: int) -> nn.Module:
    """Build Network in Network for CIFAR-10. The class maps have no ReLU, so that no class loses its gradient."""
    return nn.Sequential(
        conv_block(input_channels, 192, 5),
        conv_block(192, 160, 1),
        conv_block(160, 96, 1),
        nn.MaxPool2d(3, 2, padding=1),
        nn.Dropout(0.5),
        conv_block(96, 192, 5),
        conv_block(192, 192, 1),
        conv_block(192, 192, 1),
        nn.AvgPool2d(3, 2, padding=1),
        nn.Dropout(0.5),
        conv_block(192, 192, 3),
        conv_block(192, 192, 1),
        conv_block(192, output_count, 1, activation=None),
        global_average_pool(),
    )


def _add_alexnet_classifier(
    features: nn.Sequential, output_count: int, input_size: int, input_channels: int
) -> nn.Module:
    return nn.Sequential(
        *features,
        nn.Flatten(),
        linear_block(infer_output_shape(features, input_channels, input_size).numel(), 4096),
        nn.Dropout(0.5),
        linear_block(4096, 4096),
        nn.Dropout(0.5),
        nn.Linear(4096, output_count),
    )
