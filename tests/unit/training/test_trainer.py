import io
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

from striate.errors import DatasetError, DivergenceError, TrainingError
from striate.models.device import Device
from striate.models.random_state import torch_lock
from striate.training import step_runner, trainer
from striate.training.checkpoint import clone_weights
from striate.training.module import ValidationResult
from striate.training.trainer import fit
from tests.support.training import CPU, LinearlySeparableModule, assert_same_weights, make_config, make_failing_callback

CHECKPOINT_PATH = Path("stage.safetensors")
BFLOAT16_CPU = Device(torch.device("cpu"), torch.bfloat16)


class MissingFileModule(LinearlySeparableModule):
    def make_batch(self, indices):
        if self.batch_count == 6:
            raise DatasetError("a.jpg is missing")
        return super().make_batch(indices)


class FailingValidationModule(LinearlySeparableModule):
    def validate(self, epochs_completed):
        if epochs_completed == 3:
            raise DatasetError("a.jpg is missing")
        return super().validate(epochs_completed)


class InterruptedModule(LinearlySeparableModule):
    def compute_loss(self, batch):
        if self.step_count == 5:
            signal.raise_signal(signal.SIGINT)
        return super().compute_loss(batch)


class OverflowingModule(LinearlySeparableModule):
    def compute_loss(self, batch):
        return super().compute_loss(batch) * (torch.inf if torch.is_autocast_enabled("cpu") else 1)


class MemoryLimitedModule(LinearlySeparableModule):
    max_batch_size = 3

    def compute_loss(self, batch):
        if len(batch[0]) > self.max_batch_size:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return super().compute_loss(batch)


def train_module(module, device=CPU, **settings):
    fit(module, make_config(**settings), device)
    return module


def test_fit_learns_a_separable_problem():
    state = fit(LinearlySeparableModule(), make_config(max_epochs=15), CPU)
    assert state.history[-1].val_score > 0.9


def test_fit_leaves_the_network_in_evaluation_mode():
    assert not train_module(LinearlySeparableModule()).network.training


def test_fit_requires_an_end():
    with pytest.raises(ValueError, match="max_epochs or max_seconds"):
        train_module(LinearlySeparableModule(), max_epochs=None)


@pytest.mark.parametrize("sample_count", [2, 9, 17])
def test_no_batch_is_a_single_sample(sample_count):
    state = fit(LinearlySeparableModule(sample_count=sample_count), make_config(), CPU)
    assert state.trained_sample_count == 3 * sample_count


@pytest.mark.parametrize(
    ("val_losses", "expected_index"), [([1.0, 0.5, 0.6], 1), ([1.0, 0.5, 0.54], 2), ([None, None, None], 2)]
)
def test_later_weights_are_kept_unless_clearly_worse(val_losses, expected_index):
    module = LinearlySeparableModule()
    snapshots = []

    def validate(epochs_completed):
        snapshots.append(clone_weights(module.network))
        return ValidationResult(val_losses[len(snapshots) - 1])

    module.validate = validate
    train_module(module)
    torch.testing.assert_close(dict(module.network.state_dict()), snapshots[expected_index], rtol=0, atol=0)


def test_each_epoch_logs_one_line(capsys):
    history = fit(LinearlySeparableModule(), make_config(stage="head"), CPU).history
    assert capsys.readouterr().err.splitlines() == [
        f"Epoch {number}/3 (head): loss {record.loss:.4f}, val loss {record.val_loss:.4f}, "
        f"val accuracy {record.val_score:.4f}"
        for number, record in enumerate(history, 1)
    ]


def test_epoch_lines_appear_with_the_progress_bar(monkeypatch):
    terminal = io.StringIO()
    terminal.isatty = lambda: True
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", terminal)
    train_module(LinearlySeparableModule())
    assert terminal.getvalue().rindex("Epoch 3/3") < terminal.getvalue().rindex("Training")


def test_epoch_scale_converts_epoch_numbers():
    module = LinearlySeparableModule()
    module.epoch_scale = 2.5
    assert [record.epoch for record in fit(module, make_config(), CPU).history] == [2.5, 5, 7.5]


def test_callback_receives_every_record():
    records = []
    state = fit(LinearlySeparableModule(), make_config(), CPU, on_epoch_end=records.append)
    assert records == state.history


def test_callback_runs_outside_the_torch_lock():
    results = []

    def try_lock():
        results.append(torch_lock.acquire(blocking=False))
        torch_lock.release()

    with ThreadPoolExecutor(1) as executor:
        fit(LinearlySeparableModule(), make_config(), CPU, on_epoch_end=lambda _: executor.submit(try_lock).result())
    assert results == [True] * 3


@pytest.mark.parametrize("optimizer", ["adamw", "sgd"])
@pytest.mark.parametrize(
    ("module_type", "error_type", "remaining_step_count"),
    [
        (MissingFileModule, DatasetError, 6),
        (FailingValidationModule, DatasetError, 0),
        (InterruptedModule, KeyboardInterrupt, 6),
    ],
)
def test_resumed_run_equals_uninterrupted_run(module_type, error_type, remaining_step_count, optimizer):
    config = make_config(optimizer=optimizer)
    expected_module = LinearlySeparableModule()
    expected_state = fit(expected_module, config, CPU)
    with pytest.raises(error_type):
        fit(module_type(), config, CPU, CHECKPOINT_PATH)
    module = LinearlySeparableModule()
    state = fit(module, config, CPU, CHECKPOINT_PATH)
    assert_same_weights(module.network, expected_module.network)
    assert state.history == expected_state.history
    assert module.validated_epochs == [1, 2, 3]
    assert module.step_count == remaining_step_count


def test_callback_error_leaves_a_checkpoint_that_resumes():
    with pytest.raises(RuntimeError, match="callback failed"):
        fit(LinearlySeparableModule(), make_config(), CPU, CHECKPOINT_PATH, make_failing_callback(epoch=2))
    module = LinearlySeparableModule()
    fit(module, make_config(), CPU, CHECKPOINT_PATH)
    assert module.step_count == 4
    assert_same_weights(module.network, train_module(LinearlySeparableModule()).network)


def test_periodic_checkpoint_survives_an_error_within_a_step(monkeypatch):
    class CrashingModule(LinearlySeparableModule):
        def compute_loss(self, batch):
            loss = super().compute_loss(batch)
            if self.step_count == 6:
                raise RuntimeError("step failed")
            return loss

    monkeypatch.setattr(trainer.StageClock, "is_checkpoint_due", lambda _: True)
    with pytest.raises(RuntimeError, match="step failed"):
        fit(CrashingModule(), make_config(), CPU, CHECKPOINT_PATH)
    module = LinearlySeparableModule()
    fit(module, make_config(), CPU, CHECKPOINT_PATH)
    assert module.step_count == 7
    assert_same_weights(module.network, train_module(LinearlySeparableModule()).network)


def test_resuming_a_finished_stage_does_no_work():
    expected_module = LinearlySeparableModule()
    expected_state = fit(expected_module, make_config(), CPU, CHECKPOINT_PATH)
    module = LinearlySeparableModule()
    module.prepare_epoch = module.validate = None
    assert fit(module, make_config(), CPU, CHECKPOINT_PATH) == expected_state
    assert_same_weights(module.network, expected_module.network)
    assert CHECKPOINT_PATH.exists()


def test_fit_preserves_host_settings():
    random_state = torch.get_rng_state()
    thread_count = torch.get_num_threads()
    interrupt_handler = signal.getsignal(signal.SIGINT)
    train_module(LinearlySeparableModule())
    assert torch.equal(torch.get_rng_state(), random_state)
    assert torch.get_num_threads() == thread_count
    assert signal.getsignal(signal.SIGINT) is interrupt_handler


def test_concurrent_runs_equal_sequential_runs():
    def train_with_seed(seed):
        return train_module(LinearlySeparableModule(), seed=seed, max_epochs=10).network

    with ThreadPoolExecutor(2) as executor:
        networks = list(executor.map(train_with_seed, [1, 2]))
    assert_same_weights(networks[0], train_with_seed(1))
    assert_same_weights(networks[1], train_with_seed(2))


def test_prefetching_does_not_change_the_result(monkeypatch):
    expected_network = train_module(LinearlySeparableModule()).network
    monkeypatch.setattr(trainer, "choose_prefetch_thread_count", lambda *_: 3)
    assert_same_weights(train_module(LinearlySeparableModule()).network, expected_network)


@pytest.mark.parametrize(
    ("device_name", "core_count", "limit", "expected_count"),
    [("cpu", 2, None, 0), ("cpu", 16, None, 1), ("cuda", 1, None, 1), ("cuda", 12, None, 6), ("cuda", 64, 1, 1)],
)
def test_prefetch_threads_scale_with_cores(monkeypatch, device_name, core_count, limit, expected_count):
    monkeypatch.setattr(step_runner, "get_cpu_count", lambda: core_count)
    assert step_runner.choose_prefetch_thread_count(Device(torch.device(device_name)), limit) == expected_count


def test_divergence_raises_and_writes_no_checkpoint():
    module = LinearlySeparableModule()
    module.inputs[:] = torch.nan
    with pytest.raises(DivergenceError, match=r"no longer finite.*lr below 0\.05"):
        fit(module, make_config(), CPU, CHECKPOINT_PATH)
    assert not CHECKPOINT_PATH.exists()


def test_non_finite_step_does_not_update_the_parameters():
    module = LinearlySeparableModule()
    module.inputs[:] = torch.nan
    with pytest.raises(DivergenceError):
        train_module(module)
    assert torch.equal(module.network[0].weight, LinearlySeparableModule().network[0].weight)


def test_non_finite_validation_loss_raises():
    module = LinearlySeparableModule()
    module.validate = lambda _: ValidationResult(float("nan"))
    with pytest.raises(DivergenceError):
        train_module(module)


@pytest.mark.parametrize("optimizer", ["adamw", "sgd"])
@pytest.mark.parametrize("check_interval", [1, 50])
def test_overflow_falls_back_to_float32(monkeypatch, capsys, optimizer, check_interval):
    monkeypatch.setitem(trainer.LOSS_CHECK_INTERVALS, "cpu", check_interval)
    module = train_module(OverflowingModule(), BFLOAT16_CPU, optimizer=optimizer)
    assert "float32" in capsys.readouterr().err
    assert_same_weights(module.network, train_module(LinearlySeparableModule(), optimizer=optimizer).network)


def test_deferred_loss_checks_give_the_same_history(monkeypatch):
    expected_history = fit(LinearlySeparableModule(), make_config(), CPU).history
    monkeypatch.setitem(trainer.LOSS_CHECK_INTERVALS, "cpu", 3)
    assert fit(LinearlySeparableModule(), make_config(), CPU).history == expected_history


def test_float16_trains_with_loss_scaling():
    state = fit(LinearlySeparableModule(), make_config(max_epochs=15), Device(torch.device("cpu"), torch.float16))
    assert state.history[-1].val_score > 0.9


def test_out_of_memory_splits_the_batch(capsys):
    module = train_module(MemoryLimitedModule(is_stochastic=False), optimizer="sgd")
    expected_module = train_module(LinearlySeparableModule(is_stochastic=False), optimizer="sgd")
    assert "4 micro-batches" in capsys.readouterr().err
    assert_same_weights(module.network, expected_module.network, tolerance=1e-5)


def test_out_of_memory_for_one_sample_raises():
    module = MemoryLimitedModule()
    module.max_batch_size = 0
    with pytest.raises(TrainingError, match="Out of memory"):
        train_module(module)
