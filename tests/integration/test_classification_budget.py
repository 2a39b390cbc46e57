"""Classifiers under a time budget, on a clock that only simulated work advances."""

import threading
import time
from dataclasses import replace

import pytest
from torch import nn

import striate
from striate.data import scan
from striate.features.extraction import open_extractor
from striate.tasks.classification import gradient_training, scan_planner, search, time_estimates, training_plan
from striate.tasks.classification.training_module import ClassificationModule
from tests.support.classification import assert_backends_agree
from tests.support.images import load_digits, make_image

DEFAULT_SIZE = 96


class FakeClock:
    def __init__(self):
        self.elapsed_seconds = 0.0
        self._start_time = time.monotonic()
        self._lock = threading.Lock()

    def get_time(self):
        return self._start_time + self.elapsed_seconds

    def advance(self, seconds):
        with self._lock:
            self.elapsed_seconds += seconds


class SlowBackend:
    """Advances the clock in proportion to the pixels that it is given."""

    batch_size = 1

    def __init__(self, backend, clock, get_seconds_per_image):
        self._backend = backend
        self._clock = clock
        self._get_seconds_per_image = get_seconds_per_image

    def __call__(self, pixels):
        self._clock.advance(len(pixels) * (pixels.shape[1] / DEFAULT_SIZE) ** 2 * self._get_seconds_per_image())
        return self._backend(pixels)


@pytest.fixture
def clock(monkeypatch):
    clock = FakeClock()
    monkeypatch.setattr(time, "monotonic", clock.get_time)
    monkeypatch.setattr(scan_planner, "estimate_head_seconds", lambda *dimensions: 0.0)
    return clock


@pytest.fixture
def train_frozen(clock, tiny_backbone, monkeypatch, request):
    """Return a function that trains with two threads, at a given cost per image of the default size."""
    for module in (scan, scan_planner, time_estimates):
        monkeypatch.setattr(module, "get_cpu_count", lambda: 2)
    colors = [(190, 60, 60), (60, 60, 190)]

    def train(get_seconds_per_image, image_count=400, **options):
        def open_slow_extractor(*arguments):
            extractor = open_extractor(*arguments)
            return replace(
                extractor,
                backend=SlowBackend(extractor.backend, clock, get_seconds_per_image),
                cache_key=extractor.cache_key + request.node.name,
            )

        monkeypatch.setattr(scan_planner, "open_extractor", open_slow_extractor)
        monkeypatch.setattr(search, "open_extractor", open_slow_extractor)
        labels = [index % 2 for index in range(image_count)]
        images = [make_image(seed, (64, 64), colors[label]) for seed, label in enumerate(labels)]
        return striate.train(images, labels, net=tiny_backbone, unfreeze="none", **options)

    return train


def test_slow_backbone_gets_a_smaller_size(train_frozen, clock):
    assert train_frozen(lambda: 0.3, time="110s").manifest.preprocessing.size == 64
    assert clock.elapsed_seconds <= 110


def test_slowdown_during_the_scan_leads_to_a_new_plan(train_frozen, clock):
    model = train_frozen(lambda: 0.05 if clock.elapsed_seconds < 2 else 0.35, image_count=1000, time="300s")
    assert model.manifest.preprocessing.size == 64
    assert clock.elapsed_seconds <= 300


def test_impossible_budget_is_refused_before_it_is_spent(train_frozen, clock):
    with pytest.raises(striate.InvalidParameterError, match="cannot be met"):
        train_frozen(lambda: 0.3, time="20s")
    assert clock.elapsed_seconds < 10


def test_slowdown_at_a_fixed_size_is_refused_during_the_scan(train_frozen, clock):
    with pytest.raises(striate.InvalidParameterError, match="cannot be met"):
        train_frozen(
            lambda: 0.05 if clock.elapsed_seconds < 2 else 0.5, image_count=1000, time="200s", size=DEFAULT_SIZE
        )
    assert clock.elapsed_seconds < 150


def test_budget_counts_the_fitting_of_the_head(train_frozen, monkeypatch):
    monkeypatch.setattr(scan_planner, "estimate_head_seconds", lambda *dimensions: 60.0)
    with pytest.raises(striate.InvalidParameterError, match="cannot be met"):
        train_frozen(lambda: 0.001, time="30s")


def test_budget_shorter_than_compilation_is_refused_before_compiling(color_dataset, tmp_path, monkeypatch):
    monkeypatch.setenv("STRIATE_CACHE", str(tmp_path))
    monkeypatch.setattr(scan_planner, "open_extractor", lambda *arguments: pytest.fail("The backbone was compiled."))
    with pytest.raises(striate.InvalidParameterError, match="cannot be met"):
        striate.train(color_dataset, time="5s")


def test_spare_time_is_spent_on_larger_sizes(train_frozen):
    assert len(train_frozen(lambda: 0.001, image_count=40, time="100s").manifest.training.other_candidates) == 2


def test_fine_tuning_within_a_budget_competes_with_the_frozen_head(clock, tiny_backbone):
    images, labels = load_digits(700)
    frozen_model = striate.train(images[:300], labels[:300], net=tiny_backbone, size=32)
    model = striate.train(images[:300], labels[:300], net=tiny_backbone, size=32, time="1h", epochs=3)
    assert len(model.manifest.training.other_candidates) == 2
    frozen_accuracy = frozen_model.evaluate(images[300:], labels[300:]).accuracy
    assert model.evaluate(images[300:], labels[300:]).accuracy > frozen_accuracy - 0.03
    assert_backends_agree(model, images[:4], tolerance=1e-3)


@pytest.fixture
def train_network(clock, color_dataset, monkeypatch):
    """Return a function that trains a network planned at 0.1 s per sample, and slower by a given factor afterwards."""
    monkeypatch.setattr(training_plan.TrainingPlanner, "_time_step", lambda *arguments: [0.0, 0.1, 0.0])
    monkeypatch.setenv("STRIATE_PRECISION", "float32")

    def train(slowdown, **options):
        compute_loss = ClassificationModule.compute_loss
        compute_outputs = gradient_training.GradientTrainer._compute_outputs

        def compute_loss_slowly(module, batch):
            clock.advance(0.1 * slowdown * len(batch[0]))
            return compute_loss(module, batch)

        def compute_outputs_slowly(trainer, member, images, indices):
            clock.advance(0.1 / 3 * slowdown * len(indices))
            return compute_outputs(trainer, member, images, indices)

        monkeypatch.setattr(ClassificationModule, "compute_loss", compute_loss_slowly)
        monkeypatch.setattr(gradient_training.GradientTrainer, "_compute_outputs", compute_outputs_slowly)
        network = nn.Sequential(nn.Flatten(), nn.Linear(192, 3))
        return striate.train(color_dataset, net=network, size=8, **options)

    return train


@pytest.mark.parametrize("ensemble", [1, 2])
def test_reserve_follows_the_measured_training_speed(train_network, clock, ensemble):
    train_network(slowdown=10, time="200s", ensemble=ensemble)
    assert 150 < clock.elapsed_seconds <= 200


def test_impossible_training_budget_is_refused_before_the_first_step(train_network, clock):
    with pytest.raises(striate.InvalidParameterError, match="cannot be met"):
        train_network(slowdown=1, time="2s")
    assert clock.elapsed_seconds == 0
