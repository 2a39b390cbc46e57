"""3 x 3 convolutions with a quarter of the multiplications: Winograd's F(4 x 4, 3 x 3), after Lavin and Gray.

torch's direct float32 convolution already runs near an AVX2 core's peak, so only less arithmetic is faster.

A *tile* is 4 x 4 output pixels, and its *patch* is the 6 x 6 input pixels that it depends on. Shapes: N images,
C input channels, K output channels, T tiles in the batch, and 36 positions in a transformed patch.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

KERNEL_SIZE = 3
TILE_SIZE = 4
PATCH_SIZE = TILE_SIZE + KERNEL_SIZE - 1
# Measured limits below which the transforms cost more than they save.
MIN_CHANNELS = 48
MIN_TILE_COUNT = 64
MIN_TILES_TIMES_CHANNELS = 30_000
MIN_TILE_OCCUPANCY = 0.7


def _compute_transforms() -> list[Tensor]:
    """Return the patch, kernel and output transforms, which act on flattened 2-D blocks.

    Polynomials are evaluated at five points and at infinity, and then interpolated.
    """
    points = torch.tensor([0, 1, -1, 2, -1 / 2], dtype=torch.float64)

    def build_evaluation_matrix(term_count: int) -> Tensor:
        return torch.cat([torch.vander(points, term_count, increasing=True), torch.eye(term_count)[-1:]])

    transforms_1d = (
        build_evaluation_matrix(PATCH_SIZE).inverse().T,
        build_evaluation_matrix(KERNEL_SIZE),
        build_evaluation_matrix(TILE_SIZE).T,
    )
    return [torch.kron(matrix.contiguous(), matrix.contiguous()).float() for matrix in transforms_1d]


PATCH_TRANSFORM, KERNEL_TRANSFORM, OUTPUT_TRANSFORM = _compute_transforms()


@contextmanager
def use_winograd_convolutions(module: nn.Module) -> Iterator[None]:
    """Run the eligible convolutions of `module` with Winograd's algorithm, on inputs for which it is faster."""
    layers = [layer for layer in module.modules() if isinstance(layer, nn.Conv2d) and _is_eligible(layer)]
    for layer in layers:
        layer.forward = partial(_convolve, layer)  # type: ignore[method-assign]
    try:
        yield
    finally:
        for layer in layers:
            del layer.forward


def _is_eligible(layer: nn.Conv2d) -> bool:
    return (
        type(layer) is nn.Conv2d
        and "forward" not in vars(layer)  # already replaced, by an enclosing context or by the user
        and layer.kernel_size == (KERNEL_SIZE, KERNEL_SIZE)
        and layer.stride == layer.padding == layer.dilation == (1, 1)
        and layer.groups == 1
        and layer.padding_mode == "zeros"
        and min(layer.in_channels, layer.out_channels) >= MIN_CHANNELS
    )


def _convolve(layer: nn.Conv2d, inputs: Tensor) -> Tensor:
    if inputs.ndim != 4 or not _is_winograd_faster(inputs, min(layer.in_channels, layer.out_channels)):
        return nn.Conv2d.forward(layer, inputs)
    outputs = _WinogradConvolution.apply(inputs, layer.weight)
    return outputs if layer.bias is None else outputs + layer.bias[:, None, None]


def _is_winograd_faster(inputs: Tensor, channel_count: int) -> bool:
    tile_count = len(inputs) * math.prod(_get_tile_grid(inputs))
    is_occupied = inputs[:, 0].numel() >= MIN_TILE_OCCUPANCY * tile_count * TILE_SIZE**2
    return is_occupied and tile_count >= max(MIN_TILE_COUNT, MIN_TILES_TIMES_CHANNELS / channel_count)


def _get_tile_grid(feature_maps: Tensor) -> tuple[int, int]:
    """Return the rows and columns of tiles that cover (N, C, H, W) maps."""
    return math.ceil(feature_maps.shape[2] / TILE_SIZE), math.ceil(feature_maps.shape[3] / TILE_SIZE)


def _pad_to_tiles(feature_maps: Tensor, border: int) -> Tensor:
    """Return (N, H', W', C) maps, zero-padded to whole tiles and then by `border` on every side."""
    bottom, right = (border + -size % TILE_SIZE for size in feature_maps.shape[2:])
    return functional.pad(feature_maps.permute(0, 2, 3, 1), (0, 0, border, right, border, bottom))


def _apply_transform(transform: Tensor, blocks: Tensor) -> Tensor:
    return torch.bmm(transform.expand(len(blocks), -1, -1), blocks)


def _multiply_per_position(left: Tensor, right: Tensor) -> Tensor:
    """Multiply (A, 36, B) by (B, 36, D) into (A, 36, D): one matrix product per position."""
    product = left.new_empty(len(left), PATCH_SIZE**2, right.shape[2])
    torch.bmm(left.transpose(0, 1), right.transpose(0, 1), out=product.transpose(0, 1))
    return product


def _copy_to_nchw(nhwc_maps: Tensor) -> Tensor:
    # A copy and not a view, because an in-place activation may follow.
    return nhwc_maps.permute(0, 3, 1, 2).clone(memory_format=torch.channels_last)


def _overlap_add(patches: Tensor) -> Tensor:
    """Sum (N, rows, 6, columns, 6, C) patches, each of which overlaps the next tiles, into (N, H', W', C) maps."""
    image_count, rows, _, columns, _, channels = patches.shape
    total = patches.new_zeros(image_count, rows + 1, TILE_SIZE, columns + 1, TILE_SIZE, channels)
    for row_offset, band in enumerate(patches.split(TILE_SIZE, dim=2)):
        for column_offset, part in enumerate(band.split(TILE_SIZE, dim=4)):
            row_slice = slice(row_offset, row_offset + rows)
            column_slice = slice(column_offset, column_offset + columns)
            total[:, row_slice, : part.shape[2], column_slice, : part.shape[4]] += part
    return total.flatten(3, 4).flatten(1, 2)


class _WinogradConvolution(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, inputs: Tensor, weight: Tensor) -> Tensor:
        image_count, channels, height, width = inputs.shape
        rows, columns = _get_tile_grid(inputs)
        patches = _pad_to_tiles(inputs, 1).unfold(1, PATCH_SIZE, TILE_SIZE).unfold(2, PATCH_SIZE, TILE_SIZE)
        patches = patches.permute(0, 1, 2, 4, 5, 3).reshape(-1, PATCH_SIZE**2, channels)
        patches = _apply_transform(PATCH_TRANSFORM, patches)  # (T, 36, C)
        kernels = weight.permute(0, 2, 3, 1).reshape(-1, KERNEL_SIZE**2, channels)
        kernels = _apply_transform(KERNEL_TRANSFORM, kernels)  # (K, 36, C)
        context.save_for_backward(patches, kernels)
        tiles = _apply_transform(OUTPUT_TRANSFORM, _multiply_per_position(patches, kernels.transpose(0, 2)))
        tiles = tiles.view(image_count, rows, columns, TILE_SIZE, TILE_SIZE, -1)
        outputs = tiles.transpose(2, 3).flatten(3, 4).flatten(1, 2)
        return _copy_to_nchw(outputs[:, :height, :width])

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, output_gradient: Tensor) -> tuple[Tensor | None, Tensor | None]:
        patches, kernels = context.saved_tensors
        image_count, channels, height, width = output_gradient.shape
        rows, columns = _get_tile_grid(output_gradient)
        tiles = _pad_to_tiles(output_gradient, 0).reshape(image_count, rows, TILE_SIZE, columns, TILE_SIZE, channels)
        tiles = tiles.transpose(2, 3).reshape(-1, TILE_SIZE**2, channels)
        tiles = _apply_transform(OUTPUT_TRANSFORM.T, tiles)  # (T, 36, K)
        input_gradient = None
        weight_gradient = None
        if context.needs_input_grad[0]:
            patch_gradient = _apply_transform(PATCH_TRANSFORM.T, _multiply_per_position(tiles, kernels))
            patch_gradient = patch_gradient.view(image_count, rows, columns, PATCH_SIZE, PATCH_SIZE, -1)
            padded_gradient = _overlap_add(patch_gradient.transpose(2, 3))
            input_gradient = _copy_to_nchw(padded_gradient[:, 1 : height + 1, 1 : width + 1])
        if context.needs_input_grad[1]:
            kernel_gradient = _multiply_per_position(tiles.transpose(0, 2), patches)
            kernel_gradient = _apply_transform(KERNEL_TRANSFORM.T, kernel_gradient)
            weight_gradient = kernel_gradient.view(channels, KERNEL_SIZE, KERNEL_SIZE, -1).permute(0, 3, 1, 2)
        return input_gradient, weight_gradient
