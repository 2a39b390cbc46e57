import pytest
import torch

from striate import TrainingError
from striate.lab.classifier import Hyperparameters, train_classifier
from striate.lab.tensor_data import load_tensor_splits

DIVERGING_HYPERPARAMETERS = Hyperparameters(step_count=20, learning_rate=1e12, optimizer="sgd")
SPEC = "conv4,dropout0.5"


@pytest.fixture(scope="module")
def splits(color_dataset):
    return load_tensor_splits(color_dataset, 8)


def test_allowed_divergence_is_recorded(splits):
    assert train_classifier("mlp", "mlp", splits, DIVERGING_HYPERPARAMETERS, allow_divergence=True).has_diverged


def test_unexpected_divergence_raises(splits):
    with pytest.raises(TrainingError, match="no longer finite"):
        train_classifier("mlp", "mlp", splits, DIVERGING_HYPERPARAMETERS)


def test_curves_have_evenly_spaced_steps(splits):
    classifier = train_classifier("run", SPEC, splits, Hyperparameters(step_count=7, evaluation_count=3))
    assert classifier.curves.steps == [2, 4, 6]


def test_epochs_are_not_logged(splits, capsys):
    train_classifier("run", SPEC, splits, Hyperparameters(step_count=3, evaluation_count=3))
    assert capsys.readouterr().err == "run: 3 steps\n"


def test_seed_determines_the_weights(splits):
    def compute_logits(seed):
        hyperparameters = Hyperparameters(step_count=2, augmentations=("crop",), seed=seed)
        return train_classifier("run", SPEC, splits, hyperparameters).compute_logits(splits.test.images)

    logits = compute_logits(seed=0)
    assert torch.equal(compute_logits(seed=0), logits)
    assert not torch.equal(compute_logits(seed=1), logits)
