"""EfficientNet at any compound scale."""

from torch import nn

from striate.models.catalog import CompoundScale

# Expansion ratio, kernel size, stride, input channels, output channels, block count.
B0_STAGES = (
    (1, 3, 1, 32, 16, 1),
    (6, 3, 2, 16, 24, 2),
    (6, 5, 2, 24, 40, 2),
    (6, 3, 2, 40, 80, 3),
    (6, 5, 1, 80, 112, 3),
    (6, 5, 2, 112, 192, 4),
    (6, 3, 1, 192, 320, 1),
)


def build_scaled_efficientnet(output_count: int, scale: CompoundScale) -> nn.Module:
    """Build EfficientNet-B0 with its depth and width multiplied by `scale`."""
    from torchvision.models.efficientnet import EfficientNet, MBConvConfig

    stages = [MBConvConfig(*stage, width_mult=scale.width, depth_mult=scale.depth) for stage in B0_STAGES]
    return EfficientNet(stages, dropout=0.2, num_classes=output_count)
