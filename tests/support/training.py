"""A tiny training module, for tests of the trainer."""

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from striate.models.device import Device
from striate.models.random_state import seed_torch
from striate.training.module import TrainingModule, ValidationResult
from striate.training.trainer_config import TrainerConfig

CPU = Device(torch.device("cpu"))


class LinearlySeparableModule(TrainingModule):
    """Classifies 4-dimensional points by the sign of their first coordinate. 32 samples make 4 steps of 8."""

    def __init__(self, *, is_stochastic=True, sample_count=32):
        with seed_torch(0):
            regularizers = [nn.BatchNorm1d(8), nn.Dropout(0.2)] if is_stochastic else []
            self.network = nn.Sequential(nn.Linear(4, 8), *regularizers, nn.ReLU(), nn.Linear(8, 2))
        self.sample_count = sample_count
        self.inputs = torch.tensor(np.random.default_rng(0).standard_normal((sample_count, 4), np.float32))
        self.targets = (self.inputs[:, 0] > 0).long()
        self.batch_count = 0
        self.step_count = 0
        self.validated_epochs = []

    def prepare_epoch(self, epoch):
        return self.make_batch

    def make_batch(self, indices):
        self.batch_count += 1
        return self.inputs[indices], self.targets[indices]

    def compute_loss(self, batch):
        self.step_count += 1
        inputs, targets = batch
        return functional.cross_entropy(self.network(inputs).float(), targets)

    def validate(self, epochs_completed):
        logits = self.network(self.inputs).float()
        self.validated_epochs.append(epochs_completed)
        accuracy = (logits.argmax(dim=1) == self.targets).float().mean().item()
        return ValidationResult(functional.cross_entropy(logits, self.targets).item(), accuracy, "accuracy")

    def get_state(self):
        return {"validated_epochs": self.validated_epochs}

    def load_state(self, state):
        self.validated_epochs = state["validated_epochs"]


def make_config(**settings):
    return TrainerConfig(**{"batch_size": 8, "learning_rate": 0.05, "max_epochs": 3} | settings)


def make_failing_callback(epoch):
    def on_epoch_end(record):
        if record.epoch == epoch:
            raise RuntimeError("callback failed")

    return on_epoch_end


def assert_same_weights(actual_network, expected_network, tolerance=0.0):
    torch.testing.assert_close(actual_network.state_dict(), expected_network.state_dict(), rtol=0, atol=tolerance)
