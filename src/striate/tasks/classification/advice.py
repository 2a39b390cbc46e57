"""What would improve a trained classifier most."""

from collections.abc import Sequence

import numpy as np

from striate.errors import format_argument, format_parameter
from striate.tasks.classification.metrics import ClassificationMetrics, LabelIssue

# The gain in score per doubling of the training set, above which more images are worth collecting.
MIN_USEFUL_GAIN = 0.005
# Two points of a learning curve alone are mostly noise.
TREND_POINT_COUNT = 3
MIN_ISSUE_CONFIDENCE = 0.9
MIN_ISSUE_COUNT = 3
MIN_ISSUE_FRACTION = 0.02
MAX_WEAK_RECALL = 0.9
SATURATED_SCORE = 0.995


def compute_gain_per_doubling(learning_curve: Sequence[tuple[int, float]]) -> float:
    """Return the slope of the score against log2 of the training-set size. The curve needs at least 2 points."""
    image_counts, scores = zip(*learning_curve[-TREND_POINT_COUNT:])
    return float(np.polyfit(np.log2(image_counts), scores, 1)[0])


def recommend_next_step(
    metrics: ClassificationMetrics,
    label_issues: Sequence[LabelIssue],
    learning_curve: Sequence[tuple[int, float]],
    *,
    has_time_budget: bool,
) -> str:
    """Return one sentence for the report."""
    if metrics.primary_value is None:
        return "What would help most: more distinct images."
    if metrics.has_not_learned:
        return "What would help most: checking that the labels match the images, and that the classes differ visibly."
    issue_count = sum(issue.confidence > MIN_ISSUE_CONFIDENCE for issue in label_issues)
    weakest_name, weakest = min(metrics.per_class.items(), key=lambda item: item[1].recall)
    median_class_size = np.median([row.images for row in metrics.per_class.values()])
    if issue_count >= max(MIN_ISSUE_COUNT, MIN_ISSUE_FRACTION * metrics.images):
        step = f"checking the {issue_count} labels that the model confidently rejects"
    elif weakest.recall < MAX_WEAK_RECALL and weakest.images < median_class_size / 2:
        step = f"more images of {weakest_name}, which is both rare and the weakest class"
    elif metrics.primary_value >= SATURATED_SCORE:
        step = "a test on images taken on another day or by someone else"
    elif len(learning_curve) > 1 and compute_gain_per_doubling(learning_curve) > MIN_USEFUL_GAIN:
        step = f"more images, above all of {weakest_name}"
    elif has_time_budget:
        step = f"a longer search, with a larger {format_parameter('time')}"
    else:
        step = f"a longer search, with {format_argument('time', '10m')}"
    return f"What would help most: {step}."
