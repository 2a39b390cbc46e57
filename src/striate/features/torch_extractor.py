"""Feature extraction in PyTorch, for GPUs."""

import numpy as np
import xxhash

from striate.features.compilation import (
    FeatureModule,
    compile_request,
    compute_flat_features,
    load_torch_backbone,
    prepare_backbone,
    serialize_weights,
)
from striate.features.compiled_backbone import BackboneRequest, read_cached_backbone
from striate.features.extractor import FeatureExtractor
from striate.graphs.tracing import copy_module_to_cpu
from striate.inference.torch_backend import TorchBackend
from striate.models.device import Device, select_device

# 128 images at 224 px keep a large GPU busy. `TorchBackend` halves a batch that does not fit in memory.
PIXELS_PER_BATCH = 128 * 224**2
MIN_BATCH_SIZE = 8
MAX_BATCH_SIZE = 256
FEATURE_MAP_BATCH_SIZE = 32


def open_gpu_extractor(request: BackboneRequest, device_name: str) -> FeatureExtractor | None:
    """Call `open_torch_extractor` on the named device. Return None if the name resolves to the CPU."""
    device = select_device(device_name)
    return None if device.is_cpu else open_torch_extractor(request, device)


def open_torch_extractor(request: BackboneRequest, device: Device) -> FeatureExtractor:
    """Run the requested backbone on `device`, in batches and under autocast.

    The first batch needs no ONNX graph. If the cache has none, it is traced when `backbone` is first accessed.

    Args:
        request: Should not allow int8, because the features are those of the float32 network, within rounding.
        device: Its `autocast_dtype` is the precision of the forward pass.
    """
    compiled = read_cached_backbone(request)
    prepared = None
    if compiled is not None:
        backbone = load_torch_backbone(compiled)
        weights = compiled.weights
        feature_count = compiled.feature_count
    else:
        prepared = prepare_backbone(request)
        # The backend moves this copy to the device and hooks into it, while the original remains free to be traced.
        backbone = copy_module_to_cpu(prepared.backbone)
        weights = serialize_weights(backbone)
        size = backbone.config.input_size
        feature_count = compute_flat_features(backbone, np.zeros((1, size, size, 3), np.uint8)).shape[1]
    module = FeatureModule(backbone)
    return FeatureExtractor(
        backend=TorchBackend(module, module.output_names, device, _select_batch_size(request), use_autocast=True),
        config=backbone.config,
        feature_count=feature_count,
        cache_key=f"{xxhash.xxh3_128_hexdigest(weights)} {backbone.config} torch {device}",
        load_backbone=lambda: compiled or compile_request(request, prepared),
    )


def _select_batch_size(request: BackboneRequest) -> int:
    if request.pooling == "none":
        return FEATURE_MAP_BATCH_SIZE
    return min(MAX_BATCH_SIZE, max(MIN_BATCH_SIZE, PIXELS_PER_BATCH // request.input_size**2))
