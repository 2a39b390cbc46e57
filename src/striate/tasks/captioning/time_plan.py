"""Fitting a captioner's training into a time budget."""

from collections.abc import Sequence
from dataclasses import dataclass

from striate.distributed import broadcast_from_rank_zero
from striate.features.extraction import measure_seconds_per_item
from striate.features.image_cache import require_unchanged_image
from striate.io.image import ImageSource
from striate.serialization import json_field
from striate.tasks.captioning.regions import RegionFeatureExtractor
from striate.training.context import TrainingContext
from striate.transforms.preprocessing import MAX_STRIDE

MIN_INPUT_SIZE = 96
# The input size is reduced until running the backbone takes at most this fraction of the remaining time.
MAX_BACKBONE_TIME_FRACTION = 0.5
MIN_STAGE_SECONDS = 1.0
# For tracing the graphs and saving the model: what is reserved, and the least that it takes.
RESERVED_SAVING_SECONDS = 6.0
MIN_SAVING_SECONDS = 1.5
# The cost of one beam search, relative to the backbone's at the requested size.
RELATIVE_BEAM_SEARCH_COST = 0.4
# Evaluating an image costs up to this many passes of the backbone.
EVALUATION_PASSES = 2
CACHE_PROBE_COUNT = 32


@dataclass(frozen=True)
class TimePlan:
    """The input size in pixels, and the seconds to leave after training for evaluation and saving."""

    input_size: int = json_field("input_size")
    reserved_seconds: float = json_field("reserved_seconds")


def make_time_plan(
    context: TrainingContext,
    extractor: RegionFeatureExtractor,
    backend_key: object,
    sources: Sequence[ImageSource],
    val_count: int,
) -> TimePlan:
    """Time `extractor`, and choose the largest input size that leaves time to train. This is a collective operation.

    Args:
        extractor: At the requested size, which is kept if the user gave it.
        backend_key: As `RegionFeatureExtractor.iterate_features` takes it.
        sources: The training and validation images.

    Raises:
        InvalidParameterError: The budget is too short even for the smallest size.
    """

    def extract_regions(source: ImageSource) -> None:
        with require_unchanged_image(source):
            extractor.extract(source)

    requested_size = extractor.preprocessing.size
    seconds_per_image = measure_seconds_per_item(extract_regions, sources)

    def estimate_backbone_seconds(size: int) -> float:
        probed_sources = sources[:: len(sources) // CACHE_PROBE_COUNT + 1]
        cached_count = broadcast_from_rank_zero(extractor.with_size(size).count_cached(probed_sources, backend_key))
        uncached_count = len(sources) * (1 - cached_count / len(probed_sources))
        return seconds_per_image * (size / requested_size) ** 2 * (uncached_count + EVALUATION_PASSES * val_count)

    size = requested_size
    max_seconds = MAX_BACKBONE_TIME_FRACTION * context.budget.get_remaining_seconds()
    while context.config.size is None and size > MIN_INPUT_SIZE and estimate_backbone_seconds(size) > max_seconds:
        size -= MAX_STRIDE
    context.require_time(estimate_backbone_seconds(size) + 2 * MIN_STAGE_SECONDS + MIN_SAVING_SECONDS)
    evaluation_seconds = val_count * seconds_per_image * (RELATIVE_BEAM_SEARCH_COST + (size / requested_size) ** 2)
    return TimePlan(size, RESERVED_SAVING_SECONDS + evaluation_seconds)
