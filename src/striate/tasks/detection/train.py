"""The training recipes of detection and instance segmentation."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import cast

import numpy as np

from striate.data.classes import collect_classes, get_dataset_classes
from striate.data.dataset import AnnotationKind, Sample
from striate.errors import InvalidParameterError, format_parameter
from striate.structures.annotations import ObjectAnnotations
from striate.tasks.dense.backbone import FrozenBackbone
from striate.tasks.dense.model import AnyTrainableHead, DenseHead
from striate.tasks.dense.run import DenseRun, ModelDesign
from striate.tasks.dense.train import DenseRecipe, GradientRecipe
from striate.tasks.detection.comparison import compare_traced_outputs
from striate.tasks.detection.config import (
    DetectionHeadConfig,
    DetectionPostprocessing,
    DetectorKind,
    SelectiveSearchConfig,
)
from striate.tasks.detection.evaluate import DetectionEvaluator
from striate.tasks.detection.geometry import BoxSizes, choose_box_geometry
from striate.tasks.detection.model.builder import build_trainable_head
from striate.tasks.detection.model.rcnn import RCNNHead
from striate.tasks.detection.rcnn_stage import train_rcnn
from striate.tasks.detection.selective_search import import_opencv, propose_boxes
from striate.training.context import TrainingContext
from striate.training.data import TrainingData
from striate.training.recipe import Candidate, TrainingRecipe

DETECTOR_DESCRIPTIONS = {
    "dense": "a dense detector",
    "rcnn": "R-CNN",
    "fast-rcnn": "Fast R-CNN",
    "faster-rcnn": "Faster R-CNN",
}
# The detectors that use selective search, and the most proposals that each takes per tile.
SELECTIVE_SEARCH_COUNTS = {"rcnn": 250, "fast-rcnn": 2000}
# Proposals may range from this fraction of a small object to this multiple of a large one.
MIN_PROPOSAL_SIZE_RATIO = 0.5
MAX_PROPOSAL_SIZE_RATIO = 1.5
MAX_MASK_STRIDE = 8
RCNN_MIN_STRIDE = 8

# Faster R-CNN. The largest anchor is a fraction of a large object, and at least a multiple of the smallest anchor.
ANCHOR_SIZE_COUNT = 3
LARGEST_ANCHOR_FRACTION = 0.8
MIN_ANCHOR_RANGE = 2
RPN_PROPOSALS_PER_OBJECT = 4
RPN_PROPOSAL_COUNT_RANGE = (300, 2000)


class DetectionRecipe(GradientRecipe):
    """Trains the dense detector, with or without masks, Fast R-CNN or Faster R-CNN."""

    def get_supported_options(self) -> frozenset[str]:
        # Only the dense detector has a mask branch.
        if _needs_masks(self.context):
            return super().get_supported_options()
        return super().get_supported_options() | {"detector"}

    def design_model(self, data: TrainingData) -> ModelDesign[AnyTrainableHead]:
        return _design_detector(self.context, data, build_trainable_head)


class RCNNRecipe(DenseRecipe[RCNNHead]):
    """Fits R-CNN's SVMs and box regressors on the features of warped proposals."""

    def get_supported_options(self) -> frozenset[str]:
        return frozenset({"net", "size", "augment", "ignore", "detector"})

    def describe_subject(self) -> str:
        return "R-CNN, whose SVMs are not trained by gradient descent"

    def design_model(self, data: TrainingData) -> ModelDesign[RCNNHead]:
        design = _design_detector(self.context, data, lambda channels, config: RCNNHead(channels, config.class_count))
        return replace(design, min_stride=RCNN_MIN_STRIDE)

    def run_stages(self, run: DenseRun[RCNNHead], backbone: FrozenBackbone) -> list[Candidate]:
        return [train_rcnn(run, backbone.compiled, SELECTIVE_SEARCH_COUNTS["rcnn"])]


def create_detection_recipe(context: TrainingContext) -> TrainingRecipe:
    """Return the recipe for the `detector` option.

    Raises:
        InvalidParameterError: The detector is unknown, or an option does not apply to it.
        MissingDependencyError: It needs OpenCV, which is not installed.
    """
    kind = _get_detector_kind(context)
    recipe = RCNNRecipe(context) if kind == "rcnn" and not _needs_masks(context) else DetectionRecipe(context)
    if kind in SELECTIVE_SEARCH_COUNTS:
        import_opencv()
    return recipe


def _get_detector_kind(context: TrainingContext) -> DetectorKind:
    kind = context.config.detector or "dense"
    if kind not in DETECTOR_DESCRIPTIONS:
        raise InvalidParameterError(
            f"{format_parameter('detector')} must be one of {', '.join(DETECTOR_DESCRIPTIONS)}, got {kind!r}."
        )
    return cast("DetectorKind", kind)


def _needs_masks(context: TrainingContext) -> bool:
    return context.dataset.annotation_kind is AnnotationKind.INSTANCE_MASKS


def _design_detector[HeadT: DenseHead](
    context: TrainingContext,
    data: TrainingData,
    build_head: Callable[[Mapping[int, int], DetectionHeadConfig], HeadT],
) -> ModelDesign[HeadT]:
    kind = _get_detector_kind(context)
    has_masks = _needs_masks(context)
    samples = data.train_samples
    geometry, box_sizes = choose_box_geometry(samples, data.preprocessing, context.config.size)
    classes = _select_classes(data)
    head_config = _configure_head(kind, len(classes), box_sizes, samples, has_masks)
    selective_search = None
    if kind in SELECTIVE_SEARCH_COUNTS:
        size_range = (MIN_PROPOSAL_SIZE_RATIO * box_sizes.small, MAX_PROPOSAL_SIZE_RATIO * box_sizes.large)
        selective_search = SelectiveSearchConfig(size_range, SELECTIVE_SEARCH_COUNTS[kind])
    postprocessing = DetectionPostprocessing(box_sizes.tile_overlap, selective_search)
    description = DETECTOR_DESCRIPTIONS[kind]
    return ModelDesign(
        description=f"{description} with masks" if has_masks else description,
        classes=classes,
        geometry=geometry,
        min_stride=min(box_sizes.stride, MAX_MASK_STRIDE) if has_masks else box_sizes.stride,
        head_config=head_config,
        build_head=lambda channels_by_stride: build_head(channels_by_stride, head_config),
        postprocessing=postprocessing,
        calibrate_postprocessing=lambda metrics: replace(postprocessing, score_threshold=metrics.threshold),
        create_evaluator=DetectionEvaluator,
        compare_outputs=compare_traced_outputs,
        propose_boxes=partial(propose_boxes, config=selective_search) if selective_search else None,
    )


def _select_classes(data: TrainingData) -> list[str]:
    """Return the classes with a training object, and the others too where the annotations fix the numbering."""
    dataset = data.audit.dataset
    model_classes = set(collect_classes(data.train_samples))
    if dataset.has_fixed_class_ids:
        model_classes.update(dataset.class_order)
    return [name for name in get_dataset_classes(dataset) if name in model_classes]


def _configure_head(
    kind: DetectorKind, class_count: int, box_sizes: BoxSizes, samples: Sequence[Sample], has_masks: bool
) -> DetectionHeadConfig:
    config = DetectionHeadConfig(kind=kind, class_count=class_count)
    if kind == "dense":
        return replace(config, stride=box_sizes.stride, typical_box_size=box_sizes.typical, has_masks=has_masks)
    if kind == "faster-rcnn":
        largest_anchor = max(LARGEST_ANCHOR_FRACTION * box_sizes.large, MIN_ANCHOR_RANGE * box_sizes.small)
        annotations = [sample.annotation for sample in samples if isinstance(sample.annotation, ObjectAnnotations)]
        max_object_count = max(len(annotation.instances) for annotation in annotations)
        return replace(
            config,
            anchor_sizes=np.geomspace(box_sizes.small, largest_anchor, ANCHOR_SIZE_COUNT).round().tolist(),
            proposal_count=int(np.clip(RPN_PROPOSALS_PER_OBJECT * max_object_count, *RPN_PROPOSAL_COUNT_RANGE)),
        )
    return config
