"""Deadlines, on a simulated clock that only steps and validations advance."""

from pathlib import Path
from types import SimpleNamespace

import pytest

from striate.training import stage_clock, trainer
from striate.training.trainer import fit
from tests.support.training import CPU, LinearlySeparableModule, make_config, make_failing_callback


class TimedModule(LinearlySeparableModule):
    """A step takes 1 second and a validation 5, each multiplied by `slowdown` from the time `slowdown_time`."""

    now = 0.0
    slowdown = 1
    slowdown_time = 0.0

    def advance_clock(self, seconds):
        self.now += seconds * (self.slowdown if self.now >= self.slowdown_time else 1)

    def compute_loss(self, batch):
        self.advance_clock(1)
        return super().compute_loss(batch)

    def validate(self, epochs_completed):
        self.advance_clock(5)
        return super().validate(epochs_completed)


@pytest.fixture
def module(monkeypatch):
    module = TimedModule()
    simulated_time = SimpleNamespace(monotonic=lambda: module.now)
    monkeypatch.setattr(trainer, "time", simulated_time)
    monkeypatch.setattr(stage_clock, "time", simulated_time)
    return module


def test_deadline_includes_the_last_validation(module):
    fit(module, make_config(max_epochs=None, max_seconds=100), CPU)
    assert 98 <= module.now <= 100


def test_deadline_holds_when_the_machine_slows_down(module):
    module.slowdown = 3
    module.slowdown_time = 40
    fit(module, make_config(max_epochs=None, max_seconds=100), CPU)
    assert 94 <= module.now <= 100


def test_first_validation_is_estimated_from_its_sample_count(module):
    module.val_sample_count = 80
    module.sample_count = 800
    module.make_batch = lambda indices: (module.inputs[indices % 32], module.targets[indices % 32])
    fit(module, make_config(max_epochs=None, max_seconds=30), CPU)
    assert 28 <= module.now <= 30


def test_reserve_follows_the_measured_speed(module):
    module.slowdown = 2
    module.slowdown_time = 20
    # 80 samples take 10 steps, which is 20 seconds after the slowdown.
    config = make_config(max_epochs=None, max_seconds=100, get_reserved_seconds=lambda seconds: 80 * seconds)
    fit(module, config, CPU)
    assert 76 <= module.now <= 80


def test_epochs_end_the_stage_before_a_distant_deadline(module):
    assert fit(module, make_config(max_epochs=3, max_seconds=1000), CPU).history[-1].epoch == 3


def test_every_epoch_is_recorded_when_validation_is_spaced_out(module):
    history = fit(module, make_config(max_epochs=5, max_seconds=1000), CPU).history
    assert [record.epoch for record in history] == [1, 2, 3, 4, 5]
    assert [record.val_loss is not None for record in history] == [True, False, False, False, True]


def test_expired_deadline_still_runs_one_step(module):
    assert [record.epoch for record in fit(module, make_config(max_seconds=-1), CPU).history] == [0.25]


def test_resumed_stage_takes_the_remaining_fraction_of_its_duration(module):
    config = make_config(max_epochs=None, max_seconds=100)
    with pytest.raises(RuntimeError, match="callback failed"):
        fit(module, config, CPU, Path("stage.safetensors"), make_failing_callback(epoch=10))
    fit(module, config, CPU, Path("stage.safetensors"))
    assert 90 <= module.now <= 100
