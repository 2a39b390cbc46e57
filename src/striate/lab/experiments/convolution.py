"""Filters, stride, padding and pooling on a photo, and the equivalence of convolutions and dense layers."""

from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional

from striate.data.listing import list_directory
from striate.errors import DatasetError, ImageError, format_parameter
from striate.io.decode import decode_image
from striate.io.image import DecodedImage
from striate.lab.figures import make_figure
from striate.lab.result import Cell, Column, Result
from striate.lab.verdicts import format_verdict
from striate.reporting.page import Gallery, Section
from striate.reporting.plot import Line, build_plot
from striate.serialization import json_field
from striate.transforms.preprocessing import Preprocessing

SOBEL_KERNEL = torch.tensor([[-1.0, 0, 1], [-2, 0, 2], [-1, 0, 1]])
OUTPUT_SIZE_FORMULA = "output = floor((input + 2 x padding - kernel) / stride) + 1"
ROUNDING_TOLERANCE = 1e-9
DENSE_UNIT_COUNT = 10
MATRIX_FIGURE_INPUT_SIZE = 6


@dataclass(frozen=True, kw_only=True)
class Settings:
    """`matrix_input_size` is smaller than `input_size`, because the dense matrix grows with its fourth power."""

    input_size: int = json_field("side", default=128)
    matrix_input_size: int = json_field("matrix_side", default=32)


DEFAULT_SETTINGS = Settings()
FULL_SETTINGS = Settings(input_size=256, matrix_input_size=64)


@dataclass(frozen=True)
class Operation:
    """A convolution with the square `kernel`, or max pooling if `kernel` is None."""

    name: str
    kernel: Tensor | None
    kernel_size: int
    stride: int = 1
    padding: int = 0

    def apply(self, images: Tensor) -> Tensor:
        """Apply it to (N, 1, size, size) images. A convolution's response is a magnitude, scaled for display."""
        if self.kernel is None:
            return functional.max_pool2d(images, self.kernel_size, self.stride, self.padding)
        return functional.conv2d(images, self.kernel[None, None], stride=self.stride, padding=self.padding).abs() / 2

    def compute_output_size(self, input_size: int) -> int:
        """Evaluate `OUTPUT_SIZE_FORMULA`."""
        return (input_size + 2 * self.padding - self.kernel_size) // self.stride + 1


OPERATIONS = (
    Operation("vertical edges", SOBEL_KERNEL, kernel_size=3),
    Operation("horizontal edges", SOBEL_KERNEL.T, kernel_size=3),
    Operation("padding 1", SOBEL_KERNEL, kernel_size=3, padding=1),
    Operation("padding 8", SOBEL_KERNEL, kernel_size=3, padding=8),
    Operation("stride 2", SOBEL_KERNEL, kernel_size=3, stride=2, padding=1),
    Operation("stride 4", SOBEL_KERNEL, kernel_size=3, stride=4, padding=1),
    Operation("max pooling 2", None, kernel_size=2, stride=2),
    Operation("max pooling 4", None, kernel_size=4, stride=4),
)


def run_experiment(data_path: Path | None, settings: Settings) -> Result:
    """Apply each operation to a photo, and compute a convolution as a dense layer and the reverse."""
    decoded_image = _load_photo(data_path)
    photo = _to_grayscale_batch(decoded_image, settings.input_size)
    cells: list[list[Cell]] = []
    figures = [make_figure(255 * photo[0], "Input", f"{settings.input_size} px")]
    match_count = 0
    for operation in OPERATIONS:
        feature_map = operation.apply(photo)[0]
        output_size = feature_map.shape[-1]
        expected_size = operation.compute_output_size(settings.input_size)
        match_count += output_size == expected_size
        geometry = [operation.kernel_size, operation.stride, operation.padding]
        cells.append([operation.name, *geometry, output_size, expected_size])
        figures.append(make_figure(255 * feature_map, operation.name, f"{output_size} px"))

    small_photo = _to_grayscale_batch(decoded_image, settings.matrix_input_size).double()
    return Result(
        headline=(
            f"On {settings.matrix_input_size} px, {SOBEL_KERNEL.numel()} shared weights replace a dense layer of "
            f"{_count_dense_weights(settings.matrix_input_size):,}"
        ),
        verdict=[
            format_verdict(
                OUTPUT_SIZE_FORMULA, match_count == len(OPERATIONS), f"{match_count} of {len(OPERATIONS)} operations"
            ),
            _verify_convolution_as_dense(small_photo),
            _verify_dense_as_convolution(small_photo),
        ],
        columns=[
            Column("operation", "Operation"),
            Column("kernel", "Kernel"),
            Column("stride", "Stride"),
            Column("padding", "Padding"),
            Column("output", "Output size"),
            Column("formula", "By the formula"),
        ],
        cells=cells,
        method=[
            f"The photo is grayscale, at {settings.input_size} px. The edge filter is Sobel's, and its figures show "
            "the magnitude of the response.",
            "A dense layer becomes a convolution with one filter per unit, each as large as the whole input.",
        ],
        sections=[Section("Feature maps", [Gallery(figures)]), _build_matrix_section(settings.matrix_input_size)],
    )


def _verify_convolution_as_dense(image: Tensor) -> str:
    kernel = SOBEL_KERNEL.to(image.dtype)
    dense_outputs = _build_convolution_matrix(kernel, image.shape[-1]) @ image.flatten()
    convolution_outputs = functional.conv2d(image, kernel[None, None])
    return _evaluate_equality("a convolution is a sparse dense layer", dense_outputs, convolution_outputs)


def _verify_dense_as_convolution(image: Tensor) -> str:
    weights = torch.randn(DENSE_UNIT_COUNT, image.numel(), generator=torch.Generator().manual_seed(0)).to(image.dtype)
    convolution_outputs = functional.conv2d(image, weights.view(DENSE_UNIT_COUNT, *image.shape[1:]))
    return _evaluate_equality("a dense layer is a convolution", weights @ image.flatten(), convolution_outputs)


def _evaluate_equality(claim: str, dense_outputs: Tensor, convolution_outputs: Tensor) -> str:
    max_difference = (dense_outputs - convolution_outputs.flatten()).abs().max().item()
    return format_verdict(claim, max_difference < ROUNDING_TOLERANCE, f"outputs differ by {max_difference:.1g}")


def _build_convolution_matrix(kernel: Tensor, input_size: int) -> Tensor:
    """Return the (outputs, pixels) weights of the dense layer that equals an unpadded convolution with `kernel`."""
    kernel_size = len(kernel)
    output_size = input_size - kernel_size + 1
    matrix = kernel.new_zeros(output_size, output_size, input_size, input_size)
    for row in range(output_size):
        for column in range(output_size):
            matrix[row, column, row : row + kernel_size, column : column + kernel_size] = kernel
    return matrix.view(output_size**2, input_size**2)


def _count_dense_weights(input_size: int) -> int:
    output_size = input_size - len(SOBEL_KERNEL) + 1
    return (input_size * output_size) ** 2


def _build_matrix_section(max_input_size: int) -> Section:
    input_sizes = range(4, max_input_size + 1, 4)
    lines = [
        Line("dense layer", input_sizes, [_count_dense_weights(size) for size in input_sizes]),
        Line("convolution", input_sizes, [SOBEL_KERNEL.numel()] * len(input_sizes)),
    ]
    # Sobel's weights, from -2 to 2, map to the range of a byte.
    matrix_image = 128 + 63 * _build_convolution_matrix(SOBEL_KERNEL, MATRIX_FIGURE_INPUT_SIZE)[None]
    return Section(
        "A convolution as a dense layer",
        [
            f"The matrix for {MATRIX_FIGURE_INPUT_SIZE} px has a row per output and a column per pixel. Every row "
            "holds the same weights at another offset. Gray is zero.",
            Gallery([make_figure(matrix_image, "Weight matrix")]),
            build_plot(lines, "Input size", "Weights", percent_axes="", log_y=True),
        ],
    )


def _load_photo(data_path: Path | None) -> DecodedImage:
    """Decode an image file, the first image of a directory, or by default a photo that scikit-learn ships."""
    if data_path is None:
        from sklearn.datasets import load_sample_image

        return decode_image(load_sample_image("china.jpg"))
    image_path = data_path
    if data_path.is_dir():
        image_names = list_directory(data_path).images
        if not image_names:
            raise DatasetError(f"{data_path} contains no image. Set {format_parameter('data')} to an image file.")
        image_path = data_path / image_names[0]
    try:
        return decode_image(image_path)
    except ImageError as error:
        raise ImageError(f"{image_path}: {error}. Set {format_parameter('data')} to another photo.") from error


def _to_grayscale_batch(image: DecodedImage, size: int) -> Tensor:
    """Return the center crop of `image`, of shape (1, 1, size, size), from 0 to 1."""
    pixels = Preprocessing(size, "crop").apply(image)
    return torch.tensor(pixels).float().mean(2)[None, None] / 255
