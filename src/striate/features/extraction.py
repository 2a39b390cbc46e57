"""Selecting the backend of a frozen backbone, and the pass that takes images through it and the feature cache."""

import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import PIL

from striate.artifacts.manifest import Pooling
from striate.concurrency import get_cpu_count, map_in_threads
from striate.data.scan import APPEARANCE_DTYPE, NULL_ENCODER, Encoder, ProgressCallback, ScanResult, scan_images
from striate.data.thumbnail import has_thumbnail
from striate.distributed import all_gather_bytes, all_gather_json, broadcast_from_rank_zero
from striate.environment import get_rank, get_world_size, is_float32_forced, should_try_gpu
from striate.features.cache import FeatureCache
from striate.features.compiled_backbone import BackboneRequest, CompiledBackbone, read_cached_backbone
from striate.features.extractor import MIN_IMAGES_PER_CHUNK, FeatureExtractor
from striate.features.image_cache import create_changed_image_error
from striate.inference.backend import ONNX_RUNTIME_VERSION, OnnxBackend
from striate.io.bit_depth import SampleRange
from striate.io.image import ImageSource
from striate.logging import log_info
from striate.models.weights_source import WeightsSource
from striate.transforms.preprocessing import Preprocessing

# Increment when a file would decode to different pixels, or the layout of a scan's entries changes.
DECODER_VERSION = 3
TIMED_ITEMS_PER_CORE = 4


def open_extractor(
    source: WeightsSource, input_size: int, device_name: str, image_count: int, pooling: Pooling = "mean"
) -> FeatureExtractor:
    """Load a frozen backbone on the backend that finishes soonest.

    On the CPU, features come from the very graph that is saved, which is int8 where that is accurate. On a GPU they
    come from PyTorch in half precision, and the saved graph is float32, which they match within rounding.

    Args:
        source: The architecture and its weights.
        input_size: The side of the square input in pixels. It is ignored if `pooling` is `none`.
        device_name: As `select_device` takes it.
        image_count: The expected number of forward passes. With few, `auto` stays on the CPU.
        pooling: `none` gives feature maps. Any other value yields to the source's `required_pooling`.
    """
    if pooling != "none":
        pooling = source.required_pooling or pooling
    if should_try_gpu(device_name, image_count):
        from striate.features.torch_extractor import open_gpu_extractor

        extractor = open_gpu_extractor(BackboneRequest(source, input_size, pooling, allow_int8=False), device_name)
        if extractor is not None:
            return extractor
    backbone = load_compiled_backbone(BackboneRequest(source, input_size, pooling, allow_int8=not is_float32_forced()))
    return FeatureExtractor(
        backend=OnnxBackend(backbone.graph),
        config=backbone.config,
        feature_count=backbone.feature_count,
        cache_key=f"{backbone.checksum} onnxruntime {ONNX_RUNTIME_VERSION}",
        load_backbone=lambda: backbone,
    )


def load_compiled_backbone(request: BackboneRequest) -> CompiledBackbone:
    """Return the backbone from the cache. If it is missing or damaged there, compile it, which imports torch.

    Raises:
        InvalidParameterError: The network has no layers to take features from.
        ExportError: The network cannot be converted to ONNX, or its graph does not match it.
    """
    backbone = read_cached_backbone(request)
    if backbone is not None:
        return backbone
    log_info(f"Compiling {request.source.name} (once only).")
    from striate.features.compilation import compile_request

    return compile_request(request)


def open_feature_cache(preprocessing: Preprocessing, *key: object) -> FeatureCache:
    """Open the cache for rows computed from images under `preprocessing`. `repr(key)` identifies the computation."""
    return FeatureCache((DECODER_VERSION, PIL.__version__, preprocessing, *key))


def extract_features(
    sources: Sequence[ImageSource],
    preprocessing: Preprocessing,
    extractor: FeatureExtractor | None,
    title: str,
    *,
    select_value_range: bool = False,
    require_readable: bool = False,
    on_progress: ProgressCallback | None = None,
) -> ScanResult:
    """Compute each image's fingerprint and pooled features, or restore them from the cache.

    Under `torchrun`, each process scans a part of `sources` and every process returns the whole result.

    Args:
        sources: The images.
        preprocessing: Must produce squares.
        extractor: None computes fingerprints only.
        title: The label of the progress bar.
        select_value_range: Replace `preprocessing.value_range` by one that fits the high-bit-depth images.
        require_readable: For images that an earlier scan has read. Raise instead of recording an unreadable one.
        on_progress: See `scan_images`. The counts are those of this process.

    Raises:
        TrainingError: `require_readable` is set and an image cannot be read.
    """
    local_sources = sources[get_rank() :: get_world_size()]
    encoder = _limit_chunk_size(extractor.encoder, len(local_sources)) if extractor else NULL_ENCODER
    # Fingerprinting an array costs less than reading its entry from disk.
    needs_cache = extractor is not None or not all(isinstance(source, np.ndarray) for source in sources)
    # The scan adds the value range to the key of each image that depends on it.
    cache_preprocessing = preprocessing.copy_value_range(Preprocessing(preprocessing.size))
    network_key = extractor.cache_key if extractor else None
    with open_feature_cache(cache_preprocessing, network_key) if needs_cache else nullcontext() as cache:
        local_result = scan_images(
            local_sources,
            preprocessing,
            encoder,
            cache=cache,
            title=title,
            fit_value_range=_fit_global_value_range if select_value_range else None,
            on_progress=on_progress,
            with_keypoints=True,
        )
    result = _gather_results(local_result, len(sources))
    if require_readable and result.errors:
        index = min(result.errors)
        raise create_changed_image_error(sources[index], result.errors[index])
    return result


def measure_seconds_per_item[Item](function: Callable[[Item], object], items: Sequence[Item]) -> float:
    """Time `function` on an even sample of `items` with every core busy. All processes get rank 0's figure."""
    sample = items[:: len(items) // (TIMED_ITEMS_PER_CORE * get_cpu_count()) + 1]
    start_time = time.monotonic()
    list(map_in_threads(function, sample))
    return broadcast_from_rank_zero((time.monotonic() - start_time) / len(sample))


def _limit_chunk_size(encoder: Encoder, image_count: int) -> Encoder:
    """Halve the batch size until every core has a chunk. One thread decodes each, so fewer would leave cores idle."""
    batch_size = encoder.batch_size
    while batch_size * get_cpu_count() > image_count and batch_size >= 2 * MIN_IMAGES_PER_CHUNK:
        batch_size //= 2
    return replace(encoder, batch_size=batch_size)


def _fit_global_value_range(preprocessing: Preprocessing, local_ranges: Sequence[SampleRange]) -> Preprocessing:
    gathered = all_gather_json(local_ranges)
    return preprocessing.fit_value_range([SampleRange(*fields) for ranges in gathered for fields in ranges])


def _gather_results(local_result: ScanResult, image_count: int) -> ScanResult:
    """Interleave the processes' results back into the order of the sources."""
    world_size = get_world_size()
    if world_size == 1:
        return local_result
    entries = np.empty(image_count, local_result.entries.dtype)
    for rank, content in enumerate(all_gather_bytes(local_result.entries.tobytes())):
        entries[rank::world_size] = np.frombuffer(content, entries.dtype)
    appearances = np.zeros(image_count, APPEARANCE_DTYPE)
    is_stored = has_thumbnail(entries["fingerprint"]["size"])
    local_content = local_result.appearances[is_stored[get_rank() :: world_size]].tobytes()
    for rank, content in enumerate(all_gather_bytes(local_content)):
        appearances[rank::world_size][is_stored[rank::world_size]] = np.frombuffer(content, APPEARANCE_DTYPE)
    errors = {
        rank + local_index * world_size: reason
        for rank, local_errors in enumerate(all_gather_json(list(local_result.errors.items())))
        for local_index, reason in local_errors
    }
    cache_hit_count = sum(all_gather_json(local_result.cache_hit_count))
    return replace(
        local_result, entries=entries, appearances=appearances, errors=errors, cache_hit_count=cache_hit_count
    )
