"""The last steps of every detector's graph: clipping, NMS and box voting. They are written to be traced at any size.

Shapes:
    L   locations: cells or proposals
    C   classes
    N   detections
"""

import torch
from torch import Tensor
from torchvision.ops import box_iou, nms

from striate.tasks.detection.config import MIN_CANDIDATE_SCORE

MAX_NMS_CANDIDATES = 10_000
# Each class's boxes are moved to their own cell of a grid, so that one NMS never compares two classes.
CLASS_GRID_SPACING = 4096.0
CLASS_GRID_COLUMNS = 64
VOTING_IOU_THRESHOLD = 0.7
MAX_VOTED_BOXES = 500
MAX_VOTERS = 2000
# A box's vote for itself, which keeps a box without area in place.
SELF_VOTE_WEIGHT = 1e-4

# Boxes of shape (N, 4), and scores and class indices of shape (N,), by descending score.
Detections = tuple[Tensor, Tensor, Tensor]


def select_detections(boxes: Tensor, scores: Tensor, iou_threshold: float, use_voting: bool = False) -> Detections:
    """Apply the minimum score and per-class NMS to one image.

    Args:
        boxes: Shape (L, C, 4), or (L, 1, 4) if the classes share their boxes.
        scores: Shape (L, C).
        use_voting: Move each kept box to the weighted mean of the boxes that overlap it (Gidaris and Komodakis).
    """
    class_count = scores.shape[1]
    flat_scores = scores.flatten()
    indices = (flat_scores > MIN_CANDIDATE_SCORE).nonzero()[:, 0]
    indices = indices[flat_scores[indices].argsort(descending=True)[:MAX_NMS_CANDIDATES]]
    candidate_boxes = boxes.expand(-1, class_count, -1).reshape(-1, 4)[indices]
    candidate_scores = flat_scores[indices]
    class_indices = indices % class_count

    grid_positions = torch.stack([class_indices % CLASS_GRID_COLUMNS, class_indices // CLASS_GRID_COLUMNS] * 2, dim=1)
    separated_boxes = candidate_boxes + CLASS_GRID_SPACING * grid_positions
    keep = nms(separated_boxes, candidate_scores, iou_threshold)
    if not use_voting:
        return candidate_boxes[keep], candidate_scores[keep], class_indices[keep]

    voted = keep[:MAX_VOTED_BOXES]
    iou_matrix = box_iou(separated_boxes[voted], separated_boxes[:MAX_VOTERS])
    weights = torch.where(iou_matrix > VOTING_IOU_THRESHOLD, iou_matrix * candidate_scores[:MAX_VOTERS], 0.0)
    weighted_sums = weights @ candidate_boxes[:MAX_VOTERS] + SELF_VOTE_WEIGHT * candidate_boxes[voted]
    voted_boxes = weighted_sums / (weights.sum(1, keepdim=True) + SELF_VOTE_WEIGHT)
    kept_boxes = torch.cat([voted_boxes, candidate_boxes[keep[MAX_VOTED_BOXES:]]])
    return kept_boxes, candidate_scores[keep], class_indices[keep]


def clip_boxes_to_map(boxes: Tensor, feature_map: Tensor, stride: int) -> Tensor:
    """Clip boxes of shape (..., 4) to the image that a (B, C, h, w) feature map of `stride` was computed from."""
    x = boxes[..., 0::2].clamp(min=0).clamp(max=feature_map.shape[3] * stride)
    y = boxes[..., 1::2].clamp(min=0).clamp(max=feature_map.shape[2] * stride)
    return torch.stack([x[..., 0], y[..., 0], x[..., 1], y[..., 1]], dim=-1)


def make_cell_grid(feature_map: Tensor) -> Tensor:
    """Return (column, row, column, row) for each cell of a (B, C, h, w) feature map, as int64 of shape (h, w, 4)."""
    rows, columns = (torch.arange(side, device=feature_map.device) for side in feature_map.shape[2:])
    y, x = torch.meshgrid(rows, columns, indexing="ij")
    return torch.stack([x, y, x, y], dim=2)
