"""Rewrites that make a frozen backbone's ONNX graph faster, and the weight rounding that its int8 form has."""

import copy
from typing import TypeGuard

import torch
from torch import Tensor, nn

from striate.models.backbone import BackboneWrapper

MIN_PATCH_LINEAR_CHANNELS = 32
# ONNX Runtime's quantizer maps each output channel's largest weight to this level, with `reduce_range`.
MAX_INT8_WEIGHT_LEVEL = 64


class PatchLinear(nn.Module):
    """A convolution whose windows do not overlap, as a matrix product, which int8 quantization can speed up."""

    def __init__(self, convolution: nn.Conv2d) -> None:
        super().__init__()
        self.patch_size = convolution.stride[0]
        self.in_channels = convolution.in_channels
        self.bias = convolution.get_parameter("bias")
        self.weight = nn.Parameter(convolution.weight.detach().permute(2, 3, 1, 0).flatten(0, 2).contiguous())

    def forward(self, inputs: Tensor) -> Tensor:
        size = self.patch_size
        rows = inputs.shape[2] // size
        columns = inputs.shape[3] // size
        cropped = inputs.permute(0, 2, 3, 1)[:, : rows * size, : columns * size]
        patches = cropped.reshape(-1, rows, size, columns, size * self.in_channels).transpose(2, 3).flatten(3)
        return (patches @ self.weight + self.bias).permute(0, 3, 1, 2)


def optimize_for_inference(backbone: BackboneWrapper) -> BackboneWrapper:
    """Return a copy with ConvNeXt's layer scales folded into its weights, and 2 x 2 downsampling as `PatchLinear`."""
    from timm.models.convnext import ConvNeXtBlock

    backbone = copy.deepcopy(backbone)
    for name, layer in list(backbone.network.named_modules()):
        if isinstance(layer, ConvNeXtBlock) and layer.gamma is not None and not layer.use_conv_mlp:
            with torch.no_grad():
                layer.mlp.fc2.weight *= layer.gamma[:, None]
                layer.mlp.fc2.get_parameter("bias").mul_(layer.gamma)
            layer.gamma = None
        elif _is_patch_convolution(layer) and name not in backbone.config.return_layers:
            backbone.network.set_submodule(name, PatchLinear(layer))
    return backbone


def round_weights_to_int8(backbone: BackboneWrapper) -> None:
    """Round, in place, the weights that the backbone's int8 graph holds as integers, to the same values.

    A head that was fitted on the int8 graph's features is calibrated for those weights, and not for the float32 ones.
    """
    for name, layer in backbone.network.named_modules():
        if isinstance(layer, nn.Linear) or (_is_patch_convolution(layer) and name not in backbone.config.return_layers):
            weight = layer.get_parameter("weight").data
            largest_weights = weight.abs().amax(dim=tuple(range(1, weight.ndim)), keepdim=True)
            step = largest_weights.clamp(min=torch.finfo(weight.dtype).eps) / MAX_INT8_WEIGHT_LEVEL
            weight.div_(step).round_().mul_(step)


def _is_patch_convolution(layer: nn.Module) -> TypeGuard[nn.Conv2d]:
    return (
        type(layer) is nn.Conv2d
        and layer.in_channels >= MIN_PATCH_LINEAR_CHANNELS
        and layer.bias is not None
        and layer.kernel_size == layer.stride == (2, 2)
        and layer.padding == (0, 0)
        and layer.dilation == (1, 1)
        and layer.groups == 1
    )
