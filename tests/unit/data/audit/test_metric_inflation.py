"""Labels here are unrelated to the pixels, so accuracy above chance can only come from a leak between folds."""

import numpy as np

import striate
from tests.support.images import make_image, save_image


def test_duplicates_do_not_inflate_accuracy(tmp_path, tiny_backbone):
    for seed in range(60):
        save_image(make_image(seed), tmp_path / str(seed % 2) / f"{seed}.jpg")
        save_image(make_image(seed).resize((70, 50)), tmp_path / str(seed % 2) / f"{seed}-small.jpg")
    assert striate.train(tmp_path, net=tiny_backbone).scores.accuracy < 0.7


def test_user_groups_do_not_inflate_accuracy(tmp_path, tiny_backbone):
    rng = np.random.default_rng(0)
    for patient in range(24):
        color = rng.integers(40, 215, 3)
        for index in range(5):
            image = make_image([patient, index], color=color)
            save_image(image, tmp_path / str(patient % 2) / f"p{patient}_{index}.jpg")
    ungrouped_accuracy = striate.train(tmp_path, net=tiny_backbone).scores.accuracy
    grouped_accuracy = striate.train(tmp_path, net=tiny_backbone, group=r"(p\d+)_").scores.accuracy
    assert grouped_accuracy < 0.7
    assert ungrouped_accuracy > grouped_accuracy + 0.15
