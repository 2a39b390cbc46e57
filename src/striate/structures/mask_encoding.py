"""The values in mask files, and the classes that they stand for.

A mask value is a palette index, a gray level, or a packed color: `COLOR_FLAG | red << 16 | green << 8 | blue`.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from PIL import Image

from striate.errors import ImageError
from striate.io.decode import decode_image, get_orientation, open_image, read_image_file
from striate.io.orientation import orient_array
from striate.io.pillow import allow_image_size
from striate.serialization import JsonObject
from striate.structures.masks import IGNORE_INDEX

COLOR_FLAG = 1 << 24
_MIN_OPAQUE_ALPHA = 128
_PALETTE_SIZE = 256


@dataclass(frozen=True)
class MaskEncoding:
    """The meaning of mask values in one data set. It is saved with a model, so that later masks are read alike.

    Attributes:
        names: The class name of each value. Any other value is ignored.
        ignored: The values that were explicitly declared as ignored.
        threshold: For binary masks with soft edges or lossy compression, the lowest level that is read as value 1.
        applies_palette: Whether the values of a palette mask are its colors instead of its indices.
    """

    names: dict[int, str]
    ignored: tuple[int, ...] = ()
    threshold: int | None = None
    applies_palette: bool = False

    @classmethod
    def from_json(cls, value: JsonObject) -> Self:
        """Parse the result of `to_json`."""
        return cls(dict(value["names"]), tuple(value["ignored"]), value["threshold"], value.get("by_color", False))

    def to_json(self) -> JsonObject:
        """Return the stored form. `names` is a list of pairs, because JSON keys cannot be integers."""
        names = [[value, name] for value, name in self.names.items()]
        stored = {"names": names, "ignored": list(self.ignored), "threshold": self.threshold}
        return stored | {"by_color": True} if self.applies_palette else stored

    def to_class_map(self, values: np.ndarray, classes: Sequence[str]) -> np.ndarray:
        """Convert mask values to uint8 indices into `classes`, with `IGNORE_INDEX` for all other values and classes."""
        if self.threshold is not None:
            levels = values if values.dtype == np.uint8 else unpack_colors(values).max(axis=0)
            values = (levels >= self.threshold).view(np.uint8)
        class_indices = {name: index for index, name in enumerate(classes)}
        lookup_table = np.full(max(int(values.max()), *self.names, 0) + 1, IGNORE_INDEX, np.uint8)
        lookup_table[list(self.names)] = [class_indices.get(name, IGNORE_INDEX) for name in self.names.values()]
        return lookup_table[values]


def read_mask_values(path: Path, applies_palette: bool = False) -> np.ndarray:
    """Return the upright mask values of a file, as non-negative integers of shape (height, width).

    Raises:
        ImageError: The file cannot be decoded.
    """
    values, palette = read_mask_with_palette(path)
    return palette[values] if applies_palette and palette is not None else values


def read_mask_with_palette(path: Path) -> tuple[np.ndarray, np.ndarray | None]:
    """Return `read_mask_values`, and for a palette image the mask value of the color at each of its 256 indices."""
    samples, palette_samples = _decode_mask_samples(read_image_file(path))
    return _to_mask_values(samples), None if palette_samples is None else _to_mask_values(palette_samples)[0]


def pack_color(red: int, green: int, blue: int) -> int:
    """Return the mask value of a color. That of a gray is its level."""
    return red if red == green == blue else COLOR_FLAG | red << 16 | green << 8 | blue


def unpack_colors(values: np.ndarray) -> np.ndarray:
    """Return the red, green and blue of mask values, along a new first axis."""
    values = values.astype(np.int32)
    return np.where(values & COLOR_FLAG, np.stack([values >> 16, values >> 8, values]) & 255, values)


def format_mask_value(value: int) -> str:
    """Return `#rrggbb` for a packed color, and the number for any other value."""
    return f"#{value - COLOR_FLAG:06x}" if value & COLOR_FLAG else str(value)


def _to_mask_values(samples: np.ndarray) -> np.ndarray:
    if samples.ndim == 3:
        samples = _remove_alpha(samples)
        if not (samples == samples[..., :1]).all():
            red, green, blue = np.moveaxis(samples.astype(np.int32), 2, 0)
            return np.where((red == green) & (green == blue), red, COLOR_FLAG | red << 16 | green << 8 | blue)
        samples = samples[..., 0]
    if samples.dtype.kind == "b":
        return samples * np.uint8(255)
    if samples.dtype.kind != "u":
        # Negative values and NaN conventionally mark missing data.
        return np.where(samples >= 0, samples, IGNORE_INDEX).clip(0, COLOR_FLAG - 1).round().astype(np.int32)
    return samples


def _decode_mask_samples(content: bytes) -> tuple[np.ndarray, np.ndarray | None]:
    """Return the samples and any palette. `decode_image` would apply the palette and composite alpha."""
    try:
        image = open_image(content)
        with allow_image_size(image.size):
            samples = np.asarray(image.convert("RGB") if image.mode in ("CMYK", "YCbCr", "LAB") else image)
        return orient_array(samples, get_orientation(image)), _read_palette(image) if image.mode == "P" else None
    except ImageError:
        raise
    except Exception:  # `decode_image` either reads what Pillow cannot, or reports the cause
        return np.asarray(decode_image(content).samples), None


def _read_palette(image: Image.Image) -> np.ndarray:
    """Return RGBA of shape (1, 256, 4)."""
    strip = image.crop((0, 0, _PALETTE_SIZE, 1))
    strip.putdata(range(_PALETTE_SIZE))
    return np.asarray(strip.convert("RGBA"))


def _remove_alpha(samples: np.ndarray) -> np.ndarray:
    """Read a mask that was painted on a transparent layer: transparent pixels are 0, and all-black paint is 255."""
    if samples.shape[2] not in (2, 4):
        return samples
    color = samples[..., :-1]
    alpha = samples[..., -1:]
    if alpha.all():
        return color
    foreground = color if color.any() else 255
    return np.where(alpha >= _MIN_OPAQUE_ALPHA, foreground, 0).astype(np.uint8)
