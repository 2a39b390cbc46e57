"""Decoded images and feature maps that stay in GPU memory where they fit, and in a host buffer otherwise."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from striate.features.buffer import FeatureBuffer, RowSpec
from striate.features.image_cache import DecodedImageCache
from striate.models.backbone import to_float_images
from striate.models.device import Device

# The fraction of a GPU's free memory that one cache may take. The rest is for activations.
MAX_FREE_MEMORY_FRACTION = 0.25
UPLOAD_CHUNK_BYTES = 2**25


def try_allocate_on_gpu(shape: Sequence[int], dtype: torch.dtype, device: Device) -> Tensor | None:
    """Return an uninitialized tensor on a CUDA `device`, or None if it is too large or the device is not CUDA."""
    if device.type != "cuda":
        return None
    gpu = device.torch_device
    reusable_bytes = torch.cuda.memory_reserved(gpu) - torch.cuda.memory_allocated(gpu)
    free_bytes = torch.cuda.mem_get_info(gpu)[0] + reusable_bytes
    if math.prod(shape) * dtype.itemsize > MAX_FREE_MEMORY_FRACTION * free_bytes:
        return None
    try:
        return torch.empty(tuple(shape), dtype=dtype, device=gpu)
    except torch.OutOfMemoryError:  # Another process took the memory after it was measured.
        return None


class DeviceImageCache:
    """Serves a `DecodedImageCache` as tensors on a device, from one copy in GPU memory if it fits."""

    def __init__(self, images: DecodedImageCache, device: Device) -> None:
        self._images = images
        self._device = device
        size = images.preprocessing.size
        self._device_pixels = try_allocate_on_gpu((len(images), size, size, 3), torch.uint8, device)
        if self._device_pixels is not None:
            chunk_size = max(1, UPLOAD_CHUNK_BYTES // (3 * size * size))
            for start in range(0, len(images), chunk_size):
                stop = min(start + chunk_size, len(images))
                # A blocking copy, so that chunks do not accumulate in pinned memory.
                self._device_pixels[start:stop].copy_(torch.from_numpy(images[np.arange(start, stop)]))

    @property
    def is_on_device(self) -> bool:
        """Whether the pixels are in GPU memory."""
        return self._device_pixels is not None

    def load_images(self, indices: np.ndarray, channel_count: int = 3) -> Tensor:
        """Return the first `channel_count` channels as float32 (N, channel_count, size, size), from 0 to 255."""
        if self._device_pixels is None:
            return to_float_images(self._device.to_tensor(self._images[indices][..., :channel_count]))
        pixels = self._device_pixels.index_select(0, self._device.to_tensor(indices))
        return to_float_images(pixels[..., :channel_count])


def get_feature_row_spec(example: Tensor) -> RowSpec:
    """Return how a host buffer stores one row of (N, C, H, W) feature maps like `example`.

    Rows are channels-last. NumPy has no bfloat16, so values are stored as integers of the same width.
    """
    _, channel_count, height, width = example.shape
    return RowSpec((height, width, channel_count), f"i{example.dtype.itemsize}")


class FeatureMapCache:
    """Slots of feature maps with the shape and dtype of `example`. Threads may write different slots at once.

    Args:
        slot_count: The number of slots.
        example: Feature maps of shape (N, C, H, W).
        device: Where `read` returns its result.
        storage: A (slot_count, H, W, C) tensor on `device` to keep the slots in, instead of a `FeatureBuffer`.
    """

    def __init__(self, slot_count: int, example: Tensor, device: Device, storage: Tensor | None = None) -> None:
        self.is_filled = np.zeros(slot_count, bool)
        self._device = device
        self._dtype = example.dtype
        self._storage = FeatureBuffer(slot_count, [get_feature_row_spec(example)]) if storage is None else storage

    @property
    def is_on_device(self) -> bool:
        """Whether the slots are in GPU memory."""
        return isinstance(self._storage, Tensor)

    def write(self, slots: np.ndarray, feature_maps: Tensor) -> None:
        """Store (len(slots), C, H, W) feature maps."""
        rows = feature_maps.permute(0, 2, 3, 1)
        if isinstance(self._storage, Tensor):
            self._storage.index_copy_(0, self._device.to_tensor(slots), rows)
        else:
            integer_dtype = torch.int16 if self._dtype.itemsize == 2 else torch.int32
            self._storage.write(slots, [rows.contiguous().cpu().view(integer_dtype).numpy()])
        self.is_filled[slots] = True

    def read(self, slots: np.ndarray) -> Tensor:
        """Return a copy of filled slots, as (len(slots), C, H, W) in channels-last memory format."""
        if isinstance(self._storage, Tensor):
            rows = self._storage.index_select(0, self._device.to_tensor(slots))
        else:
            rows = self._device.to_tensor(self._storage.read(slots)[0]).view(self._dtype)
        return rows.permute(0, 3, 1, 2)
