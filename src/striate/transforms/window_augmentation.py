"""Augmented windows of annotated images, for detection and segmentation.

The geometry is axis-aligned, so that boxes stay tight. That also allows a fast path: Pillow resizes only the visible
part of the image, with antialiasing, and the color changes become one lookup table.

Three coordinate frames appear:
    original    the upright image, in which annotations are given
    input       the original after `Preprocessing`, before augmentation
    window      the output, of a fixed size that may be smaller or larger than the input
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image

from striate.io.image import Size
from striate.io.orientation import Orientation, orient_image
from striate.structures.boxes import BoxTransform, clip_boxes
from striate.structures.masks import IGNORE_INDEX, CroppedMask
from striate.transforms.augmentation import apply_tone_curve
from striate.transforms.augmentation_parameters import (
    BRIGHTNESS_COLUMN,
    DRAW_COUNT,
    FLIP_COLUMNS,
    GAMMA_COLUMN,
    GRAYSCALE_COLUMN,
    STRETCH_COLUMN,
    TINT_COLUMNS,
    WINDOW_STRENGTHS,
    ZOOM_COLUMN,
    PhotometricParameters,
    sample_geometric_parameters,
    sample_photometric_parameters,
)

FILL_COLOR = (120, 120, 120)
# An image is large along an axis on which it exceeds the window by this factor.
LARGE_IMAGE_RATIO = 1.5
# The fraction of a large image's windows that contain a crop center. Rare objects seldom fall in a random window.
TARGETED_WINDOW_FRACTION = 0.7

_GEOMETRIC_COLUMNS = np.r_[ZOOM_COLUMN, STRETCH_COLUMN, FLIP_COLUMNS]
_PHOTOMETRIC_COLUMNS = np.r_[BRIGHTNESS_COLUMN, GAMMA_COLUMN, GRAYSCALE_COLUMN, TINT_COLUMNS]
_MASK_SUPERSAMPLING = 2
# Keeps an edge that is a whole number, up to rounding error, from losing a pixel.
_EDGE_TOLERANCE = 1e-6


@dataclass(frozen=True)
class WindowAugmentation:
    """One augmented view, which moves an image and its annotations alike.

    Attributes:
        original_size: The size of the upright original.
        window_size: The size of the output.
        transform: From the original's pixels to the window's.
        photometric_parameters: The color changes of this one image.
    """

    original_size: Size
    window_size: Size
    transform: BoxTransform
    photometric_parameters: PhotometricParameters[np.ndarray]

    def apply_to_image(self, image: Image.Image) -> np.ndarray:
        """Return the uint8 (height, width, 3) window of an RGB image that shows the original at any resolution."""
        transform = BoxTransform.from_resize(image.size, self.original_size).compose(self.transform)
        window = _warp_image(image, transform, self.window_size, Image.Resampling.BICUBIC, FILL_COLOR)
        return np.asarray(_adjust_colors_by_lookup(window, self.photometric_parameters))

    def apply_to_class_map(self, class_map: Image.Image, stride: int = 1) -> np.ndarray:
        """Return the window of a mode-L class map at 1 / `stride` resolution, with `IGNORE_INDEX` outside the image."""
        transform = BoxTransform.from_resize(class_map.size, self.original_size).compose(self.transform)
        transform = transform.compose(BoxTransform((1 / stride, 1 / stride)))
        output_size = (self.window_size[0] // stride, self.window_size[1] // stride)
        return np.asarray(_warp_image(class_map, transform, output_size, Image.Resampling.NEAREST, IGNORE_INDEX))

    def apply_to_boxes(self, boxes: np.ndarray) -> np.ndarray:
        """Map boxes of shape (N, 4) from the original to the window, without clipping them."""
        return self.transform.apply_to_boxes(boxes)

    def apply_to_mask(self, mask: CroppedMask, box: np.ndarray, side: int) -> np.ndarray:
        """Resample an instance mask within a region of the window.

        Args:
            mask: In the original's pixels.
            box: The region, of shape (4,), in the window's pixels.
            side: The resolution of the result.

        Returns:
            uint8 of shape (side, side): the coverage of each cell, from 0 to 255.
        """
        if not mask.area:
            return np.zeros((side, side), np.uint8)
        fine_side = _MASK_SUPERSAMPLING * side
        mask_to_window = BoxTransform(shift=(mask.left, mask.top)).compose(self.transform)
        window_to_box = BoxTransform(shift=tuple(-box[:2]))
        box_to_output = BoxTransform(tuple(fine_side / (box[2:] - box[:2])))
        transform = mask_to_window.compose(window_to_box.compose(box_to_output))
        image = Image.fromarray(mask.to_array() * np.uint8(255))
        fine_mask = _warp_image(image, transform, (fine_side, fine_side), Image.Resampling.BILINEAR, 0)
        return np.asarray(fine_mask.reduce(_MASK_SUPERSAMPLING))


def sample_window_augmentation(
    rng: np.random.Generator,
    names: Collection[str],
    *,
    original_size: Size,
    input_size: Size,
    window_size: Size,
    crop_centers: Sequence[np.ndarray] = (),
) -> WindowAugmentation:
    """Sample a window's position and augmentation. The position is random even if `names` is empty.

    Args:
        rng: The source of all draws.
        names: From `WINDOW_AUGMENTATION_NAMES`. `crop` stands for both `scale` and `translate`.
        original_size: The size of the upright original.
        input_size: The size at which the network sees the whole image.
        window_size: The size of the output.
        crop_centers: For each class in the image, some of its points, of shape (K, 2) in the original's pixels.
            Most windows of a large image contain a point of a uniformly chosen class.
    """
    if "crop" in names:
        names = {*names, "scale", "translate"}
    draws = np.zeros((1, DRAW_COUNT))
    draws[0, _GEOMETRIC_COLUMNS] = rng.uniform(-1, 1, len(_GEOMETRIC_COLUMNS))
    geometry = sample_geometric_parameters(draws, names, WINDOW_STRENGTHS)

    window = np.array(window_size)
    extent = np.array(input_size) * geometry.zoom[0]
    scale = extent / original_size
    margin = window / 2 * (WINDOW_STRENGTHS.translation if "translate" in names else 0)
    shift = _sample_shift(rng, window, extent, margin, crop_centers, scale)
    flips = geometry.flips[0]
    flip_transform = BoxTransform(tuple(np.where(flips, -1, 1)), tuple(np.where(flips, window, 0)))
    transform = BoxTransform(tuple(scale), tuple(shift)).compose(flip_transform)

    draws[0, _PHOTOMETRIC_COLUMNS] = rng.uniform(-1, 1, len(_PHOTOMETRIC_COLUMNS))
    photometric_parameters = sample_photometric_parameters(draws, names, WINDOW_STRENGTHS)
    return WindowAugmentation(original_size, window_size, transform, photometric_parameters)


def _sample_shift(
    rng: np.random.Generator,
    window: np.ndarray,
    extent: np.ndarray,
    margin: np.ndarray,
    crop_centers: Sequence[np.ndarray],
    scale: np.ndarray,
) -> np.ndarray:
    """Return the position in the window of the top left corner of an image that is resized by `scale` to `extent`."""
    min_shift = np.minimum(0, window - extent) - margin
    max_shift = np.maximum(0, window - extent) + margin
    is_large = extent > LARGE_IMAGE_RATIO * window
    # Sampling past the limits and clipping shows a large image's borders as often as its middle.
    overshoot = np.where(is_large, window / 2, 0)
    shift = rng.uniform(min_shift - overshoot, max_shift + overshoot)
    if is_large.any() and len(crop_centers) > 0 and rng.random() < TARGETED_WINDOW_FRACTION:
        class_index = int(rng.integers(len(crop_centers)))
        crop_center = rng.choice(crop_centers[class_index])
        shift = rng.uniform(0, window) - crop_center * scale
    return np.clip(shift, min_shift, max_shift)


def _warp_image(
    image: Image.Image,
    transform: BoxTransform,
    output_size: Size,
    resample: Image.Resampling,
    fill: int | tuple[int, ...],
) -> Image.Image:
    """Resample `image` through `transform`. Output pixels that it does not cover entirely get `fill`."""
    output = Image.new(image.mode, output_size, fill)
    covered_box = clip_boxes(transform.apply_to_boxes(np.array([0, 0, *image.size])), output_size)[0]
    left, top = (int(edge) for edge in np.ceil(covered_box[:2] - _EDGE_TOLERANCE))
    right, bottom = (int(edge) for edge in covered_box[2:] + _EDGE_TOLERANCE)
    if right <= left or bottom <= top:
        return output
    source_box = clip_boxes(transform.invert().apply_to_boxes(np.array([left, top, right, bottom])), image.size)[0]
    visible_part = image.resize((right - left, bottom - top), resample, tuple(source_box))
    flips = Orientation(False, flip_horizontal=transform.scale[0] < 0, flip_vertical=transform.scale[1] < 0)
    output.paste(orient_image(visible_part, flips), (left, top))
    return output


def _adjust_colors_by_lookup(image: Image.Image, parameters: PhotometricParameters[np.ndarray]) -> Image.Image:
    """Apply the steps that `WINDOW_STRENGTHS` enables: the tone curve, evaluated at 256 levels, and grayscale."""
    if parameters.gain is not None:
        lookup_table = apply_tone_curve(np.arange(256.0), parameters).clip(0, 255)
        image = image.point(lookup_table.round().astype(int).ravel().tolist())
    if parameters.is_grayscale is not None and parameters.is_grayscale.item():
        image = image.convert("L").convert("RGB")
    return image
