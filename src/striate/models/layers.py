"""The building blocks of the networks that Striate defines.

The attribute names of `Branches` and `Residual` are part of public layer names, such as `3.body.0`.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

type KernelSize = int | tuple[int, int]


def conv_block(
    in_channels: int,
    out_channels: int,
    kernel_size: KernelSize,
    stride: int = 1,
    padding: KernelSize | None = None,
    *,
    groups: int = 1,
    batch_norm: bool = False,
    activation: type[nn.Module] | None = nn.ReLU,
) -> nn.Sequential:
    """Return a convolution, optional batch normalization and optional activation. The default padding is "same"."""
    if padding is None:
        padding = kernel_size // 2 if isinstance(kernel_size, int) else (kernel_size[0] // 2, kernel_size[1] // 2)
    convolution = nn.Conv2d(in_channels, out_channels, kernel_size, stride, padding, groups=groups, bias=not batch_norm)
    _initialize_weights(convolution, activation)
    block = nn.Sequential(convolution)
    if batch_norm:
        block.append(nn.BatchNorm2d(out_channels))
    if activation is not None:
        block.append(activation())
    return block


def linear_block(in_features: int, out_features: int, activation: type[nn.Module] = nn.ReLU) -> nn.Sequential:
    """Return a linear layer and its activation."""
    linear = nn.Linear(in_features, out_features)
    _initialize_weights(linear, activation)
    return nn.Sequential(linear, activation())


def global_average_pool() -> nn.Sequential:
    """Return a layer from (N, C, H, W) maps to their (N, C) means."""
    return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten())


def infer_output_shape(module: nn.Module, channels: int, size: int) -> torch.Size:
    """Return the output shape for one square image, without the batch axis. Leaves `module` in training mode."""
    with torch.no_grad():
        outputs = module.eval()(torch.zeros(1, channels, size, size))
    module.train()
    return outputs.shape[1:]


def _initialize_weights(layer: nn.Conv2d | nn.Linear, activation: type[nn.Module] | None) -> None:
    # PyTorch's default shrinks the signal at every layer, which stalls a deep stack that has no normalization.
    nn.init.kaiming_normal_(layer.weight, nonlinearity="relu" if activation is nn.ReLU else "linear")
    if layer.bias is not None:
        nn.init.zeros_(layer.bias)


class Branches(nn.Module):
    """Parallel sequences of layers, whose outputs are concatenated along the channel axis."""

    def __init__(self, *paths: list[nn.Module]) -> None:
        super().__init__()
        self.paths = nn.ModuleList(nn.Sequential(*path) for path in paths)

    def forward(self, inputs: Tensor) -> Tensor:
        return torch.cat([path(inputs) for path in self.paths], dim=1)


class Residual(nn.Module):
    """Computes `relu(shortcut(inputs) + scale * body(inputs))`. The default shortcut is the identity."""

    def __init__(self, *body: nn.Module, shortcut: nn.Module | None = None, scale: float = 1.0) -> None:
        super().__init__()
        self.body = nn.Sequential(*body)
        self.shortcut = shortcut or nn.Identity()
        self.scale = scale
        self.activation = nn.ReLU()

    def forward(self, inputs: Tensor) -> Tensor:
        return self.activation(torch.add(self.shortcut(inputs), self.body(inputs), alpha=self.scale))


class PaddedShortcut(nn.Module):
    """He et al.'s option A: subsample by 2, and fill the added channels with zeros."""

    def __init__(self, added_channels: int) -> None:
        super().__init__()
        self.added_channels = added_channels

    def forward(self, inputs: Tensor) -> Tensor:
        return functional.pad(inputs[:, :, ::2, ::2], (0, 0, 0, 0, 0, self.added_channels))


class ResponseNorm(nn.Module):
    """AlexNet's local response normalization, across 5 neighboring channels within each of `groups` groups."""

    def __init__(self, groups: int = 1) -> None:
        super().__init__()
        self.groups = groups

    def forward(self, inputs: Tensor) -> Tensor:
        window_sums = []
        for squares in inputs.square().chunk(self.groups, dim=1):
            padded = functional.pad(squares, (0, 0, 0, 0, 2, 2))
            channels = squares.shape[1]
            window_sums.append(torch.stack([padded[:, offset : offset + channels] for offset in range(5)]).sum(0))
        return inputs * (2 + 1e-4 * torch.cat(window_sums, dim=1)).pow(-0.75)


class L2Pool(nn.Module):
    """The square root of the sum of squares in each 2 x 2 window."""

    kernel_size = 2
    stride = 2

    def forward(self, inputs: Tensor) -> Tensor:
        return (4 * functional.avg_pool2d(inputs.square(), 2) + 1e-12).sqrt()


class StochasticPool(nn.Module):
    """Zeiler and Fergus's pooling: sample each 2 x 2 window in proportion to its activations.

    In evaluation mode it returns the expected value.
    """

    kernel_size = 2
    stride = 2

    def forward(self, inputs: Tensor) -> Tensor:
        weights = inputs.relu()
        if not self.training:
            return functional.avg_pool2d(weights * inputs, 2) / (functional.avg_pool2d(weights, 2) + 1e-12)
        # The argmax of weights / Exp(1) is a sample in proportion to the weights.
        keys = weights.detach().float() / torch.empty_like(weights, dtype=torch.float32).exponential_()
        _, indices = functional.max_pool2d(keys, 2, return_indices=True)
        return weights.flatten(2).gather(2, indices.flatten(2)).view(indices.shape)
