"""The deterministic conversion of a decoded image to a network's input, shared by training and prediction."""

import math
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np
from PIL import Image

from striate.errors import ImageError
from striate.io.bit_depth import (
    PIXELS_PER_BAND,
    SampleRange,
    ValueRange,
    choose_value_range,
    convert_to_rgb,
    split_alpha,
)
from striate.io.decode import decode_image
from striate.io.image import (
    FIRST_DECODER_VERSION,
    LATEST_DECODER_VERSION,
    DecodedImage,
    DecoderVersion,
    ImageSource,
    Size,
)
from striate.io.pillow import MAX_PIXELS
from striate.serialization import json_field

ResizeMode = Literal["squash", "crop", "area", "scale"]

# The stride of a backbone's last feature map.
MAX_STRIDE = 32
AUDIT_SIZE = 64
MAX_INPUT_SIZE = 4096

# A value range that ends below this is of the order of 0 to 1; one that reaches it is of the order of 0 to 255 or more.
_MIN_WIDE_RANGE_HIGH = 16
# Samples below this are black on a scale of 0 to 1 as well, so their scale does not matter.
_MAX_BLACK_PEAK = 2 / 255
# Resampling makes an image on a scale of 0 to 1 overshoot slightly.
_MAX_UNIT_PEAK = 1.25
# Overexposure exceeds a value range by less than this factor, or only in a minority of the pixels.
_MAX_OVEREXPOSURE = 4
_INSPECTED_SIDE = 256


@dataclass(frozen=True)
class Preprocessing:
    """How an image is decoded, resized and scaled to 8 bits.

    Attributes:
        size: The side of the input in pixels, or of a square with the input's area.
        resize_mode: `squash` resizes the whole image to a square, and `crop` takes the center crop of ImageNet
            classifiers. The other two keep the aspect ratio, to the nearest `MAX_STRIDE` pixels: `area` gives every
            image `size` squared pixels, and `scale` multiplies its sides by `scale`.
        crop_fraction: For `crop`, the fraction of the shorter side that is kept.
        interpolation: The resampling filter.
        value_range: The values that map to 0 and 255 in images other than 8-bit. None if training had no such image;
            each is then scaled by its own range.
        scale: The factor of the `scale` mode.
        allows_unit_floats: True if a training image had fractional samples within 0 to 1 although `value_range` is
            much wider. Such images are then dark, instead of being on another scale.
        decoder_version: The version of `decode_image` that read the training images.
    """

    size: int = json_field("size")
    resize_mode: ResizeMode = json_field("fit", default="squash")
    crop_fraction: float = json_field("crop_fraction", default=1.0)
    interpolation: Literal["bicubic", "bilinear"] = json_field("interpolation", default="bicubic")
    value_range: ValueRange | None = json_field("value_range", default=None)
    scale: float = json_field("scale", default=1.0)
    allows_unit_floats: bool | None = json_field("allows_unit_floats", omit_none=True, default=None)
    decoder_version: DecoderVersion = json_field(
        "decoder_version", if_absent=FIRST_DECODER_VERSION, default=LATEST_DECODER_VERSION
    )

    @property
    def decode_size(self) -> int | None:
        """The `min_size` for `decode_image`, or None if the full resolution is needed."""
        return self.size if self.resize_mode in ("squash", "area") else None

    @property
    def for_audit(self) -> Preprocessing:
        """The preprocessing for image fingerprints, which are computed from squares."""
        if self.resize_mode in ("squash", "crop"):
            return self
        return Preprocessing(AUDIT_SIZE, decoder_version=self.decoder_version).copy_value_range(self)

    def fit_value_range(self, sample_ranges: Collection[SampleRange]) -> Self:
        """Return a copy with the value range of a training set, for which `apply` accepts each image of that set."""
        if not sample_ranges:
            return self
        value_range = choose_value_range(sample_ranges)
        has_unit_floats = any(_is_unit_scale_mismatch(sample_range, value_range) for sample_range in sample_ranges)
        return replace(self, value_range=value_range, allows_unit_floats=has_unit_floats or None)

    def copy_value_range(self, other: Preprocessing) -> Self:
        """Return a copy that scales and accepts sample values as `other` does."""
        return replace(self, value_range=other.value_range, allows_unit_floats=other.allows_unit_floats)

    def get_input_size(self, original_size: Size) -> Size:
        """Return the size to which `apply` resizes an image of `original_size`."""
        if self.resize_mode in ("squash", "crop"):
            return self.size, self.size
        factor = self.scale if self.resize_mode == "scale" else self.size / math.sqrt(math.prod(original_size))
        width, height = (MAX_STRIDE * max(1, round(side * factor / MAX_STRIDE)) for side in original_size)
        return width, height

    def decode(self, source: ImageSource, max_pixels: int = MAX_PIXELS) -> DecodedImage:
        """Decode an image for `apply`, as the training images were decoded. Raises as `decode_image` does."""
        return decode_image(source, self.decode_size, max_pixels, self.decoder_version)

    def apply(self, image: DecodedImage) -> np.ndarray:
        """Return the network's input: uint8 RGB of shape (height, width, 3).

        Raises:
            ImageError: The samples are on another scale than `value_range`, so that the input would be nearly all
                black or white.
        """
        self._check_sample_scale(image)
        resample = Image.Resampling[self.interpolation.upper()]
        if self.resize_mode == "crop":
            return np.asarray(_crop_center(image.to_rgb(self.value_range), self.size, self.crop_fraction, resample))
        input_size = self.get_input_size(image.size)
        if (
            isinstance(image.samples, np.ndarray)
            and image.size == input_size
            and math.prod(input_size) <= PIXELS_PER_BAND
        ):
            # For sets of small arrays, such as MNIST, a round trip through Pillow would triple the time.
            return convert_to_rgb(image.samples, image.resolve_value_range(self.value_range), image.background_level)
        return np.asarray(image.resize(input_size, self.value_range, resample))

    def _check_sample_scale(self, image: DecodedImage) -> None:
        if self.value_range is None or image.sample_range is None:
            return
        is_too_dark = not self.allows_unit_floats and _is_unit_scale_mismatch(image.sample_range, self.value_range)
        if is_too_dark or _is_far_above_range(np.asarray(image.samples), self.value_range):
            low, high = self.value_range
            raise ImageError(
                f"its values range from {image.sample_range.low:.4g} to {image.sample_range.high:g}, but the model "
                f"was trained on values from {low:g} to {high:g}; rescale the image to that range, or pass it as uint8"
            )


def _is_unit_scale_mismatch(sample_range: SampleRange, value_range: ValueRange) -> bool:
    """Return whether samples look like floats from 0 to 1, while the range is much wider.

    A dark image that was converted from integers has no fractional samples, and so is not a mismatch.
    """
    is_unit_scale = sample_range.has_fractions and _MAX_BLACK_PEAK < sample_range.high <= _MAX_UNIT_PEAK
    return is_unit_scale and sample_range.low >= -_MAX_UNIT_PEAK and value_range[1] >= _MIN_WIDE_RANGE_HIGH


def _is_far_above_range(samples: np.ndarray, value_range: ValueRange) -> bool:
    """Return whether the range is of the order of 0 to 1, while most positive samples are far above it."""
    if value_range[1] >= _MIN_WIDE_RANGE_HIGH:
        return False
    row_step, column_step = (max(1, side // _INSPECTED_SIDE) for side in samples.shape[:2])
    color, _ = split_alpha(samples[::row_step, ::column_step])
    positive_values = color[np.isfinite(color) & (color > 0)]
    excess_count = np.count_nonzero(positive_values > _MAX_OVEREXPOSURE * max(value_range[1], 1))
    return bool(excess_count > positive_values.size / 2)


def _crop_center(image: Image.Image, size: int, crop_fraction: float, resample: Image.Resampling) -> Image.Image:
    """Resize the shorter side to `size / crop_fraction` and crop the center, in one step, rounding as torchvision."""
    shorter_side = int(size / crop_fraction)
    resized_width, resized_height = (int(shorter_side * side / min(image.size)) for side in image.size)
    left = round((resized_width - size) / 2)
    top = round((resized_height - size) / 2)
    scale_x = image.width / resized_width
    scale_y = image.height / resized_height
    right = min((left + size) * scale_x, image.width)
    bottom = min((top + size) * scale_y, image.height)
    return image.resize((size, size), resample, (left * scale_x, top * scale_y, right, bottom))
