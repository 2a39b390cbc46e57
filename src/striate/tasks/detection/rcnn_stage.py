"""R-CNN's one training stage: extract the features of sampled crops, and fit an SVM and a box regressor per class.

Shapes:
    N   crops
    C   classes
    D   pooled features
"""

import time
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from striate.concurrency import map_in_threads
from striate.distributed import broadcast_from_rank_zero
from striate.errors import DatasetError, format_parameter
from striate.features.compiled_backbone import CompiledBackbone
from striate.graphs.composition import compose_graphs
from striate.graphs.tracing import Inputs, trace_module
from striate.inference.backend import INPUT_NAME, Backend, OnnxBackend
from striate.logging import track_progress
from striate.structures.boxes import compute_box_iou
from striate.tasks.dense.graph import (
    EXAMPLE_PROPOSALS,
    PROPOSALS_INPUT,
    get_feature_map_name,
    select_verified_proposals,
    trace_head,
)
from striate.tasks.dense.run import FINALIZATION_SECONDS, DenseRun, StageResult
from striate.tasks.dense.views import View
from striate.tasks.detection.model.fast_rcnn import BOX_CODER
from striate.tasks.detection.model.rcnn import CROP_SIZE, ProposalWarp, RCNNHead
from striate.training.recipe import Candidate
from striate.transforms.preprocessing import MAX_STRIDE

CROPS_OUTPUT = "crops"
# Only the annotated boxes are positives for an SVM. Proposals between the two thresholds are left out of it.
POSITIVE_IOU = 0.99
MAX_NEGATIVE_IOU = 0.3
MAX_BACKGROUND_IOU = 0.1
MIN_REGRESSION_IOU = 0.5
MAX_CROPS_PER_IOU_RANGE = 24
MAX_CROP_COUNT = 16_000
# A small data set is passed over several times, up to this many views.
MAX_PASSES = 4
MAX_REPEATED_VIEW_COUNT = 200
# Under a time budget, extraction ends at this fraction of it.
EXTRACTION_TIME_FRACTION = 0.45
SVM_C = 1e-3
SVM_POSITIVE_WEIGHT = 2
RIDGE_ALPHA = 3000.0
# The bias of a class without positives, which is then never predicted.
UNTRAINED_SVM_BIAS = -10
# Outside every window, so that a view without objects still has a nearest target.
PLACEHOLDER_BOX = (-2, -2, -1, -1)


class CropExamples(NamedTuple):
    """Training examples for the SVMs and the box regressors.

    Attributes:
        features: Shape (N, D).
        class_iou: Each crop's highest IoU with an object of each class, of shape (N, C).
        nearest_classes: The class of the object with the highest IoU, of shape (N,).
        box_deltas: The encoded offsets to that object, of shape (N, 4).
    """

    features: np.ndarray
    class_iou: np.ndarray
    nearest_classes: np.ndarray
    box_deltas: np.ndarray


def train_rcnn(run: DenseRun[RCNNHead], backbone: CompiledBackbone, proposals_per_view: int) -> Candidate:
    """Fit `run.head` on the CPU, and evaluate it.

    Args:
        proposals_per_view: The most crops that prediction takes per tile, which determines the time for evaluation.
    """
    head = run.head
    budget = run.context.budget
    warp_graph = _trace_warp(run.verification_views)
    map_names = [get_feature_map_name(stride) for stride in head.strides]
    backend = OnnxBackend(compose_graphs([warp_graph, backbone.graph], map_names, {CROPS_OUTPUT: INPUT_NAME}))

    start_time = time.monotonic()
    examples = _extract_examples(run, backend)
    seconds_per_crop = broadcast_from_rank_zero((time.monotonic() - start_time) / len(examples.features))
    fit_rcnn_head(head, examples)
    if budget.is_limited:
        seconds_per_view = seconds_per_crop * proposals_per_view
        run.limit_validation_time(budget.get_remaining_seconds() - FINALIZATION_SECONDS, seconds_per_view)
        run.context.require_time(run.estimate_closing_seconds(seconds_per_view))

    graphs = [warp_graph, backbone.graph, _trace_rcnn_head(run, backend)]
    graph = compose_graphs(graphs, head.output_names, {CROPS_OUTPUT: INPUT_NAME})
    return run.evaluate_candidate(StageResult(backbone=backbone, graph=graph))


def fit_rcnn_head(head: RCNNHead, examples: CropExamples) -> None:
    """Set every weight of `head` from `examples`."""
    from sklearn.linear_model import Ridge
    from sklearn.svm import LinearSVC

    head.requires_grad_(False)
    head.feature_standardization.fit(examples.features)
    features = head.feature_standardization(torch.from_numpy(examples.features)).numpy()
    for parameter in head.parameters():
        parameter.zero_()
    head.svms.bias.fill_(UNTRAINED_SVM_BIAS)
    for class_index, iou in enumerate(examples.class_iou.T):
        is_positive = iou > POSITIVE_IOU
        is_used = is_positive | (iou < MAX_NEGATIVE_IOU)
        if 0 < is_positive.sum() < is_used.sum():
            svm = LinearSVC(C=SVM_C, class_weight={True: SVM_POSITIVE_WEIGHT}, tol=1e-2, dual=True, random_state=0)
            svm.fit(features[is_used], is_positive[is_used])
            head.svms.weight[class_index] = torch.tensor(svm.coef_[0])
            head.svms.bias[class_index] = svm.intercept_[0]
        is_regressed = (examples.nearest_classes == class_index) & (iou >= MIN_REGRESSION_IOU)
        if is_regressed.any():
            ridge = Ridge(RIDGE_ALPHA).fit(features[is_regressed], examples.box_deltas[is_regressed])
            rows = slice(4 * class_index, 4 * class_index + 4)
            head.box_regression.weight[rows] = torch.tensor(ridge.coef_)
            head.box_regression.bias[rows] = torch.tensor(ridge.intercept_)


def _extract_examples(run: DenseRun[RCNNHead], backend: Backend) -> CropExamples:
    views = run.views
    budget = run.context.budget
    view_count = max(views.views_per_pass, min(MAX_PASSES * views.views_per_pass, MAX_REPEATED_VIEW_COUNT))

    def extract_view(view_index: int) -> CropExamples | None:
        return _sample_crops(run.head, backend, views.render_view(view_index), np.random.default_rng(view_index))

    parts = []
    crop_count = 0
    with track_progress("Warping proposals", view_count) as update_progress:
        for done_count, part in enumerate(map_in_threads(extract_view, range(view_count)), 1):
            update_progress(done_count)
            if part is not None:
                parts.append(part)
                crop_count += len(part.features)
            is_out_of_time = budget.get_remaining_seconds() < (1 - EXTRACTION_TIME_FRACTION) * budget.seconds
            if parts and (crop_count > MAX_CROP_COUNT or is_out_of_time):
                break
    if not parts:
        raise DatasetError(
            f"Selective search proposed no region in these images. Choose another {format_parameter('detector')}."
        )
    return CropExamples(*(np.concatenate(arrays) for arrays in zip(*parts)))


def _sample_crops(head: RCNNHead, backend: Backend, view: View, rng: np.random.Generator) -> CropExamples | None:
    """Sample a view's objects, near misses, hard negatives and background. Return None if it has no box."""
    target = view.target
    boxes = np.concatenate([target.boxes, target.proposals])
    target_boxes = np.vstack([target.boxes, PLACEHOLDER_BOX]).astype(np.float32)
    target_classes = np.concatenate([target.class_indices, [0]])
    iou_matrix = compute_box_iou(boxes, target_boxes)
    max_iou = iou_matrix.max(axis=1)
    iou_ranges = (
        max_iou > POSITIVE_IOU,
        (max_iou >= MIN_REGRESSION_IOU) & (max_iou <= POSITIVE_IOU),
        (max_iou > MAX_BACKGROUND_IOU) & (max_iou < MAX_NEGATIVE_IOU),
        max_iou <= MAX_BACKGROUND_IOU,
    )
    indices = np.concatenate(
        [rng.permutation(np.flatnonzero(is_in_range))[:MAX_CROPS_PER_IOU_RANGE] for is_in_range in iou_ranges]
    )
    if not len(indices):
        return None
    boxes = boxes[indices]
    iou_matrix = iou_matrix[indices]
    nearest_targets = iou_matrix.argmax(axis=1)
    class_iou = np.zeros((head.class_count, len(boxes)), np.float32)
    np.maximum.at(class_iou, target_classes, iou_matrix.T)

    outputs = backend(view.pixels[None], proposals=boxes)
    features = head.pool_features([torch.from_numpy(outputs[get_feature_map_name(stride)]) for stride in head.strides])
    box_deltas = BOX_CODER.encode_single(torch.tensor(target_boxes[nearest_targets]), torch.tensor(boxes))
    return CropExamples(features.numpy(), class_iou.T, target_classes[nearest_targets], box_deltas.numpy())


def _trace_warp(views: Sequence[View]) -> bytes:
    example_pixels = np.zeros((1, MAX_STRIDE, MAX_STRIDE, 3), np.uint8)
    example_inputs: Inputs = {INPUT_NAME: example_pixels, PROPOSALS_INPUT: EXAMPLE_PROPOSALS}
    dynamic_axes = {
        INPUT_NAME: {1: "height", 2: "width"},
        PROPOSALS_INPUT: {0: PROPOSALS_INPUT},
        CROPS_OUTPUT: {0: PROPOSALS_INPUT},
    }
    verification_inputs = [
        {INPUT_NAME: view.pixels[None], PROPOSALS_INPUT: select_verified_proposals(view)} for view in views
    ]
    return trace_module(ProposalWarp(), example_inputs, [CROPS_OUTPUT], dynamic_axes, verification_inputs)


def _trace_rcnn_head(run: DenseRun[RCNNHead], backend: Backend) -> bytes:
    example_maps = {}
    for stride, channels in run.head.channels_by_stride.items():
        shape = (len(EXAMPLE_PROPOSALS), CROP_SIZE // stride, CROP_SIZE // stride, channels)
        example_maps[get_feature_map_name(stride)] = np.zeros(shape, np.float32)
    verification_inputs = []
    for view in run.verification_views:
        proposals = select_verified_proposals(view)
        verification_inputs.append(backend(view.pixels[None], proposals=proposals) | {PROPOSALS_INPUT: proposals})
    map_axes = {name: {0: PROPOSALS_INPUT} for name in example_maps}
    return trace_head(run.head, example_maps, map_axes, verification_inputs, run.design.compare_outputs)
