"""How long the steps of training on a frozen backbone take on this machine. Every rank gets the same estimates."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from striate.artifacts.manifest import Pooling
from striate.concurrency import get_cpu_count
from striate.data.scan import scan_images
from striate.distributed import broadcast_from_rank_zero
from striate.environment import get_world_size
from striate.estimators import kernel_ridge
from striate.estimators.ood import get_reference_count
from striate.features.compiled_backbone import BackboneRequest, is_backbone_cached
from striate.features.extraction import extract_features
from striate.features.extractor import MIN_IMAGES_PER_CHUNK, FeatureExtractor
from striate.io.image import ImageSource
from striate.logging import silence_logging
from striate.models.catalog import find_catalog_entry
from striate.models.weights_source import WeightsSource
from striate.transforms.preprocessing import Preprocessing

# A timed sample grows by this factor until it takes long enough to outweigh the scan's fixed costs.
SAMPLE_GROWTH_FACTOR = 4
MIN_SAMPLE_SECONDS = 0.2
MAX_SAMPLE_CHUNKS = 128
# Tracing, quantizing and verifying a backbone, once torch is imported.
MIN_COMPILE_SECONDS = 2.0
COMPILED_PARAMETERS_PER_SECOND = 3e6
# Building the graph and the report, and writing the files.
SAVE_SECONDS = 1.0
AUDIT_SECONDS_PER_IMAGE = 1e-4
# The search for related images, on one core. It takes three times as long where every image has copies.
SEARCH_SECONDS_PER_IMAGE = 8e-4
# Much of that search holds the GIL.
MAX_SEARCH_SPEEDUP = 2
BENCHMARK_MATRIX_SIZE = 384
# Longer than a scheduler's time slice, so that the speed reflects the machine's other load.
BENCHMARK_SECONDS = 0.06
# Factorizations and elementwise passes reach about this fraction of the speed of a matrix product.
LINEAR_ALGEBRA_EFFICIENCY = 0.5


@dataclass(frozen=True)
class ScanSpeed:
    """Seconds per image: with the feature cache as it is, and for an image that is not in it."""

    seconds_per_image: float
    uncached_seconds_per_image: float


def measure_scan_speed(
    sources: Sequence[ImageSource], size: int, extractor: FeatureExtractor | None, *, use_cache: bool = True
) -> ScanSpeed:
    """Time the scan of a random sample. With `use_cache`, the work is not lost, and cached images count as free."""
    if not sources:
        return ScanSpeed(0.0, 0.0)
    # The seed varies, or the images of an earlier measurement would make the whole set seem cached.
    generator = np.random.default_rng(broadcast_from_rank_zero(time.time_ns()))
    chunk_size = extractor.encoder.batch_size if extractor else MIN_IMAGES_PER_CHUNK
    sample_size = 2 * get_cpu_count() * get_world_size() * chunk_size
    while True:
        indices = generator.choice(len(sources), min(sample_size, len(sources)), replace=False)
        sample = [sources[index] for index in indices.tolist()]
        start_time = time.monotonic()
        with silence_logging():
            if use_cache or extractor is None:
                scan = extract_features(sample, Preprocessing(size), extractor, title="")
            else:
                scan = scan_images(sample[:: get_world_size()], Preprocessing(size), extractor.encoder)
        seconds = broadcast_from_rank_zero(time.monotonic() - start_time)
        if seconds >= MIN_SAMPLE_SECONDS or sample_size >= min(len(sources), MAX_SAMPLE_CHUNKS * chunk_size):
            return ScanSpeed(seconds / len(indices), seconds / max(len(indices) - scan.cache_hit_count, 1))
        sample_size *= SAMPLE_GROWTH_FACTOR


def estimate_compile_seconds(source: WeightsSource, size: int, pooling: Pooling = "mean") -> float:
    """Return a low estimate of the time to compile a backbone, or 0 if it is in the cache."""
    pooling = source.required_pooling or pooling
    requests = [BackboneRequest(source, size, pooling, allow_int8) for allow_int8 in (True, False)]
    if broadcast_from_rank_zero(any(map(is_backbone_cached, requests))):
        return 0.0
    entry = find_catalog_entry(source.name)
    parameter_count = entry.parameter_count if entry else 0
    return MIN_COMPILE_SECONDS + parameter_count / COMPILED_PARAMETERS_PER_SECOND


def estimate_head_seconds(image_count: int, feature_count: int, class_count: int) -> float:
    """Return the time of `fit_frozen_classifier`, from its float64 operation count and a timed matrix product."""
    alpha_count = len(kernel_ridge.RIDGE_ALPHAS)
    if image_count <= kernel_ridge.MAX_EXACT_IMAGES:
        inducing_count = image_count
        # The search for alpha usually ends after two inversions.
        solver_operations = 2 * 8 / 3 * image_count**3
    else:
        inducing_count = kernel_ridge.get_inducing_count(image_count, class_count)
        solve_count = kernel_ridge.NYSTROM_FOLD_COUNT + alpha_count
        solver_operations = image_count * inducing_count**2 + solve_count * inducing_count**3
    reference_count = min(image_count, get_reference_count(class_count))
    # A float32 multiply-add counts as one operation, since it takes half the time of a float64 one.
    kernel_operations = image_count * inducing_count * feature_count
    ood_operations = reference_count**2 * (feature_count + 8 / 3 * reference_count)
    operation_count = solver_operations + kernel_operations + ood_operations
    return operation_count / (LINEAR_ALGEBRA_EFFICIENCY * _measure_operations_per_second())


def _measure_operations_per_second() -> float:
    left, right = np.ones((2, BENCHMARK_MATRIX_SIZE, BENCHMARK_MATRIX_SIZE))
    np.matmul(left, right)  # starts the BLAS threads
    product_count = 0
    seconds = 0.0
    start_time = time.perf_counter()
    while seconds < BENCHMARK_SECONDS:
        np.matmul(left, right)
        product_count += 1
        seconds = time.perf_counter() - start_time
    return broadcast_from_rank_zero(product_count * 2 * BENCHMARK_MATRIX_SIZE**3 / seconds)
