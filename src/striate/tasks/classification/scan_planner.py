"""Fitting the first scan, the head and the saving into a time budget, by lowering the input size."""

import time
from collections.abc import Callable

import numpy as np

from striate.concurrency import get_cpu_count
from striate.data.classes import collect_classes
from striate.data.thumbnail import MIN_IMAGE_SIDE
from striate.environment import get_world_size
from striate.features.compiled_backbone import BackboneRequest
from striate.features.extraction import open_extractor
from striate.features.extractor import FeatureExtractor
from striate.logging import log_info
from striate.models.weights_source import WeightsSource
from striate.tasks.classification.time_estimates import (
    AUDIT_SECONDS_PER_IMAGE,
    MAX_SEARCH_SPEEDUP,
    SAVE_SECONDS,
    SEARCH_SECONDS_PER_IMAGE,
    estimate_compile_seconds,
    estimate_head_seconds,
    measure_scan_speed,
)
from striate.training.context import TrainingContext
from striate.training.recipe import RescanRequired
from striate.transforms.preprocessing import MAX_STRIDE

MIN_SIZE_UNDER_BUDGET = 64
# The time per image grows more slowly than the area, because decoding does not depend on the input size.
SIZE_COST_EXPONENT = 1.5
PLANNED_BUDGET_FRACTION = 0.9
MIN_WINDOW_SECONDS = 0.5
# Threads finish their chunks in bursts, so a shorter window would misjudge the speed.
MIN_WINDOW_CHUNKS_PER_THREAD = 4
# A scan that is past this fraction finishes, since planning again would cost more than it saves.
MAX_REPLANNED_FRACTION = 0.8
MAX_RESCAN_COUNT = 4


class ScanMonitor:
    """Projects the end of a scan from its recent speed. `update` is a `ScanPlan.on_progress`.

    The speed is the higher of the last two windows', so that one stall does not change the plan.

    Args:
        later_image_count: The images that are scanned after these, at the same speed.
        on_projection: Called at the end of each window with the seconds that the scans still need.
    """

    def __init__(self, later_image_count: int, on_projection: Callable[[float], object]) -> None:
        self._later_image_count = later_image_count
        self._on_projection = on_projection
        self._min_chunk_count = MIN_WINDOW_CHUNKS_PER_THREAD * get_cpu_count()
        # The time and the number of finished images at each report of the current window.
        self._window: list[tuple[float, int]] = []
        self._previous_seconds_per_image = 0.0

    def update(self, finished_count: int, total_count: int) -> None:
        # Ranks report progress at different moments, so they could not take a collective decision here.
        if get_world_size() > 1 or finished_count > MAX_REPLANNED_FRACTION * total_count:
            return
        now = time.monotonic()
        self._window.append((now, finished_count))
        start_time, start_count = self._window[0]
        is_long_enough = now - start_time >= MIN_WINDOW_SECONDS and len(self._window) > self._min_chunk_count
        if not is_long_enough or finished_count == start_count:
            return
        del self._window[:-1]
        window_seconds_per_image = (now - start_time) / (finished_count - start_count)
        seconds_per_image = min(window_seconds_per_image, self._previous_seconds_per_image)
        self._previous_seconds_per_image = window_seconds_per_image
        self._on_projection(seconds_per_image * (total_count - finished_count + self._later_image_count))


class FrozenScanPlanner:
    """Chooses the input size of the first frozen backbone. It chooses again after each `RescanRequired`.

    Args:
        is_resizable: Whether `size` may be lowered.

    Attributes:
        size: The current choice, in pixels.
    """

    def __init__(self, context: TrainingContext, source: WeightsSource, size: int, *, is_resizable: bool) -> None:
        self.size = size
        self._is_resizable = is_resizable
        self._context = context
        self._source = source
        samples = context.dataset.samples
        self._feature_sources = [sample.source for sample in samples if sample.split != "test"]
        self._test_sources = [sample.source for sample in samples if sample.split == "test"]
        self._train_count = context.dataset.split_sizes.get("train", 0)
        self._extractor: FeatureExtractor | None = None
        self._finishing_seconds = 0.0
        self._rescan_count = 0

    @property
    def extractor(self) -> FeatureExtractor:
        """The backbone at `size`, opened on first use."""
        if self._extractor is None:
            image_count = len(self._feature_sources)
            self._extractor = open_extractor(self._source, self.size, self._context.config.device, image_count)
        return self._extractor

    def fit_budget(self) -> ScanMonitor | None:
        """Lower `size` until the measured speed fits the budget, and return what watches the scan, if anything.

        Raises:
            InvalidParameterError: Not even the fastest size fits.
        """
        context = self._context
        if not context.budget.is_limited or not self._train_count:
            return None
        if self._extractor is None:
            context.require_time(estimate_compile_seconds(self._source, self.size) + SAVE_SECONDS)
        initial_size = self.size
        while True:
            self._finishing_seconds = self._estimate_finishing_seconds()
            scan_seconds = self._estimate_scan_seconds()
            available_seconds = PLANNED_BUDGET_FRACTION * context.budget.get_remaining_seconds()
            fitting_sizes = [
                size for size, seconds in scan_seconds.items() if seconds + self._finishing_seconds <= available_seconds
            ]
            size = max(fitting_sizes) if fitting_sizes else min(scan_seconds, key=scan_seconds.__getitem__)
            if size == self.size:
                break
            self._resize(size)
        context.require_time(scan_seconds[size] + self._finishing_seconds)
        if size < initial_size:
            log_info(f"Using {size} px instead of {initial_size} px to fit the time budget, which costs some accuracy.")
        if self._rescan_count >= MAX_RESCAN_COUNT or not fitting_sizes:
            return ScanMonitor(self._val_count, lambda seconds: context.require_time(seconds + self._finishing_seconds))
        return ScanMonitor(self._val_count, self._rescan_if_late)

    @property
    def _val_count(self) -> int:
        return len(self._feature_sources) - self._train_count

    def _resize(self, size: int) -> None:
        if not _is_graph_shared(self._source, self.size, size):
            self._extractor = None
        self.size = size

    def _estimate_finishing_seconds(self) -> float:
        """Return the time of everything after the scan of the training and validation images."""
        samples = self._context.dataset.samples
        head_seconds = estimate_head_seconds(
            self._train_count, self.extractor.feature_count, len(collect_classes(samples))
        )
        test_speed = measure_scan_speed(self._test_sources, self.size, None)
        audit_seconds = len(self._test_sources) * test_speed.seconds_per_image + len(samples) * AUDIT_SECONDS_PER_IMAGE
        searched_count = sum(
            not isinstance(sample.source, np.ndarray) or min(sample.source.shape[:2]) >= MIN_IMAGE_SIDE
            for sample in samples
        )
        audit_seconds += searched_count * SEARCH_SECONDS_PER_IMAGE / min(get_cpu_count(), MAX_SEARCH_SPEEDUP)
        return audit_seconds + head_seconds + SAVE_SECONDS

    def _estimate_scan_seconds(self) -> dict[int, float]:
        """Return the time to compile the backbone and to scan, at the current size and at each lower one."""
        speed = measure_scan_speed(self._feature_sources, self.size, self.extractor)
        seconds_per_image = {self.size: speed.seconds_per_image}
        if self._is_resizable:
            for size in range(self.size - MAX_STRIDE, MIN_SIZE_UNDER_BUDGET - 1, -MAX_STRIDE):
                seconds_per_image[size] = speed.uncached_seconds_per_image * (size / self.size) ** SIZE_COST_EXPONENT
        return {
            size: seconds * len(self._feature_sources) + estimate_compile_seconds(self._source, size)
            for size, seconds in seconds_per_image.items()
        }

    def _rescan_if_late(self, scan_seconds: float) -> None:
        if scan_seconds + self._finishing_seconds > self._context.budget.get_remaining_seconds():
            # The features computed so far are cached, so the next plan may keep this size at no loss.
            self._rescan_count += 1
            raise RescanRequired


def _is_graph_shared(source: WeightsSource, size: int, other_size: int) -> bool:
    """Return whether one compiled graph serves both input sizes."""
    return BackboneRequest(source, size).static_size == BackboneRequest(source, other_size).static_size
