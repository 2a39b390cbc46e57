"""An image's regions and their pooled features. Boxes are x0, y0, x1, y1 in fractions of the image."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from striate.artifacts.artifact import Artifact
from striate.artifacts.manifest import MAIN_GRAPH, TrainingRecord
from striate.artifacts.manifest_file import format_manifest, make_damage_error, parse_manifest
from striate.concurrency import map_in_threads
from striate.data.fingerprint import hash_content
from striate.errors import ImageError, InvalidParameterError, format_parameter
from striate.features.cache import FeatureCache
from striate.features.extraction import open_feature_cache
from striate.inference.backend import Backend, Outputs
from striate.inference.runtime import Runtime
from striate.io.decode import decode_image, read_image_file
from striate.io.image import ImageSource
from striate.structures.boxes import compute_box_intersections
from striate.tasks.base import RegionProposalMixin
from striate.tasks.captioning.config import DETECTOR_GRAPH, POOLED_MAP_OUTPUTS, ModelConfig
from striate.tasks.registry import get_task
from striate.transforms.preprocessing import Preprocessing

REGION_COUNT = 20
WHOLE_IMAGE_REGION = 0
FEATURE_DTYPE = np.float16
# Features are clipped to this, which `FEATURE_DTYPE` can hold.
MAX_FEATURE_MAGNITUDE = 6e4
# Makes a box without area average the whole feature map, instead of dividing by zero.
_OVERLAP_EPSILON = 1e-12


def _make_grid_boxes(side: float) -> list[list[float]]:
    starts = np.linspace(0, 1 - side, 3)
    return [[x, y, x + side, y + side] for y in starts for x in starts]


# The whole image, 3 x 3 tiles, 3 x 3 overlapping quarters, and the center.
GRID_BOXES = np.array(
    [[0, 0, 1, 1], *_make_grid_boxes(1 / 3), *_make_grid_boxes(1 / 2), [0.15, 0.15, 0.85, 0.85]], np.float32
)


def select_region_boxes(detected_boxes: np.ndarray) -> np.ndarray:
    """Return `REGION_COUNT` boxes: the whole image, the first of `detected_boxes`, and grid boxes for any shortfall."""
    boxes = np.concatenate([GRID_BOXES[:1], detected_boxes.reshape(-1, 4), GRID_BOXES[1:]])
    return boxes[:REGION_COUNT].astype(np.float32)


def pool_region_features(outputs: Outputs, boxes: np.ndarray) -> np.ndarray:
    """Average one image's `POOLED_MAP_OUTPUTS` under each box, weighting each cell by its overlap with the box.

    Returns:
        `FEATURE_DTYPE` of shape (boxes, features), with the channels of all the maps concatenated.
    """
    pooled_maps = []
    for name in POOLED_MAP_OUTPUTS:
        row_count, column_count, channel_count = outputs[name].shape[-3:]
        y, x = np.divmod(np.arange(row_count * column_count), column_count)
        cell_boxes = np.column_stack([x, y, x + 1, y + 1]) / np.tile([column_count, row_count], 2)
        overlaps = compute_box_intersections(boxes, cell_boxes) + _OVERLAP_EPSILON
        weights = (overlaps / overlaps.sum(axis=1, keepdims=True)).astype(np.float32)
        pooled_maps.append(weights @ outputs[name].reshape(-1, channel_count))
    return np.hstack(pooled_maps).clip(-MAX_FEATURE_MAGNITUDE, MAX_FEATURE_MAGNITUDE).astype(FEATURE_DTYPE)


@dataclass(frozen=True)
class RegionDetector:
    """A model of another task whose boxes replace the grid."""

    task: RegionProposalMixin
    runtime: Runtime

    @classmethod
    def open(cls, path: Path) -> RegionDetector:
        """Open the model that the `detector` option names. Raises `InvalidParameterError` if it cannot give regions."""
        runtime = Runtime.open(path.expanduser())
        task = get_task(runtime.manifest.task)
        if not isinstance(task, RegionProposalMixin) or runtime.artifact.is_export:
            raise InvalidParameterError(
                f"For captions, {format_parameter('detector')} must be the directory of a trained detector, "
                f"got {str(path)!r}."
            )
        return cls(task, runtime)

    @classmethod
    def from_captioner(cls, runtime: Runtime) -> RegionDetector | None:
        """Return the detector that is saved inside a captioner, if there is one."""
        artifact = runtime.artifact
        manifest_text = ModelConfig.from_artifact(artifact).detector_manifest
        if manifest_text is None:
            return None
        manifest = parse_manifest(manifest_text, artifact.path)
        task = get_task(manifest.task)
        if not isinstance(task, RegionProposalMixin):
            raise make_damage_error(artifact.path, f"the task of its detector is {manifest.task!r}")
        file_readers = {manifest.graph_files[MAIN_GRAPH]: partial(artifact.read_graph, DETECTOR_GRAPH)}
        # The captioner's runtime owns the session, so that it is created once.
        create_backend = partial(runtime.get_onnx_backend, DETECTOR_GRAPH)
        return cls(task, Runtime(Artifact(artifact.path, manifest, file_readers), create_backend))

    def format_manifest(self) -> str:
        """Return the manifest to save inside a captioner. It omits the training record, which may name files."""
        return format_manifest(replace(self.runtime.manifest, training=TrainingRecord(), metrics={}))


@dataclass(frozen=True)
class ImageRegions:
    """One image's regions.

    Attributes:
        boxes: Shape (REGION_COUNT, 4).
        features: `FEATURE_DTYPE` of shape (REGION_COUNT, features).
        outputs: Everything that the back end returned for the image.
    """

    boxes: np.ndarray
    features: np.ndarray
    outputs: Outputs


@dataclass(frozen=True)
class RegionFeatureExtractor:
    """Computes the regions of images and their features.

    Attributes:
        backend: A backbone without pooling, or a captioner's main graph. Both return `POOLED_MAP_OUTPUTS`.
        detector: None selects `GRID_BOXES`.
    """

    backend: Backend
    preprocessing: Preprocessing
    detector: RegionDetector | None = None

    @classmethod
    def from_runtime(cls, runtime: Runtime) -> RegionFeatureExtractor:
        """Return the extractor of a saved captioner."""
        return cls(runtime.backend, runtime.manifest.preprocessing, RegionDetector.from_captioner(runtime))

    def with_size(self, size: int) -> RegionFeatureExtractor:
        """Return a copy that resizes images to squares of `size` pixels."""
        return replace(self, preprocessing=replace(self.preprocessing, size=size))

    def extract(self, source: ImageSource) -> ImageRegions:
        """Decode one image and run the networks on it, without the cache. Raises `ImageError` if it is unreadable."""
        boxes = GRID_BOXES
        if self.detector:
            boxes = select_region_boxes(self.detector.task.propose_regions(self.detector.runtime, source))
        pixels = self.preprocessing.apply(decode_image(source, self.preprocessing.decode_size))
        outputs = self.backend(pixels[None])
        return ImageRegions(boxes, pool_region_features(outputs, boxes), outputs)

    def iterate_features(
        self, sources: Iterable[ImageSource], backend_key: object
    ) -> Iterator[tuple[ImageSource, np.ndarray | ImageError]]:
        """Yield each source, in order, with its `ImageRegions.features` or its error, through the feature cache.

        Args:
            sources: Consumed lazily, on all cores.
            backend_key: Its `repr` identifies the weights and the precision of `backend`.
        """

        def load_features(source: ImageSource) -> tuple[ImageSource, np.ndarray | ImageError]:
            try:
                content, key = _read_content(source)
                features = cache.get_or_compute(key, lambda: self.extract(content).features, FEATURE_DTYPE)
            except ImageError as error:
                return source, error
            return source, features.reshape(REGION_COUNT, -1)

        with self._open_cache(backend_key) as cache:
            yield from map_in_threads(load_features, sources)

    def count_cached(self, sources: Sequence[ImageSource], backend_key: object) -> int:
        """Return how many of `sources` have their features in the cache."""
        cached_count = 0
        with self._open_cache(backend_key) as cache:
            for source in sources:
                with suppress(ImageError):
                    _, key = _read_content(source)
                    cached_count += cache.get(key) is not None
        return cached_count

    def _open_cache(self, backend_key: object) -> FeatureCache:
        detector_key = self.detector.format_manifest() if self.detector else None
        return open_feature_cache(self.preprocessing, "regions", backend_key, detector_key)


def _read_content(source: ImageSource) -> tuple[ImageSource, bytes]:
    """Return the image, with a file replaced by its bytes so that it is read only once, and its cache key."""
    content = read_image_file(source) if isinstance(source, Path) else source
    # A PIL image's own array omits its palette and its orientation.
    hashed_content = content if isinstance(content, bytes | np.ndarray) else decode_image(content).samples
    return content, hash_content(hashed_content)
