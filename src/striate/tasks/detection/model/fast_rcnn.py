"""Fast R-CNN (Girshick) and Faster R-CNN (Ren et al.), from torchvision's parts, on the finest FPN level.

Shapes:
    P   the proposals of one image
    C   classes, without the background
"""

from collections.abc import Mapping, Sequence
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor, nn
from torchvision.models.detection._utils import BoxCoder
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.faster_rcnn import FastRCNNPredictor, TwoMLPHead
from torchvision.models.detection.image_list import ImageList
from torchvision.models.detection.roi_heads import RoIHeads
from torchvision.models.detection.rpn import RegionProposalNetwork, RPNHead
from torchvision.ops import nms, roi_pool

from striate.io.image import Size
from striate.models.device import Device
from striate.models.fpn import FeaturePyramidNetwork
from striate.tasks.dense.model import DenseHead
from striate.tasks.dense.targets import ViewTarget
from striate.tasks.detection.model.base import DetectionHead, add_window_box
from striate.tasks.detection.model.postprocessing import (
    Detections,
    clip_boxes_to_map,
    make_cell_grid,
    select_detections,
)

BOX_CODER = BoxCoder((10.0, 10.0, 5.0, 5.0))
REGION_NMS_IOU_THRESHOLD = 0.35
ROI_SIZE = 7
HIDDEN_FEATURES = 256
ROIS_PER_IMAGE = 64
ANCHOR_ASPECT_RATIOS = (0.5, 1.0, 2.0)
PROPOSAL_NMS_IOU_THRESHOLD = 0.7
PRE_NMS_ANCHORS_PER_PROPOSAL = 8
# torchvision takes feature maps by name.
LEVEL_NAME = "0"


class RegionTargets(NamedTuple):
    """One entry per image, in torchvision's form.

    Attributes:
        objects: `boxes`, and `labels` in which 0 is the background.
        proposals: Shape (P, 4), ending with the whole window.
        image_shapes: Height and width.
    """

    objects: list[dict[str, Tensor]]
    proposals: list[Tensor]
    image_shapes: list[tuple[int, int]]


class RoIPool(nn.Module):
    """RoI pooling on one level, with the interface that `RoIHeads` calls."""

    def __init__(self, stride: int) -> None:
        super().__init__()
        self.stride = stride

    def forward(self, features: dict[str, Tensor], proposals: list[Tensor], image_shapes: object = None) -> Tensor:
        # RoI pooling includes both ends of a box, and rounds each to a cell.
        shifted_proposals = [boxes - self.stride / 2 for boxes in proposals]
        return roi_pool(features[LEVEL_NAME], shifted_proposals, ROI_SIZE, 1 / self.stride)


class FastRCNN(DetectionHead[RegionTargets]):
    """One feature map per image, RoI pooling for each proposal, and one head for both the class and the box."""

    stored_names: ClassVar[dict[str, str]] = DenseHead.stored_names | {"fpn": "pyramid", "roi_heads": "regions"}
    takes_proposals = True

    def __init__(self, channels_by_stride: Mapping[int, int], class_count: int) -> None:
        super().__init__(channels_by_stride, class_count)
        self.fpn = FeaturePyramidNetwork(channels_by_stride)
        self.roi_heads = RoIHeads(
            RoIPool(self.strides[0]),
            TwoMLPHead(self.fpn.out_channels[0] * ROI_SIZE**2, HIDDEN_FEATURES),
            FastRCNNPredictor(HIDDEN_FEATURES, class_count + 1),
            fg_iou_thresh=0.5,
            bg_iou_thresh=0.5,
            batch_size_per_image=ROIS_PER_IMAGE,
            positive_fraction=0.25,
            bbox_reg_weights=BOX_CODER.weights,
            # torchvision's own postprocessing, which limits the number of detections, is not used.
            score_thresh=0,
            nms_thresh=0,
            detections_per_img=0,
        )

    def detect_boxes(self, feature_maps: list[Tensor], proposals: Tensor | None = None) -> Detections:
        assert proposals is not None
        return self._classify_proposals(self.fpn(feature_maps)[0], proposals)

    def collate_targets(self, targets: Sequence[ViewTarget], window_size: Size, device: Device) -> RegionTargets:
        width, height = window_size
        objects = [
            {"boxes": device.to_tensor(target.boxes), "labels": device.to_tensor(target.class_indices + 1)}
            for target in targets
        ]
        proposals = [device.to_tensor(add_window_box(target.proposals, width, height)) for target in targets]
        return RegionTargets(objects, proposals, [(height, width)] * len(targets))

    def compute_loss(self, feature_maps: list[Tensor], targets: RegionTargets) -> Tensor:
        return self._compute_roi_loss(self.fpn(feature_maps)[0].float().contiguous(), targets)

    def _compute_roi_loss(self, level: Tensor, targets: RegionTargets) -> Tensor:
        _, losses = self.roi_heads({LEVEL_NAME: level}, targets.proposals, targets.image_shapes, targets.objects)
        return losses["loss_classifier"] + losses["loss_box_reg"]

    def _classify_proposals(self, level: Tensor, proposals: Tensor) -> Detections:
        pooled_features = self.roi_heads.box_roi_pool({LEVEL_NAME: level}, [proposals])
        class_logits, box_deltas = self.roi_heads.box_predictor(self.roi_heads.box_head(pooled_features))
        boxes = BOX_CODER.decode_single(box_deltas[:, 4:], proposals).reshape(-1, self.class_count, 4)
        boxes = clip_boxes_to_map(boxes, level, self.strides[0])
        return select_detections(boxes, class_logits.softmax(1)[:, 1:], REGION_NMS_IOU_THRESHOLD)


class FasterRCNN(FastRCNN):
    """Fast R-CNN whose proposals come from a region proposal network (RPN) on the same feature map."""

    takes_proposals = False

    def __init__(
        self,
        channels_by_stride: Mapping[int, int],
        class_count: int,
        anchor_sizes: Sequence[float],
        proposal_count: int,
    ) -> None:
        super().__init__(channels_by_stride, class_count)
        self.proposal_count = proposal_count
        self.rpn = RegionProposalNetwork(
            AnchorGenerator((tuple(anchor_sizes),), (ANCHOR_ASPECT_RATIOS,)),
            RPNHead(self.fpn.out_channels[0], len(anchor_sizes) * len(ANCHOR_ASPECT_RATIOS)),
            fg_iou_thresh=0.7,
            bg_iou_thresh=0.3,
            batch_size_per_image=256,
            positive_fraction=0.5,
            pre_nms_top_n={"training": 600, "testing": 0},
            post_nms_top_n={"training": 200, "testing": 0},
            nms_thresh=PROPOSAL_NMS_IOU_THRESHOLD,
        )

    def detect_boxes(self, feature_maps: list[Tensor], proposals: Tensor | None = None) -> Detections:
        level = self.fpn(feature_maps)[0]
        return self._classify_proposals(level, self._propose_boxes(level))

    def compute_loss(self, feature_maps: list[Tensor], targets: RegionTargets) -> Tensor:
        level = self.fpn(feature_maps)[0].float().contiguous()
        # The RPN reads only the shape of the images.
        images = ImageList(level.new_empty(0, *targets.image_shapes[0]), targets.image_shapes)
        # In half precision, anchors would be wrong by whole pixels.
        with torch.autocast(level.device.type, enabled=False):
            rpn_proposals, rpn_losses = self.rpn(images, {LEVEL_NAME: level}, targets.objects)
        proposals = [torch.cat(parts) for parts in zip(rpn_proposals, targets.proposals)]
        rpn_loss = rpn_losses["loss_objectness"] + rpn_losses["loss_rpn_box_reg"]
        return rpn_loss + self._compute_roi_loss(level, targets._replace(proposals=proposals))

    def _propose_boxes(self, level: Tensor) -> Tensor:
        """Run the RPN's inference for one image, in a form that can be traced for any size. Return (P, 4) boxes."""
        stride = self.strides[0]
        (objectness_logits,), (box_deltas,) = self.rpn.head([level])
        objectness_logits = objectness_logits.permute(0, 2, 3, 1).flatten()
        box_deltas = box_deltas.permute(0, 2, 3, 1).reshape(-1, 4)
        cell_anchors = self.rpn.anchor_generator.cell_anchors[0].to(level.device)
        anchors = (make_cell_grid(level)[:, :, None] * stride + cell_anchors).reshape(-1, 4)
        best = objectness_logits.argsort(descending=True)[: PRE_NMS_ANCHORS_PER_PROPOSAL * self.proposal_count]
        boxes = clip_boxes_to_map(self.rpn.box_coder.decode_single(box_deltas[best], anchors[best]), level, stride)
        return boxes[nms(boxes, objectness_logits[best], PROPOSAL_NMS_IOU_THRESHOLD)[: self.proposal_count]]
