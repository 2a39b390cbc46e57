import numpy as np
import pytest

from striate.tasks.segmentation.comparison import SegmentationComparable
from striate.tasks.segmentation.stitching import LogitBand


def make_comparable(foreground_logits):
    return SegmentationComparable.from_bands([LogitBand(0, np.stack([0 * foreground_logits, foreground_logits]))])


def test_other_scores_are_detected_where_all_pixels_agree():
    comparison = make_comparable(np.full((8, 8), np.log(3))).compare(make_comparable(np.full((8, 8), np.log(9))))
    assert comparison.agreement == 1
    assert comparison.confidence_gap == pytest.approx(0.9 - 0.75, abs=1e-3)


def test_losing_a_rare_class_gives_a_large_gap():
    background_logits = np.full((60, 60), -10.0)
    line_logits = background_logits.copy()
    line_logits[30, :36] = 10
    comparison = make_comparable(background_logits).compare(make_comparable(line_logits))
    assert comparison.agreement == pytest.approx(0.99)
    assert comparison.confidence_gap == pytest.approx(0.5, abs=0.01)
