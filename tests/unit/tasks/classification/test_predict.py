import numpy as np
import pytest

from striate.tasks.classification.predict import ClassificationComparable, ClassificationPrediction
from tests.support.images import CLASS_COLORS, make_image


def make_comparable(probabilities, unfamiliarity=None):
    label = max(probabilities, key=probabilities.get)
    return ClassificationComparable(
        ClassificationPrediction(
            label=label,
            confidence=probabilities[label],
            probabilities=probabilities,
            unfamiliarity=unfamiliarity,
            unfamiliar=(unfamiliarity or 0) > 1,
        )
    )


def test_probabilities_sum_to_one(classifier):
    assert sum(classifier.predict(make_image(7)).probabilities.values()) == pytest.approx(1)


def test_two_crops_average_the_image_and_its_mirror(classifier):
    image = np.asarray(make_image(3, (96, 96)))
    expected = np.mean([classifier.predict(view).probabilities["red"] for view in (image, image[:, ::-1])])
    assert classifier.predict(image, crops=2).probabilities["red"] == pytest.approx(expected, abs=1e-6)


def test_ten_crops_keep_the_label(classifier):
    assert classifier.predict(make_image(3, color=CLASS_COLORS["red"]), crops=10).label == "red"


def test_plot_adds_a_caption_below_the_image(classifier):
    pixels = np.asarray(classifier.predict(make_image(0, (400, 300))).plot().convert("L"))
    assert pixels.shape[1] == 400
    assert np.ptp(pixels[300:]) > 200


def test_plot_with_its_caption_respects_max_size(classifier):
    assert max(classifier.predict(make_image(0, (300, 400))).plot(max_size=200).size) == 200


def test_comparison_covers_every_probability():
    comparison = make_comparable({"a": 0.6, "b": 0.4, "c": 0}).compare(make_comparable({"a": 0.6, "b": 0, "c": 0.4}))
    assert (comparison.agreement, comparison.confidence_gap) == (1, 0.4)


def test_one_class_comparison_uses_the_ood_score():
    assert make_comparable({"a": 1}, 0.5).compare(make_comparable({"a": 1}, 2)).agreement == 0


def test_one_class_comparison_without_a_threshold_has_no_evidence():
    assert make_comparable({"a": 1}).compare(make_comparable({"a": 1})) is None
