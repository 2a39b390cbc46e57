"""A compiled backbone on the training device."""

from collections.abc import Callable
from functools import cached_property
from typing import Self

import numpy as np

from striate.environment import is_float32_forced
from striate.features.compilation import FeatureModule, load_torch_backbone
from striate.features.compiled_backbone import FEATURE_STRIDES, BackboneRequest, CompiledBackbone
from striate.features.extraction import load_compiled_backbone
from striate.inference.backend import Backend, OnnxBackend
from striate.inference.torch_backend import TorchBackend
from striate.io.image import Size
from striate.models.device import Device
from striate.models.weights_source import WeightsSource
from striate.tasks.dense.feature_maps import OnnxFeatureCache, TorchFeatureCache, ViewFeatureCache
from striate.tasks.dense.geometry import MIN_WINDOW_SIZE
from striate.tasks.dense.graph import get_feature_map_name
from striate.tasks.dense.model import DenseHead
from striate.tasks.dense.views import View


class FrozenBackbone:
    """On the CPU it runs as the very graph that is saved. On a GPU it runs in torch, and that graph is float32."""

    def __init__(self, compiled: CompiledBackbone, device: Device) -> None:
        self.compiled = compiled
        self.device = device

    @classmethod
    def load(cls, source: WeightsSource, device: Device) -> Self:
        """Read the backbone from the cache, or else compile and verify it.

        Raises:
            InvalidParameterError: The network has no feature maps at the required strides.
            ExportError: It cannot be saved as ONNX.
        """
        request = BackboneRequest(source, 0, "none", allow_int8=device.is_cpu and not is_float32_forced())
        return cls(load_compiled_backbone(request), device)

    @cached_property
    def features(self) -> FeatureModule:
        """The backbone in torch, on the device."""
        return self.device.move_module(FeatureModule(load_torch_backbone(self.compiled))).eval()

    @cached_property
    def backend(self) -> Backend:
        """Maps pixels to raw feature maps."""
        if self.device.is_cpu:
            return OnnxBackend(self.compiled.graph)
        return TorchBackend(self.features, self.features.output_names, self.device, use_autocast=True)

    def count_channels(self, min_stride: int) -> dict[int, int]:
        """Return the number of channels at each stride from `min_stride` up."""
        outputs = self.backend(np.zeros((1, MIN_WINDOW_SIZE, MIN_WINDOW_SIZE, 3), np.uint8))
        strides = [stride for stride in FEATURE_STRIDES if stride >= min_stride]
        return {stride: outputs[get_feature_map_name(stride)].shape[3] for stride in strides}

    def create_cache(
        self, head: DenseHead, render_view: Callable[[int], View], window_size: Size, slot_count: int
    ) -> ViewFeatureCache:
        """Return an empty cache that this backbone fills. The arguments are those of `ViewFeatureCache`."""
        if self.device.is_cpu:
            return OnnxFeatureCache(self.backend, head, render_view, window_size, slot_count, self.device)
        return TorchFeatureCache(self.features, head, render_view, window_size, slot_count, self.device)
