"""The complete state of a training stage, in one safetensors file.

Keys in the file:
    state                       The `TrainerState`, as UTF-8 JSON.
    best/<name>                 The weights that validation has selected so far.
    weights/<name>              The current weights. Absent once the stage is finished.
    optimizer/<index>/<name>    The optimizer's state for one parameter. Absent once the stage is finished.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import safetensors
import safetensors.torch
import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from striate.artifacts.manifest import EpochRecord
from striate.artifacts.weights import add_prefix, select_prefix
from striate.distributed import all_gather_bytes
from striate.environment import get_rank
from striate.errors import ModelFormatError, format_argument
from striate.io.files import write_atomic
from striate.serialization import JsonObject, from_json, json_field, to_json
from striate.training.optim import get_parameters

StateDict = dict[str, Tensor]


@dataclass
class TrainerState:
    """The position of a stage in its schedule, and what it has recorded.

    Attributes:
        epoch: Whole epochs completed.
        step: Steps completed in the current epoch.
        progress: The fraction of the schedule completed, by epochs or by time, whichever is greater.
        time_progress: The fraction of the schedule's duration that has elapsed. 0 without a deadline.
        is_finished: Whether the last validation is done.
        is_float32_fallback: Whether mixed precision overflowed and was turned off.
        loss_sum: The sum of the current epoch's step losses.
        trained_sample_count: Samples in all steps so far, summed over ranks.
        training_seconds: The time spent on those steps, without validation and checkpoints.
        history: One record per epoch.
        module_state: The result of `TrainingModule.get_state` at the last checkpoint.
    """

    epoch: int = json_field("epoch", default=0)
    step: int = json_field("step", default=0)
    progress: float = json_field("progress", default=0.0)
    time_progress: float = json_field("time_progress", default=0.0)
    is_finished: bool = json_field("finished", default=False)
    is_float32_fallback: bool = json_field("float32", default=False)
    loss_sum: float = json_field("loss_sum", default=0.0)
    trained_sample_count: int = json_field("samples", default=0)
    training_seconds: float = json_field("seconds", default=0.0)
    history: list[EpochRecord] = json_field("history", default_factory=list)
    module_state: JsonObject = json_field("module", default_factory=dict)

    @property
    def samples_per_second(self) -> float:
        """The mean training throughput."""
        return self.trained_sample_count / self.training_seconds if self.training_seconds else 0.0


def clone_weights(network: nn.Module) -> StateDict:
    """Return a copy of the parameters and buffers of `network`, on their own device."""
    return {name: tensor.clone() for name, tensor in network.state_dict().items()}


def save_checkpoint(
    path: Path, state: TrainerState, network: nn.Module, optimizer: Optimizer, best_weights: Mapping[str, Tensor]
) -> None:
    """Write a checkpoint atomically. For a finished stage it holds only `state` and `best_weights`."""
    tensors = add_prefix(best_weights, "best/")
    if not state.is_finished:
        tensors |= add_prefix(network.state_dict(), "weights/")
        for index, parameter in enumerate(get_parameters(optimizer)):
            tensors |= add_prefix(optimizer.state.get(parameter, {}), f"optimizer/{index}/")
    tensors["state"] = torch.frombuffer(bytearray(json.dumps(to_json(state)).encode()), dtype=torch.uint8)
    # safetensors rejects channels-last tensors, and tensors that share memory.
    host_tensors = {name: tensor.to("cpu", copy=True).contiguous() for name, tensor in tensors.items()}
    write_atomic(path, safetensors.torch.save(host_tensors))


def load_checkpoint(path: Path, network: nn.Module, optimizer: Optimizer) -> tuple[TrainerState, StateDict] | None:
    """Restore `network` and `optimizer` in place. Every rank must call this, and gets rank 0's file.

    Returns:
        The state and the best weights, on the network's device, or None if there is no file at `path`.

    Raises:
        ModelFormatError: The file is damaged, or belongs to another network.
    """
    has_file = get_rank() == 0 and path.exists()
    content = all_gather_bytes(path.read_bytes() if has_file else b"")[0]
    if not content:
        return None
    try:
        tensors = safetensors.torch.load(content)
        state = from_json(TrainerState, json.loads(tensors["state"].numpy().tobytes()))
        network.load_state_dict(select_prefix(tensors, "best/"))
        best_weights = clone_weights(network)
        if not state.is_finished:
            network.load_state_dict(select_prefix(tensors, "weights/"))
            _restore_optimizer(optimizer, tensors)
    except (safetensors.SafetensorError, RuntimeError, KeyError, ValueError) as error:
        raise ModelFormatError(
            f"The checkpoint {path} is damaged or does not match the network. "
            f"Train again with {format_argument('overwrite', True)}."
        ) from error
    return state, best_weights


def _restore_optimizer(optimizer: Optimizer, tensors: StateDict) -> None:
    for index, parameter in enumerate(get_parameters(optimizer)):
        for name, value in select_prefix(tensors, f"optimizer/{index}/").items():
            if name == "step":
                optimizer.state[parameter][name] = value.to(parameter.device, copy=True)
            else:
                # A fused optimizer needs its state in the parameter's memory format.
                optimizer.state[parameter][name] = torch.empty_like(parameter).copy_(value)
