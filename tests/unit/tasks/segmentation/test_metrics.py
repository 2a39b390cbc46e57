import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import f1_score, jaccard_score

from striate.evaluation.bootstrap import GroupBootstrap
from striate.tasks.segmentation.metrics import compute_segmentation_metrics, count_pixels


def score_images(targets, predictions, classes):
    bootstrap = GroupBootstrap.from_group_ids(np.arange(len(targets)))
    pixel_counts = np.array([count_pixels(*pair, len(classes)) for pair in zip(targets, predictions)])
    return compute_segmentation_metrics(pixel_counts[bootstrap.block_indices.argsort()], classes, bootstrap)


@given(st.integers(0, 1000))
def test_iou_and_dice_equal_scikit_learn(seed):
    target, prediction = np.random.default_rng(seed).integers(0, 4, (2, 9, 11)).astype(np.uint8)
    target[target == 3] = 255
    labeled_pixels = (target[target < 255], prediction[target < 255])

    metrics = score_images([target], [prediction], "abcde")

    assert metrics.miou == pytest.approx(jaccard_score(*labeled_pixels, average="macro"))
    assert [row.dice for row in metrics.per_class.values()] == pytest.approx(f1_score(*labeled_pixels, average=None))
    assert metrics.absent_classes == ["e"]


def test_ignored_pixels_give_no_metric():
    metrics = score_images([np.full((2, 2), 255, np.uint8)], [np.zeros((2, 2), np.uint8)], "ab")
    assert metrics.summarize().headline == "No metric can be estimated"


def test_background_only_segmenter_says_first_that_it_has_not_learned():
    targets = (np.random.default_rng(0).random((30, 20, 20)) < 0.027).astype(np.uint8)
    metrics = score_images(targets, np.zeros_like(targets), ["background", "crack"])
    summary = metrics.summarize()
    expected_baseline = jaccard_score(targets.ravel(), np.zeros(targets.size), average="macro")
    assert metrics.baseline == pytest.approx(expected_baseline)
    assert summary.headline.startswith("No better than the baseline")
    assert "no better than predicting background for every pixel" in summary.lines[0]
    assert [index for index, line in enumerate(summary.lines) if "Pixel accuracy" in line] == [3]
