import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pycocotools import mask as coco_mask

from striate.structures.boxes import BoxTransform, clip_boxes, compute_box_iou, match_boxes

COORDINATES = st.floats(-500, 500)
SCALES = st.floats(0.05, 20) | st.floats(-20, -0.05)
TRANSFORMS = st.builds(BoxTransform, st.tuples(SCALES, SCALES), st.tuples(COORDINATES, COORDINATES))


@given(st.lists(COORDINATES, min_size=4, max_size=4), TRANSFORMS, TRANSFORMS)
def test_inverse_of_composition_restores_boxes(corners, first, second):
    box = np.sort(np.reshape(corners, (2, 2)), axis=0).reshape(1, 4)
    transformed = second.apply_to_boxes(first.apply_to_boxes(box))
    assert (transformed[:, 2:] >= transformed[:, :2]).all()
    assert first.compose(second).invert().apply_to_boxes(transformed) == pytest.approx(box, abs=1e-6)


def test_iou_matches_pycocotools():
    xywh = np.random.default_rng(0).uniform(1, 20, (12, 4))
    boxes = np.hstack([xywh[:, :2], xywh[:, :2] + xywh[:, 2:]])
    assert compute_box_iou(boxes[:5], boxes[5:]) == pytest.approx(coco_mask.iou(xywh[:5], xywh[5:], [0] * 7))


def test_clip_boxes_uses_width_then_height():
    assert clip_boxes(np.array([[-1, -1, 50, 50]]), (30, 20)).tolist() == [[0, 0, 30, 20]]


def test_each_target_is_matched_once_in_row_order():
    iou_matrix = np.array([[0.6, 0.7], [0.5, 0.9], [0.9, 0.9], [0.1, 0.4]])
    assert match_boxes(iou_matrix).tolist() == [1, 0, -1, -1]


def test_predictions_without_targets_are_unmatched():
    assert match_boxes(np.zeros((2, 0))).tolist() == [-1, -1]
