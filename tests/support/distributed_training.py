"""Training scenarios whose result must not depend on the number of ranks. Run as a module, it is one rank."""

import sys
from pathlib import Path
from unittest import mock

import safetensors.torch
import torch
from torch import nn
from torch.nn import functional

from striate.environment import get_rank, get_world_size
from striate.models.random_state import seed_torch
from striate.training import data_parallel
from striate.training.module import ValidationResult
from striate.training.trainer import fit
from tests.support.training import CPU, LinearlySeparableModule, make_config

SCENARIOS = ("uneven_batches", "empty_rank", "out_of_memory", "host_staged", "resumed", "two_stages")


class BranchingModule(LinearlySeparableModule):
    """Has no `forward`, a layer that is never used, and one that only batches with sample 0 use."""

    def __init__(self, max_batch_size=None):
        super().__init__(sample_count=21)
        self.max_batch_size = max_batch_size
        with seed_torch(0):
            layers = {"hidden": nn.Conv2d(4, 8, 1), "unused": nn.Linear(2, 2), "rare": nn.Linear(4, 2)}
            self.network = CPU.move_module(nn.ModuleDict(layers | {"output": nn.Conv2d(8, 2, 1)}))

    def make_batch(self, indices):
        return self.inputs[indices], self.targets[indices], torch.tensor(indices == 0)

    def compute_loss(self, batch):
        inputs, targets, is_rare = batch
        if self.max_batch_size is not None and len(inputs) > self.max_batch_size:
            raise torch.OutOfMemoryError("CUDA out of memory")
        images = inputs[:, :, None, None].repeat(1, 1, 2, 2)
        logits = self.network["output"](self.network["hidden"](images).relu()).mean((2, 3))
        if is_rare.any():
            logits = logits + is_rare[:, None] * self.network["rare"](inputs)
        return functional.cross_entropy(logits, targets)

    def validate(self, epochs_completed):
        return ValidationResult()


def run_scenario(scenario, directory):
    """Return the trained weights, the epoch losses and the number of callback calls, as tensors."""
    module = BranchingModule(max_batch_size=2 if scenario == "out_of_memory" and get_rank() == 1 else None)
    config = make_config(optimizer="sgd", batch_size=7, max_epochs=2)
    if scenario == "empty_rank":
        module.sample_count = 3
        module.make_batch = lambda indices: BranchingModule.make_batch(module, indices + 1)
        config = make_config(optimizer="sgd", batch_size=1, max_epochs=2)
    checkpoint_path = directory / f"{scenario}.checkpoint"
    if scenario == "resumed":
        _fail_in_second_epoch(config, checkpoint_path)
    if scenario == "two_stages":
        fit(module, config, CPU)

    def create_replica(module, host_group, gradient_group):
        return data_parallel._HostStagedReplica(module, host_group)

    records = []
    factory = create_replica if scenario == "host_staged" else data_parallel._DDPReplica
    with mock.patch.object(data_parallel, "_DDPReplica", factory):
        state = fit(module, config, CPU, checkpoint_path, records.append)
    results = {name: tensor.contiguous() for name, tensor in module.network.state_dict().items()}
    results["losses"] = torch.tensor([record.loss for record in state.history])
    results["callback_count"] = torch.tensor(len(records))
    return results


def _fail_in_second_epoch(config, checkpoint_path):
    module = BranchingModule()

    def prepare_epoch(epoch):
        if epoch == 1:
            raise FileNotFoundError("a.jpg")
        return module.make_batch

    module.prepare_epoch = prepare_epoch
    try:
        fit(module, config, CPU, checkpoint_path)
    except FileNotFoundError:
        if get_world_size() > 1:
            torch.distributed.barrier()


if __name__ == "__main__":
    output_directory = Path(sys.argv[1])
    for name in SCENARIOS:
        output_path = output_directory / f"{name}-{get_rank()}.safetensors"
        safetensors.torch.save_file(run_scenario(name, output_directory), output_path)
