"""The order of a classifier's training stages.

With a pretrained backbone, a head is first fitted in closed form (`ridge_head.py`). A poor score or a time budget
leads to other frozen classifiers (`search.py`), and enough time to fine-tuning (`gradient_training.py`), whose result
competes with the best frozen classifier and with their average. Any other network is trained by gradient descent only.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from striate.data.classes import collect_classes
from striate.data.image_statistics import compute_image_statistics
from striate.errors import InvalidParameterError, format_argument
from striate.logging import log_info
from striate.models.catalog import DEFAULT_BACKBONE
from striate.models.weights_source import WeightsSource, resolve_weights
from striate.tasks.classification.candidates import make_candidates
from striate.tasks.classification.fitted import FittedClassifier, select_classifier
from striate.tasks.classification.labeled_data import LabeledData
from striate.tasks.classification.options import (
    list_gradient_options,
    parse_recall_option,
    select_input_size,
    validate_options,
)
from striate.tasks.classification.ridge_head import compute_learning_curve
from striate.tasks.classification.scan_planner import FrozenScanPlanner, ScanMonitor
from striate.tasks.classification.search import FrozenSearch
from striate.tasks.classification.time_estimates import SAVE_SECONDS
from striate.training.context import TrainingContext
from striate.training.data import ScanPlan, TrainingData
from striate.training.recipe import Candidate, TrainingRecipe
from striate.transforms.preprocessing import Preprocessing

MIN_FINE_TUNING_SECONDS = 40
# The fraction of a time budget for frozen classifiers. Fine-tuning gains more on a large data set, so it gets more.
FROZEN_ONLY_SEARCH_FRACTION = 0.9
DEFAULT_SEARCH_FRACTION = 0.6
LARGE_DATASET_SEARCH_FRACTION = 0.25
MAX_SMALL_DATASET_IMAGES = 5000
# An average holds two models in one ONNX file, which is limited to 2 GiB with the head.
MAX_AVERAGED_GRAPH_BYTES = 2**31 - 2**28
INPUT_SIZE_KEY = "input size"


def create_recipe(context: TrainingContext) -> TrainingRecipe:
    """Validate the options, and return the recipe that they and the network call for."""
    config = context.config
    validate_options(config)
    parse_recall_option(config.recall, collect_classes(context.dataset.samples), context.dataset.is_multilabel)
    if config.scratch and config.net is None:
        return GradientRecipe(context, None)
    source = resolve_weights(DEFAULT_BACKBONE if config.net is None else config.net, config.scratch)
    is_frozen = config.unfrozen_stage_count == 0
    if source.is_pretrained:
        is_automatic = config.unfrozen_stage_count is None
        if is_frozen or (is_automatic and (context.budget.is_limited or not list_gradient_options(config))):
            return FrozenBackboneRecipe(context, source)
    elif is_frozen:
        raise InvalidParameterError(
            f"{format_argument('unfreeze', config.unfreeze)} requires pretrained weights, but {source.name} has none."
        )
    elif source.module is None and not config.scratch:
        log_info(f"{source.name} has no pretrained weights, so it trains from scratch.")
    return GradientRecipe(context, source)


class GradientRecipe(TrainingRecipe):
    """Trains a network, or an ensemble, by gradient descent. A `source` of None generates a compact network."""

    def __init__(self, context: TrainingContext, source: WeightsSource | None) -> None:
        super().__init__(context)
        self._source = source
        self._statistics = compute_image_statistics(context.dataset.samples)

    def plan_scan(self) -> ScanPlan:
        context = self.context
        size = context.config.size or select_input_size(self._source, self._statistics.median_side)
        monitor = ScanMonitor(
            context.dataset.split_sizes.get("val", 0), lambda seconds: context.require_time(seconds + SAVE_SECONDS)
        )
        return ScanPlan(
            Preprocessing(size),
            inherited_fingerprints=self._source.read_training_fingerprints() if self._source else None,
            on_progress=monitor.update if context.budget.is_limited else None,
        )

    def train(self, data: TrainingData) -> Sequence[Candidate]:
        from striate.tasks.classification.gradient_training import GradientTrainer

        labeled = LabeledData.from_training_data(data)
        trainer = GradientTrainer(
            self.context, labeled, self._source, [data.preprocessing.size], is_grayscale=self._statistics.is_grayscale
        )
        self.context.require_time(trainer.min_seconds)
        classifier = trainer.train()
        return make_candidates([classifier], classifier, labeled, self.context.config)


class FrozenBackboneRecipe(TrainingRecipe):
    """Fits a head on a frozen backbone, and then tries what the options and the time budget call for."""

    def __init__(self, context: TrainingContext, source: WeightsSource) -> None:
        super().__init__(context)
        self._source = source
        self._image_side = compute_image_statistics(context.dataset.samples).median_side
        self._is_size_fixed = bool(context.config.size or source.fixed_size)
        self._requires_fine_tuning = bool(list_gradient_options(context.config))
        is_resumed = INPUT_SIZE_KEY in context.resume_state
        if is_resumed:
            size = context.resume_state.load(INPUT_SIZE_KEY, int)
        else:
            size = context.config.size or select_input_size(source, self._image_side)
        self._planner = FrozenScanPlanner(context, source, size, is_resizable=not (self._is_size_fixed or is_resumed))

    def plan_scan(self) -> ScanPlan:
        monitor = self._planner.fit_budget()
        return ScanPlan(
            Preprocessing(self._planner.size),
            self._planner.extractor,
            self._source.read_training_fingerprints(),
            on_progress=monitor.update if monitor else None,
        )

    def train(self, data: TrainingData) -> Sequence[Candidate]:
        context = self.context
        context.resume_state.save(INPUT_SIZE_KEY, self._planner.size)
        labeled = LabeledData.from_training_data(data)
        search = FrozenSearch(context, labeled, self._source, self._planner.extractor.backbone)
        learning_curve = []
        # The curve's fits together take less time than the head's.
        if context.budget.get_remaining_seconds() > search.head_seconds + SAVE_SECONDS:
            learning_curve = compute_learning_curve(labeled, data.features, search.baseline)
        is_comparable = search.baseline.selection_mask.any() and not labeled.is_one_class
        if is_comparable:
            search.try_max_pooling(self._planner.size if self._is_size_fixed else self._image_side)
        if search.select_best() is not search.baseline:
            # The curve describes features that miss the evidence.
            learning_curve = []
        elif is_comparable and context.budget.is_limited:
            log_info(f"  {search.baseline.compute_score(labeled):.1%} with {search.baseline.method}")
            search.try_larger_models(self._image_side, self._select_search_fraction(len(data.samples)))
        selected = search.select_best()
        classifiers = search.classifiers
        if self._requires_fine_tuning or (is_comparable and self._has_time_to_fine_tune()):
            tuned_classifiers, selected = self._fine_tune(labeled, search, selected)
            classifiers = [*classifiers, *tuned_classifiers]
        return make_candidates(classifiers, selected, labeled, context.config, learning_curve)

    def _select_search_fraction(self, image_count: int) -> float:
        if self.context.config.unfrozen_stage_count == 0:
            return FROZEN_ONLY_SEARCH_FRACTION
        if self._requires_fine_tuning or image_count > MAX_SMALL_DATASET_IMAGES:
            return LARGE_DATASET_SEARCH_FRACTION
        return DEFAULT_SEARCH_FRACTION

    def _has_time_to_fine_tune(self) -> bool:
        budget = self.context.budget
        if not budget.is_limited or self.context.config.unfrozen_stage_count == 0:
            return False
        return self.context.resume_state.decide_once(
            "fine-tune", bool, lambda: budget.get_remaining_seconds() > MIN_FINE_TUNING_SECONDS
        )

    def _fine_tune(
        self, labeled: LabeledData, search: FrozenSearch, best_frozen: FittedClassifier
    ) -> tuple[list[FittedClassifier], FittedClassifier]:
        """Return the new classifiers, and the best of those and `best_frozen`, which an explicit option rules out."""
        from striate.tasks.classification.gradient_training import GradientTrainer

        sizes = {classifier.preprocessing.size for classifier in search.classifiers}
        sizes = {size for size in sizes if size <= best_frozen.preprocessing.size}
        trainer = GradientTrainer(self.context, labeled, self._source, sorted(sizes, reverse=True))
        if self._requires_fine_tuning:
            self.context.require_time(trainer.min_seconds)
        elif not trainer.is_worthwhile:
            return [], best_frozen
        tuned = trainer.train()
        mask = tuned.selection_mask
        if not labeled.has_validation:
            mask = mask & search.baseline.selection_mask
        if not mask.any():
            return ([tuned], tuned) if self._requires_fine_tuning else ([], best_frozen)
        new_classifiers = [tuned]
        frozen = search.select_best(tuned.preprocessing.size)
        graphs = [backbone.graph for backbone in frozen.frozen_backbones] + [net.graph for net in tuned.networks]
        if sum(map(len, graphs)) <= MAX_AVERAGED_GRAPH_BYTES:
            new_classifiers.append(_average_classifiers(frozen, tuned, labeled, mask))
        for classifier in (best_frozen, *new_classifiers):
            log_info(
                f"  {classifier.compute_score(labeled, mask):.1%} on the validation images with {classifier.method}"
            )
        if self._requires_fine_tuning:
            return new_classifiers, select_classifier(new_classifiers, search.baseline, labeled, mask)
        # The frozen classifier was selected on more images than these, so it stays eligible whatever it scores here.
        baseline = min(search.baseline, best_frozen, key=lambda classifier: classifier.compute_score(labeled, mask))
        return new_classifiers, select_classifier([best_frozen, *new_classifiers], baseline, labeled, mask)


def _average_classifiers(
    frozen: FittedClassifier, tuned: FittedClassifier, labeled: LabeledData, mask: np.ndarray
) -> FittedClassifier:
    """Return the classifier whose logits are the mean of the two, calibrated again on the images in `mask`."""
    mean_logits = (frozen.logits + tuned.logits) / 2
    calibration = labeled.calibrate(mean_logits[mask], mask, default_scale=1)
    head = replace(
        frozen.head,
        ridge_logit_scale=calibration.logit_scale * frozen.head.ridge_logit_scale / 2,
        network_logit_scale=calibration.logit_scale * tuned.head.network_logit_scale / 2,
        logit_bias=calibration.apply((frozen.head.logit_bias + tuned.head.logit_bias) / 2),
    )
    return replace(
        frozen,
        method=f"the average of {frozen.method}, and {tuned.method}",
        head=head,
        logits=calibration.apply(mean_logits),
        selection_mask=mask,
        training_record=tuned.training_record,
        networks=tuned.networks,
    )
