"""The interface of a frozen backbone that is ready to run, on any backend."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from striate.artifacts.manifest import BackboneConfig
from striate.data.scan import Encoder
from striate.features.compiled_backbone import FEATURES_OUTPUT, CompiledBackbone
from striate.inference.backend import Backend

MIN_IMAGES_PER_CHUNK = 4


@dataclass(frozen=True)
class FeatureExtractor:
    """A frozen backbone that is ready to run. `extraction.open_extractor` creates one.

    Attributes:
        backend: Maps uint8 pixels to `FEATURES_OUTPUT`, or without pooling to `FEATURE_MAP_OUTPUTS`.
        config: The same as `backbone.config`.
        feature_count: The same as `backbone.feature_count`.
        cache_key: Identifies the weights, the backend and the precision.
        load_backbone: Called at most once, by `backbone`.
    """

    backend: Backend
    config: BackboneConfig
    feature_count: int
    cache_key: str
    load_backbone: Callable[[], CompiledBackbone]

    @cached_property
    def backbone(self) -> CompiledBackbone:
        """The backbone to save in a model. A GPU run with an empty cache compiles it on the first access."""
        return self.load_backbone()

    @property
    def encoder(self) -> Encoder:
        """Computes float32 pooled features for `scan_images`."""
        return Encoder(
            lambda pixels: self.backend(pixels)[FEATURES_OUTPUT],
            np.dtype((np.float32, self.feature_count)),
            max(self.backend.batch_size, MIN_IMAGES_PER_CHUNK),
        )
