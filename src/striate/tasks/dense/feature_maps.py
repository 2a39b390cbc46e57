"""The frozen backbone's feature maps of many views: standardized, quantized to int8, and kept for several epochs."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from itertools import batched

import numpy as np
import torch
from torch import Tensor, nn

from striate.concurrency import limit_blas_threads, map_in_threads
from striate.features.buffer import EMPTY_KEY, FeatureBuffer, RowSpec
from striate.features.torch_extractor import FEATURE_MAP_BATCH_SIZE
from striate.inference.backend import Backend
from striate.io.image import Size
from striate.models.device import Device
from striate.models.fpn import MAX_STANDARD_SCORE
from striate.tasks.dense.graph import get_feature_map_name
from striate.tasks.dense.model import DenseHead
from striate.tasks.dense.targets import ViewTarget
from striate.tasks.dense.views import View
from striate.training.device_cache import try_allocate_on_gpu

MAX_INT8 = 127
INT8_LEVELS_PER_STD = MAX_INT8 / MAX_STANDARD_SCORE


def get_row_specs(head: DenseHead, window_size: Size) -> list[RowSpec]:
    """Return the shape and dtype of one view's stored map at each of the head's strides."""
    width, height = window_size
    return [
        RowSpec((height // stride, width // stride, channels), np.int8)
        for stride, channels in head.channels_by_stride.items()
    ]


def dequantize_maps(quantized_maps: Sequence[Tensor], dtype: torch.dtype) -> list[Tensor]:
    """Convert int8 maps of shape (B, h, w, C) to standardized maps of shape (B, C, h, w)."""
    return [quantized.to(dtype).div_(INT8_LEVELS_PER_STD).permute(0, 3, 1, 2) for quantized in quantized_maps]


class ViewFeatureCache(ABC):
    """Slots that each hold the maps and the target of one view.

    Args:
        head: Its standardization must be fitted already.
        render_view: Maps a view index to a view of `window_size`. It is called from many threads.

    Attributes:
        view_indices: The view in each slot, or `EMPTY_KEY`.
    """

    def __init__(
        self, head: DenseHead, render_view: Callable[[int], View], window_size: Size, slot_count: int, device: Device
    ) -> None:
        self.view_indices = np.full(slot_count, EMPTY_KEY)
        self._head = head
        self._render_view = render_view
        self._device = device
        self._row_specs = get_row_specs(head, window_size)
        self._targets: dict[int, ViewTarget] = {}

    def fill_slots(self, slots: Sequence[int], view_indices: Sequence[int]) -> Iterator[int]:
        """Compute each view into its slot, and yield how many are done so far."""
        self.view_indices[slots] = EMPTY_KEY
        with limit_blas_threads():
            targets = self._store_views(slots, view_indices)
            for position, target in enumerate(targets):
                self._targets[slots[position]] = target
                self.view_indices[slots[position]] = view_indices[position]
                yield position + 1

    def get_targets(self, slots: np.ndarray) -> list[ViewTarget]:
        """Return the targets of filled slots."""
        return [self._targets[slot] for slot in slots]

    @abstractmethod
    def read_maps(self, slots: np.ndarray) -> list[Tensor]:
        """Return int8 maps of shape (len(slots), h, w, C) on the device, one per stride."""

    @abstractmethod
    def _store_views(self, slots: Sequence[int], view_indices: Sequence[int]) -> Iterator[ViewTarget]:
        """Write each view's maps, and then yield its target, in order."""


class OnnxFeatureCache(ViewFeatureCache):
    """For the CPU: each core renders a view, runs the backbone's graph on it, and quantizes the result in NumPy."""

    def __init__(
        self,
        backend: Backend,
        head: DenseHead,
        render_view: Callable[[int], View],
        window_size: Size,
        slot_count: int,
        device: Device,
    ) -> None:
        super().__init__(head, render_view, window_size, slot_count, device)
        self._backend = backend
        self._buffer = FeatureBuffer(slot_count, self._row_specs)
        self._means = [layer.mean.numpy() for layer in head.get_standardizations()]
        self._scales = [INT8_LEVELS_PER_STD * layer.inverse_std.numpy() for layer in head.get_standardizations()]

    def read_maps(self, slots: np.ndarray) -> list[Tensor]:
        return [torch.from_numpy(rows) for rows in self._buffer.read(slots)]

    def _store_views(self, slots: Sequence[int], view_indices: Sequence[int]) -> Iterator[ViewTarget]:
        return map_in_threads(lambda pair: self._store_view(*pair), zip(slots, view_indices))

    def _store_view(self, slot: int, view_index: int) -> ViewTarget:
        pixels, target = self._render_view(view_index)
        outputs = self._backend(pixels[None])
        feature_maps = [outputs[get_feature_map_name(stride)][0] for stride in self._head.strides]
        for feature_map, mean, scale in zip(feature_maps, self._means, self._scales):
            feature_map -= mean
            feature_map *= scale
            np.rint(feature_map, out=feature_map).clip(-MAX_INT8, MAX_INT8, out=feature_map)
        self._buffer.write(slot, feature_maps)
        return target


class TorchFeatureCache(ViewFeatureCache):
    """For a GPU: the cores render views, and the device runs the backbone on batches of them and quantizes the result.

    The maps stay in the device's memory if they fit, and otherwise go to a `FeatureBuffer`.

    Args:
        features: A `FeatureModule` on `device`, in evaluation mode.
    """

    def __init__(
        self,
        features: nn.Module,
        head: DenseHead,
        render_view: Callable[[int], View],
        window_size: Size,
        slot_count: int,
        device: Device,
    ) -> None:
        super().__init__(head, render_view, window_size, slot_count, device)
        self._features = features
        self._batch_size = FEATURE_MAP_BATCH_SIZE
        self._value_counts = [math.prod(spec.shape) for spec in self._row_specs]
        # One row holds all strides of a view, so that either all of them fit on the device or none does.
        row_length = sum(self._value_counts)
        device_rows = try_allocate_on_gpu((slot_count, row_length), torch.int8, device)
        self._rows = (
            FeatureBuffer(slot_count, [RowSpec((row_length,), np.int8)]) if device_rows is None else device_rows
        )

    def read_maps(self, slots: np.ndarray) -> list[Tensor]:
        if isinstance(self._rows, Tensor):
            rows = self._rows.index_select(0, self._device.to_tensor(slots))
        else:
            rows = self._device.to_tensor(self._rows.read(slots)[0])
        parts = rows.split(self._value_counts, dim=1)
        return [part.unflatten(1, spec.shape).contiguous() for part, spec in zip(parts, self._row_specs)]

    def _store_views(self, slots: Sequence[int], view_indices: Sequence[int]) -> Iterator[ViewTarget]:
        for batch in batched(zip(slots, map_in_threads(self._render_view, view_indices)), FEATURE_MAP_BATCH_SIZE):
            batch_slots = np.array([slot for slot, _ in batch])
            rows = self._compute_rows(np.stack([view.pixels for _, view in batch]))
            if isinstance(self._rows, Tensor):
                self._rows[self._device.to_tensor(batch_slots)] = rows
            else:
                self._rows.write(batch_slots, [rows.cpu().numpy()])
            yield from (view.target for _, view in batch)

    def _compute_rows(self, pixels: np.ndarray) -> Tensor:
        """Return int8 rows for uint8 (B, H, W, 3) pixels, halving the batch size while the device is out of memory."""
        while True:
            try:
                starts = range(0, len(pixels), self._batch_size)
                return torch.cat([self._run_backbone(pixels[start : start + self._batch_size]) for start in starts])
            except torch.OutOfMemoryError:
                if self._batch_size == 1:
                    raise
                self._batch_size //= 2

    def _run_backbone(self, pixels: np.ndarray) -> Tensor:
        # cuDNN benchmarks each new shape, so a short batch is padded to a power of two.
        padded_count = 2 ** math.ceil(math.log2(len(pixels)))
        padded_pixels = pixels if padded_count == len(pixels) else np.resize(pixels, (padded_count, *pixels.shape[1:]))
        with self._device.activate(), torch.no_grad():
            with self._device.autocast():
                raw_maps = self._features(self._device.to_tensor(padded_pixels))[-len(self._head.strides) :]
            rows = [
                layer(raw_map[: len(pixels)].float()).mul_(INT8_LEVELS_PER_STD).round_().to(torch.int8).flatten(1)
                for layer, raw_map in zip(self._head.standardizations, raw_maps)
            ]
        return torch.cat(rows, dim=1)
