"""Conversion of the values that a Python caller passes as images. Neither torch nor pandas is imported.

One image is a path, a file's content, a binary file object, a PIL image, or an array or tensor. The layout of an
array or tensor follows from its shape, where an axis of at most 4 elements may be the channels:

    (H, W)                          one gray image
    (H, W, 1 to 4)                  one image, channels last
    (1 or 3, H, W)                  one image, channels first
    (N, H, W) with N above 4        a batch of gray images
    (N, H, W, C), (N, C, H, W)      a batch

Two shapes are ambiguous and refused. (2 or 4, H, W) is one image or a batch, unless the number of images is known.
(3, H, 1 to 4) has its channels first or last.
"""

import itertools
import math
import os
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from striate.errors import InvalidParameterError, InvalidTypeError
from striate.io.image import ImageSource

IMAGE_SUFFIXES = frozenset(
    ".jpg .jpeg .jpe .jfif .mpo .png .apng .bmp .gif .webp".split()
    + ".ppm .pgm .pbm .pnm .tif .tiff .avif .heic .heif .jp2 .dcm .dicom".split()
)
MAX_CHANNELS = 4
# The number of cells of each DataFrame column that decide whether it holds images.
INSPECTED_CELL_COUNT = 50

_GLOB_CHARACTERS = frozenset("*?[")
_NUMPY_FLOAT_DTYPES = ("torch.float16", "torch.float32", "torch.float64")


def to_image_source(value: Any) -> ImageSource:
    """Convert one image to what `decode_image` accepts.

    `~` is expanded, a file object is read from its start, and channels are moved to the last axis.

    Raises:
        InvalidTypeError: `value` is not an image.
        InvalidParameterError: The shape of an array fits no layout of one image, or is ambiguous.
    """
    if isinstance(value, str | os.PathLike):
        return _expand_path(value)
    if isinstance(value, Image.Image):
        return value
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value)
    if _is_numeric_array(value):
        return _move_channels_last(_to_numpy(value))
    if _is_file_object(value):
        return _read_file_object(value)
    raise InvalidTypeError(
        "An image must be a path, bytes, a binary file object, a PIL image, an array or a tensor, "
        f"got {type(value).__name__} {value!r:.60}."
    )


def is_single_image(value: Any) -> bool:
    """Return whether `value` stands for one image, as opposed to a batch, a collection, a directory or a glob pattern.

    Raises:
        InvalidParameterError: The shape of an array is ambiguous.
    """
    if isinstance(value, str | os.PathLike):
        path = _expand_path(value)
        is_pattern = not _GLOB_CHARACTERS.isdisjoint(str(path))
        return os.path.isfile(path) or not (is_pattern or os.path.isdir(path))  # noqa: PTH112, PTH113
    return not _is_collection(value)


def iterate_images(value: Any, expected_count: int | None = None) -> Iterator[ImageSource]:
    """Convert one image, a batch, a DataFrame or an iterable of images, lazily and in order.

    Directories and glob patterns are yielded as paths, without being listed.

    Args:
        value: The images. A DataFrame gives the column that `find_image_column` selects.
        expected_count: The number of images, where labels give it. It decides whether a 3-D array is one image or a
            batch of gray images, and is not checked otherwise.

    Raises:
        InvalidTypeError: `value` or one of its items is not an image.
        InvalidParameterError: A shape or the image column is ambiguous.
    """
    if is_dataframe(value):
        value = value[find_image_column(value)]
    if not _is_collection(value, expected_count):
        return iter([to_image_source(value)])
    return map(to_image_source, value)


def is_dataframe(value: Any) -> bool:
    """Return whether `value` is a pandas DataFrame, or a table with the same `columns` and indexing."""
    return hasattr(type(value), "columns") and hasattr(value, "__getitem__")


def find_image_column(frame: Any, exclude: Collection[Hashable] = ()) -> Hashable:
    """Return the name of the one column of a DataFrame in which most cells are images or paths of image files.

    Args:
        frame: The DataFrame.
        exclude: Columns with another role, such as the labels.

    Raises:
        InvalidParameterError: No column or several columns qualify. The message lists them.
    """
    column_names = list(frame.columns)
    if len(set(column_names)) < len(column_names):
        raise InvalidParameterError(f"The DataFrame's column names must be unique, got {column_names}.")
    image_columns = [name for name in column_names if name not in exclude and _is_image_column(frame[name])]
    if len(image_columns) == 1:
        return image_columns[0]
    if image_columns:
        raise InvalidParameterError(
            f"The DataFrame must have one column of image paths or images, but has {len(image_columns)}: "
            f"{image_columns}. Pass one of them, such as frame[{image_columns[0]!r}], or drop the others."
        )
    raise InvalidParameterError(
        f"The DataFrame must have a column of image paths or images, but none of {column_names} holds them."
    )


def _is_image_column(column: Iterable[Any]) -> bool:
    cells = (cell for cell in column if not _is_missing(cell))
    is_image = [_is_image_cell(cell) for cell in itertools.islice(cells, INSPECTED_CELL_COUNT)]
    return sum(is_image) > len(is_image) / 2


def _is_missing(cell: Any) -> bool:
    return cell is None or type(cell).__name__ == "NAType" or (isinstance(cell, float) and math.isnan(cell))


def _is_image_cell(cell: Any) -> bool:
    if isinstance(cell, str | os.PathLike):
        path = _expand_path(cell)
        return path.suffix.lower() in IMAGE_SUFFIXES or os.path.isfile(path)  # noqa: PTH113
    if _is_numeric_array(cell):
        return len(cell.shape) >= 2
    return isinstance(cell, Image.Image | bytes | bytearray | memoryview) or _is_file_object(cell)


def _expand_path(path: str | os.PathLike[str]) -> Path:
    # `Path.expanduser` raises for a file name such as `~draft.jpg`, which names no user.
    return Path(os.path.expanduser(os.fsdecode(path)))  # noqa: PTH111


def _is_collection(value: Any, expected_count: int | None = None) -> bool:
    if isinstance(value, str | os.PathLike | bytes | bytearray | memoryview | Image.Image | Mapping):
        return False
    if _is_numeric_array(value):
        return _is_batch_shape(tuple(value.shape), expected_count)
    return isinstance(value, Iterable) and not _is_file_object(value)


def _is_batch_shape(shape: tuple[int, ...], expected_count: int | None) -> bool:
    if len(shape) != 3:
        return len(shape) == 4
    if expected_count == 1:
        return min(shape[0], shape[2]) > MAX_CHANNELS
    if shape[0] == expected_count:
        return True
    if shape[2] <= MAX_CHANNELS or shape[0] in (1, 3):
        return False
    if shape[0] in (2, 4):
        raise InvalidParameterError(
            f"An array of shape {shape} is ambiguous: it may be {shape[0]} gray images, or one image with {shape[0]} "
            "channels. Pass list(array) for the former, or [array] for the latter."
        )
    return True


def _move_channels_last(array: np.ndarray) -> np.ndarray:
    if array.ndim == 2:
        return array
    if array.ndim != 3 or min(array.shape[0], array.shape[2]) > MAX_CHANNELS:
        raise InvalidParameterError(
            "An image array must have shape (H, W), (H, W, C) or (C, H, W) with at most "
            f"{MAX_CHANNELS} channels, got {array.shape}. A batch has one more leading axis."
        )
    if array.shape[2] > MAX_CHANNELS:
        return np.moveaxis(array, 0, 2)
    if array.shape[0] == 3:
        raise InvalidParameterError(
            f"An image array of shape {array.shape} is ambiguous: its channels may be the first or the last axis. "
            "Pass a PIL image instead, such as Image.fromarray(array) if they are last."
        )
    return array


def _is_numeric_array(value: Any) -> bool:
    """Recognize arrays and tensors of any library. A Series, or an array of paths or objects, is a plain iterable."""
    if not (hasattr(value, "__array__") and hasattr(value, "shape")) or hasattr(value, "iloc") or is_dataframe(value):
        return False
    return len(value.shape) > 0 and getattr(getattr(value, "dtype", None), "kind", "f") in "buif"


def _to_numpy(value: Any) -> np.ndarray:
    if not hasattr(value, "detach"):
        return np.asarray(value)
    tensor = value.detach().cpu()
    if tensor.is_floating_point() and str(tensor.dtype) not in _NUMPY_FLOAT_DTYPES:
        tensor = tensor.float()
    return tensor.numpy()


def _is_file_object(value: Any) -> bool:
    return callable(getattr(value, "read", None))


def _read_file_object(file: Any) -> bytes:
    """Read all of a file, whose position is at the end after `image.save(file)`, and restore the position."""
    if getattr(file, "closed", False):
        raise InvalidParameterError("An image file object must be open, got a closed one.")
    if not isinstance(file.read(0), bytes):
        raise InvalidTypeError("An image file object must be binary, got a text file. Open it with mode 'rb'.")
    if not (hasattr(file, "seekable") and file.seekable()):
        return file.read()
    position = file.tell()
    file.seek(0)
    content = file.read()
    file.seek(position)
    return content
