"""The search for a better frozen classifier than the first: finer inputs for small defects, and more with more time."""

import time
from dataclasses import dataclass, replace

import numpy as np

from striate.artifacts.manifest import Pooling
from striate.distributed import broadcast_from_rank_zero
from striate.errors import StriateError
from striate.features.compiled_backbone import BackboneRequest, CompiledBackbone
from striate.features.extraction import extract_features, open_extractor
from striate.features.extractor import FeatureExtractor
from striate.logging import log_info
from striate.models.catalog import DEFAULT_BACKBONE, IMAGENET_SIZE, LARGE_BACKBONE
from striate.models.weights_source import WeightsSource, resolve_weights
from striate.tasks.classification.fitted import FittedClassifier, select_classifier
from striate.tasks.classification.labeled_data import LabeledData
from striate.tasks.classification.options import round_to_stride
from striate.tasks.classification.ridge_head import fit_frozen_classifier, fit_ridge
from striate.tasks.classification.time_estimates import SAVE_SECONDS, estimate_compile_seconds, measure_scan_speed
from striate.training.context import TrainingContext

POOR_SCORE = 0.85
GOOD_SCORE = 0.97
MIN_TRIAL_IMAGES = 20
# A trial uses a sample, so that a large data set that is merely hard pays little for it.
MAX_TRIAL_IMAGES = 400
MIN_TRIAL_GAIN = 0.02
MIN_MARGIN_OVER_CHANCE = 0.2
MAX_DEFECT_CLASSES = 10
# Images are large if their side is at least this multiple of the input size.
LARGE_IMAGE_FACTOR = 3
FINE_SIZES = (512, 1024)
FINE_BUDGET_FRACTION = 0.8
# Each larger input size, as a multiple of the first and an upper limit.
SIZE_STEPS = ((4 / 3, IMAGENET_SIZE), (2, 320))
MAX_ENLARGEMENT = 3.5
LARGE_BACKBONE_COST = 3.4  # relative to the default one
LARGE_BACKBONE_SETUP_SECONDS = 40
HEAD_TIME_MARGIN = 1.5
# The input size at which `open_extractor` counts one image as one forward pass.
REFERENCE_SIZE = 192


@dataclass(frozen=True)
class _BackboneFeatures:
    backbone: CompiledBackbone
    features: np.ndarray


class FrozenSearch:
    """Fits frozen classifiers. The constructor fits the first, on the features of the pipeline's scan.

    Attributes:
        classifiers: All that were fitted, in order.
        head_seconds: How long the first took.
    """

    def __init__(
        self, context: TrainingContext, labeled: LabeledData, source: WeightsSource, backbone: CompiledBackbone
    ) -> None:
        self._context = context
        self._labeled = labeled
        self._source = source
        self._extractors: dict[tuple[str, int | None, Pooling], FeatureExtractor] = {}
        start_time = time.monotonic()
        self.classifiers = [
            fit_frozen_classifier(labeled, labeled.data.features, [backbone], labeled.data.preprocessing)
        ]
        self.head_seconds = broadcast_from_rank_zero(time.monotonic() - start_time)

    @property
    def baseline(self) -> FittedClassifier:
        """The first classifier."""
        return self.classifiers[0]

    def select_best(self, size: int | None = None) -> FittedClassifier:
        """Return the best classifier, among those with the input `size` if one is given."""
        classifiers = [classifier for classifier in self.classifiers if size in (None, classifier.preprocessing.size)]
        return select_classifier(classifiers, classifiers[0], self._labeled, self.baseline.selection_mask)

    def try_max_pooling(self, image_side: int) -> None:
        """If the score is poor, try max pooling, on larger inputs if images of `image_side` pixels allow them.

        A defect of a few pixels vanishes at the default input size, and a mean over positions dilutes it.
        """
        labeled = self._labeled
        baseline_size = self.baseline.preprocessing.size
        indices = np.flatnonzero(self.baseline.selection_mask)
        has_large_images = image_side >= LARGE_IMAGE_FACTOR * baseline_size
        if len(indices) < MIN_TRIAL_IMAGES or (len(labeled.classes) > MAX_DEFECT_CLASSES and not has_large_images):
            return
        if broadcast_from_rank_zero(self.baseline.compute_score(labeled)) >= POOR_SCORE:
            return
        fine_sizes = sorted({min(size, round_to_stride(image_side)) for size in FINE_SIZES})
        trial_indices = labeled.sample_per_class(indices, MAX_TRIAL_IMAGES)
        size = self._find_best_pooling_size(fine_sizes if has_large_images else [baseline_size], trial_indices)
        if size:
            self._fit([self._extract(self._source, size, "max")], size)

    def try_larger_models(self, image_side: int, budget_fraction: float) -> None:
        """Try larger inputs and a larger backbone, alone and combined, within `budget_fraction` of the budget."""
        config = self._context.config
        baseline_size = self.baseline.preprocessing.size
        sizes = {baseline_size}
        if not (config.size or self._source.fixed_size):
            steps = [min(baseline_size * factor, limit, MAX_ENLARGEMENT * image_side) for factor, limit in SIZE_STEPS]
            sizes = {max(round_to_stride(step), baseline_size) for step in steps}
        sources = [self._source]
        if config.net is None and self._source.name == DEFAULT_BACKBONE:
            sources.append(resolve_weights(LARGE_BACKBONE))
        for size in sorted(sizes):
            self._try_size(size, sources, budget_fraction)
        self._extractors.clear()

    def _try_size(self, size: int, sources: list[WeightsSource], budget_fraction: float) -> None:
        parts = []
        for source in sources:
            if source is self._source and size == self.baseline.preprocessing.size:
                parts.append(_BackboneFeatures(self.baseline.frozen_backbones[0], self._labeled.data.features))
                continue
            if not self._fits_budget(source, size, "mean", budget_fraction):
                continue
            try:
                parts.append(self._extract(source, size, "mean"))
            except StriateError as error:
                log_info(f"Continuing without {source.name} at {size} px. {error}")
                continue
            self._fit(parts[-1:], size)
            if len(parts) > 1:
                self._fit(parts, size)

    def _find_best_pooling_size(self, sizes: list[int], trial_indices: np.ndarray) -> int | None:
        baseline_score = self._score_trial(self._labeled.data.features[trial_indices], trial_indices)
        is_above_chance = baseline_score > 1 / len(self._labeled.classes) + MIN_MARGIN_OVER_CHANCE
        best_score = baseline_score
        best_size = None
        for size in sizes:
            if not self._fits_budget(self._source, size, "max", FINE_BUDGET_FRACTION):
                break
            log_info(f"The score is poor. Trying {size} px with max pooling, in case the evidence is small.")
            score = self._score_trial(self._extract(self._source, size, "max", trial_indices).features, trial_indices)
            if score > best_score + MIN_TRIAL_GAIN:
                best_score = score
                best_size = size
            # If the default size shows some evidence and a finer one adds nothing, a still finer one will not either.
            if best_score >= GOOD_SCORE or (best_size is None and is_above_chance):
                break
        return best_size

    def _score_trial(self, features: np.ndarray, indices: np.ndarray) -> float:
        scores = fit_ridge(self._labeled, features, indices).out_of_fold_predictions
        return broadcast_from_rank_zero(self._labeled.compute_score(scores, indices))

    def _fit(self, parts: list[_BackboneFeatures], size: int) -> None:
        classifier = fit_frozen_classifier(
            self._labeled,
            np.hstack([part.features for part in parts]),
            [part.backbone for part in parts],
            replace(self._labeled.data.preprocessing, size=size),
        )
        log_info(f"  {classifier.compute_score(self._labeled):.1%} with {classifier.method}")
        self.classifiers.append(classifier)

    def _get_extractor(self, source: WeightsSource, size: int, pooling: Pooling) -> FeatureExtractor:
        key = (source.name, BackboneRequest(source, size).static_size, pooling)
        if key not in self._extractors:
            pass_count = int(len(self._labeled.targets) * (size / REFERENCE_SIZE) ** 2)
            self._extractors[key] = open_extractor(source, size, self._context.config.device, pass_count, pooling)
        return self._extractors[key]

    def _extract(
        self, source: WeightsSource, size: int, pooling: Pooling, indices: np.ndarray | None = None
    ) -> _BackboneFeatures:
        images = self._labeled.sources
        if indices is not None:
            images = [images[index] for index in indices]
        extractor = self._get_extractor(source, size, pooling)
        preprocessing = replace(self._labeled.data.preprocessing, size=size)
        scan = extract_features(images, preprocessing, extractor, f"Features at {size} px", require_readable=True)
        return _BackboneFeatures(extractor.backbone, scan.entries["output"])

    def _fits_budget(self, source: WeightsSource, size: int, pooling: Pooling, budget_fraction: float) -> bool:
        """Return whether one more classifier fits in the budget. A resumed run repeats the earlier decision."""
        budget = self._context.budget
        if not budget.is_limited:
            return True

        def has_time_for(seconds: float) -> bool:
            reserved_seconds = max((1 - budget_fraction) * budget.seconds, SAVE_SECONDS)
            return seconds + HEAD_TIME_MARGIN * self.head_seconds + reserved_seconds < budget.get_remaining_seconds()

        def decide() -> bool:
            setup_seconds = 0.0
            cost_factor = 1.0
            if source is not self._source:
                # The large backbone is estimated from the default one, since loading it is itself expensive.
                setup_seconds = LARGE_BACKBONE_SETUP_SECONDS + self.head_seconds
                cost_factor = LARGE_BACKBONE_COST
            if not has_time_for(setup_seconds + estimate_compile_seconds(self._source, size, pooling)):
                return False
            images = self._labeled.sources
            extractor = self._get_extractor(self._source, size, pooling)
            speed = measure_scan_speed(images, size, extractor, use_cache=source is self._source)
            return has_time_for(setup_seconds + cost_factor * len(images) * speed.seconds_per_image)

        return self._context.resume_state.decide_once(f"try {source.name} {size} {pooling}", bool, decide)
