import numpy as np
import pytest
from scipy.special import softmax
from scipy.stats import binomtest
from sklearn import metrics as reference

from striate.data.dataset import Sample
from striate.evaluation.ranking import compute_average_precision
from striate.serialization import from_json, to_json
from striate.tasks.classification.config import PostprocessingConfig
from striate.tasks.classification.label_issues import find_label_issues
from striate.tasks.classification.metrics import ClassificationMetrics
from striate.tasks.classification.multilabel import compute_random_map
from striate.tasks.classification.scoring import HeldOutPredictions, compute_metrics
from tests.support.classification import sample_scores

SCORES, TARGETS = sample_scores(500, logit_scale=1)
PROBABILITIES = softmax(SCORES, axis=1)
MULTILABEL = PostprocessingConfig(is_multilabel=True, class_thresholds=[0.25] * 8)


def make_predictions(targets, probabilities, postprocessing=None, group_ids=None, copy_ids=None):
    postprocessing = postprocessing or PostprocessingConfig()
    return HeldOutPredictions(
        classes=list(map(str, range(targets.shape[1]))),
        is_multilabel=postprocessing.is_multilabel,
        samples=[Sample(f"{index}.png", b"", (str(row.argmax()),)) for index, row in enumerate(targets)],
        targets=targets,
        probabilities=probabilities,
        is_predicted=postprocessing.select_classes(probabilities),
        group_ids=np.arange(len(targets)) if group_ids is None else group_ids,
        copy_ids=np.arange(len(targets)) if copy_ids is None else copy_ids,
    )


def test_single_label_metrics_equal_scikit_learn():
    metrics = compute_metrics(make_predictions(TARGETS, PROBABILITIES))
    labels = TARGETS.argmax(1)
    predicted_labels = SCORES.argmax(1)
    assert metrics.balanced_accuracy == pytest.approx(reference.balanced_accuracy_score(labels, predicted_labels))
    assert metrics.top5 == pytest.approx(reference.top_k_accuracy_score(labels, SCORES, k=5))
    precisions = reference.precision_score(labels, predicted_labels, average=None)
    assert [row.precision for row in metrics.per_class.values()] == pytest.approx(precisions)


def test_f1_and_auroc_equal_scikit_learn():
    metrics = compute_metrics(make_predictions(TARGETS, PROBABILITIES))
    assert metrics.f1 == pytest.approx(reference.f1_score(TARGETS.argmax(1), SCORES.argmax(1), average="macro"))
    assert metrics.auroc == pytest.approx(reference.roc_auc_score(TARGETS.argmax(1), PROBABILITIES, multi_class="ovr"))


def test_multilabel_baseline_is_the_mean_map_of_random_scores():
    targets = TARGETS[:20, TARGETS[:20].any(axis=0)]
    random_scores = np.random.default_rng(0).random((500, *targets.shape))
    expected = np.mean(
        [list(map(compute_average_precision, targets.T, scores.T, strict=True)) for scores in random_scores]
    )
    assert compute_random_map(targets, np.ones(20)) == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize("postprocessing", [None, MULTILABEL])
def test_classifier_with_random_scores_says_first_that_it_has_not_learned(postprocessing):
    summary = compute_metrics(make_predictions(TARGETS, PROBABILITIES[::-1], postprocessing)).summarize()
    assert summary.headline.startswith("No better than the baseline")
    assert summary.lines[0].startswith("The model has not learned")


def test_classifier_that_has_learned_leads_with_its_metric():
    summary = compute_metrics(make_predictions(TARGETS, PROBABILITIES)).summarize()
    assert summary.lines[0].startswith(summary.headline)


def test_correct_predictions_on_two_images_show_a_lack_of_data():
    summary = compute_metrics(make_predictions(np.eye(2, dtype=bool), np.eye(2))).summarize()
    assert summary.headline == "100.0% accuracy"
    assert summary.lines[0].startswith("There are too few independent images")


def test_images_of_one_class_have_no_baseline():
    is_first_class = TARGETS[:, 0]
    assert compute_metrics(make_predictions(TARGETS[is_first_class], PROBABILITIES[is_first_class])).baseline is None


def test_interval_equals_scipy():
    correct_count = int((TARGETS.argmax(1) == SCORES.argmax(1)).sum())
    expected = binomtest(correct_count, 500).proportion_ci(method="wilson")
    assert compute_metrics(make_predictions(TARGETS, PROBABILITIES)).interval == pytest.approx(list(expected))


def test_multilabel_metrics_equal_scikit_learn():
    rounded = PROBABILITIES.round(1)
    metrics = compute_metrics(make_predictions(TARGETS, rounded, MULTILABEL))
    assert metrics.map == pytest.approx(reference.average_precision_score(TARGETS, rounded))
    assert metrics.f1 == pytest.approx(reference.f1_score(TARGETS, rounded >= 0.25, average="macro"))
    assert metrics.micro_f1 == pytest.approx(reference.f1_score(TARGETS, rounded >= 0.25, average="micro"))


def test_duplicates_do_not_narrow_the_interval():
    duplicated = make_predictions(
        np.tile(TARGETS, (4, 1)), np.tile(PROBABILITIES, (4, 1)), group_ids=np.tile(np.arange(500), 4)
    )
    expected = compute_metrics(make_predictions(TARGETS, PROBABILITIES)).interval
    assert compute_metrics(duplicated).interval == pytest.approx(expected)


@pytest.mark.parametrize("postprocessing", [None, MULTILABEL])
def test_metrics_survive_serialization(postprocessing):
    metrics = compute_metrics(make_predictions(TARGETS, PROBABILITIES, postprocessing))
    assert from_json(ClassificationMetrics, to_json(metrics)) == metrics


def test_label_issues_are_ranked_by_confidence():
    targets = np.eye(2, dtype=bool)[[0] * 12 + [1] * 10]
    second_probabilities = np.array([0.92, 0.6, 0.97] + [0.05] * 9 + [0.9] * 10)
    issues = find_label_issues(
        make_predictions(targets, np.column_stack([1 - second_probabilities, second_probabilities]))
    )
    assert issues[0].looks_like == "1"
    assert [(issue.path, issue.confidence) for issue in issues] == [("2.png", 0.97), ("0.png", 0.92)]


@pytest.mark.parametrize("flipped_count", [0, 80])
def test_number_of_label_issues_is_near_the_number_of_flips(flipped_count):
    """The probabilities are the exact posterior of Gaussian classes that overlap: 7% of clean labels are errors."""
    rng = np.random.default_rng(0)
    labels = np.arange(2000) % 4
    posterior = softmax(2.8 * rng.normal(2.8 * np.eye(4)[labels]), axis=1)
    labels[:flipped_count] += rng.integers(1, 4, flipped_count)
    flip_rate = flipped_count / 2000
    probabilities = (1 - flip_rate) * posterior + flip_rate * (1 - posterior) / 3
    issues = find_label_issues(make_predictions(np.eye(4, dtype=bool)[labels % 4], probabilities))
    assert len(issues) == pytest.approx(flipped_count, abs=25)
