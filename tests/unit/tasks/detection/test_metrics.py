import numpy as np
import pytest

from striate.structures.annotations import InstanceAnnotation, ObjectAnnotations
from striate.tasks.detection.candidates import Candidates
from striate.tasks.detection.matching import match_candidates
from striate.tasks.detection.metrics import DetectionMetrics, compute_detection_metrics

CLASSES = ["a", "b"]


@pytest.fixture
def match_result():
    """One object is found, one is missed, one candidate lies in a crowd, and one is a false positive."""
    instances = (
        InstanceAnnotation("a", (0, 0, 10, 10)),
        InstanceAnnotation("a", (20, 0, 30, 10)),
        InstanceAnnotation("a", (0, 50, 100, 100), is_crowd=True),
    )
    boxes = np.array([[0, 0, 10, 10], [5, 60, 15, 70], [60, 0, 70, 10]], float)
    candidates = Candidates(boxes, np.array([0.9, 0.8, 0.5]), np.zeros(3, int))
    return match_candidates(ObjectAnnotations((100, 100), instances), candidates, CLASSES)


def test_candidate_in_a_crowd_is_not_a_false_positive(match_result):
    metrics = compute_detection_metrics([match_result], np.arange(1), CLASSES, has_masks=False, score_threshold=0.4)
    assert (metrics.precision, metrics.recall, metrics.false_alarms) == (0.5, 0.5, 1)


def test_selected_threshold_is_midway_to_the_first_false_positive(match_result):
    metrics = compute_detection_metrics([match_result], np.arange(1), CLASSES, has_masks=False, score_threshold=None)
    assert (metrics.threshold, metrics.threshold_chosen_here) == (0.7, True)


def test_summary_gives_precision_recall_and_absent_classes(match_result):
    lines = (
        compute_detection_metrics([match_result], np.arange(1), CLASSES, has_masks=False, score_threshold=0.4)
        .summarize()
        .lines
    )
    assert lines[1] == "Precision 0.50, recall 0.50 (1 false positive) at confidence 0.40."
    assert lines[2].endswith("none of these images: b.")


def test_summary_without_objects_claims_no_metric():
    assert DetectionMetrics().summarize().headline == "No metric can be estimated"


def test_detector_that_finds_nothing_has_not_learned(match_result):
    result = match_candidates(match_result.annotations, match_result.candidates.select(slice(2, None)), CLASSES)
    metrics = compute_detection_metrics([result], np.arange(1), CLASSES, has_masks=False, score_threshold=0.4)
    assert metrics.summarize().lines[0].startswith("The model has not learned")
