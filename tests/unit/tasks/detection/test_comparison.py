import numpy as np
import pytest

from striate.tasks.detection.candidates import Candidates
from striate.tasks.detection.comparison import DetectionComparable, compare_traced_outputs

BOXES = np.array([[x, 0, x + 20, 20] for x in range(0, 200, 40)], float)
CLASS_INDICES = np.zeros(5, int)


def make_comparable(scores, boxes=BOXES, masks=None):
    count = len(scores)
    return DetectionComparable(Candidates(boxes[:count], np.array(scores), CLASS_INDICES[:count], masks), 0.5)


def make_outputs(scores=(0.9, 0.8, 0.7, 0.6, 0.5), boxes=BOXES):
    return {"boxes": boxes, "scores": np.array(scores), "labels": CLASS_INDICES}


def test_score_that_crosses_the_threshold_is_no_disagreement():
    comparison = make_comparable([0.9, 0.49]).compare(make_comparable([0.9, 0.51]))
    assert comparison.agreement == 1
    assert comparison.confidence_gap == pytest.approx(0.02 / 3)


@pytest.mark.parametrize(
    "faulty",
    [make_comparable([]), make_comparable([0.2, 0.1], BOXES + 15), make_comparable([0.03, 0.02])],
    ids=["nothing", "shifted boxes", "other scores"],
)
def test_fault_is_detected_below_the_threshold(faulty):
    assert faulty.compare(make_comparable([0.2, 0.1])).agreement == 0


def test_inverted_mask_is_a_disagreement():
    masks = np.full((1, 4, 4), 255, np.uint8)
    assert make_comparable([0.9], masks=255 - masks).compare(make_comparable([0.9], masks=masks)).agreement == 0


def test_candidate_at_the_minimum_score_may_vanish():
    assert make_comparable([0.2]).compare(make_comparable([0.2, 0.0101])).agreement == 1


def test_no_candidates_are_no_evidence():
    assert make_comparable([]).compare(make_comparable([])) is None


def test_traced_head_with_shifted_boxes_fails():
    assert compare_traced_outputs(make_outputs(), make_outputs(boxes=BOXES + 1))["boxes"] > 0.1


def test_traced_head_with_other_scores_fails():
    assert compare_traced_outputs(make_outputs(), make_outputs(scores=(0.45, 0.4, 0.35, 0.3, 0.25)))["scores"] > 0.1


def test_traced_head_may_break_ties_differently():
    tied_scores = (0.02,) * 5
    errors = compare_traced_outputs(make_outputs(tied_scores), make_outputs(tied_scores, BOXES + 8))
    assert max(errors.values()) == 0


def test_traced_head_may_keep_another_box_of_a_hidden_tie():
    boxes = BOXES.copy()
    boxes[0] += 4
    errors = compare_traced_outputs(make_outputs(), make_outputs((0.9, 0.85, 0.7, 0.6, 0.5), boxes))
    assert max(errors.values()) == pytest.approx(0, abs=1e-6)
