"""Gradient averaging and small collective operations between the ranks of a training run."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import partial

import torch
from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel

from striate.distributed import COLLECTIVE_TIMEOUT, all_gather_json, initialize_process_group
from striate.environment import get_world_size
from striate.models.device import Device
from striate.training.module import TrainingModule


class Replica[Batch]:
    """One process's copy of a training module. This class is the single-process case, where nothing is exchanged."""

    def __init__(self, module: TrainingModule[Batch]) -> None:
        self.compute_loss: Callable[[Batch], Tensor] = module.compute_loss
        # Whether a backward pass outside `defer_gradient_sync` communicates, so that one rank cannot repeat it.
        self.is_backward_collective = False

    def defer_gradient_sync(self) -> AbstractContextManager[object]:
        """Return a context in which forward and backward passes only accumulate local gradients."""
        return nullcontext()

    def finish_gradient_sync(self) -> None:
        """Complete the averaging of gradients, after a step's last backward pass."""

    def reduce_max(self, values: Sequence[float]) -> Sequence[float]:
        """Return the elementwise maximum over ranks."""
        return values

    def reduce_mean(self, values: Sequence[float]) -> Sequence[float]:
        """Return the elementwise mean over ranks."""
        return values

    def broadcast_buffers(self) -> None:
        """Give every rank the network buffers of rank 0, such as the batch-normalization statistics."""


class _DistributedReplica[Batch](Replica[Batch]):
    """Exchanges control values as CPU tensors over gloo, so that they never wait for a GPU's queued kernels."""

    def __init__(self, module: TrainingModule[Batch], host_group: distributed.ProcessGroup) -> None:
        super().__init__(module)
        self._network = module.network
        self._host_group = host_group

    def reduce_max(self, values: Sequence[float]) -> Sequence[float]:
        tensor = torch.tensor(values, dtype=torch.float64)
        distributed.all_reduce(tensor, distributed.ReduceOp.MAX, self._host_group)
        return tensor.tolist()

    def reduce_mean(self, values: Sequence[float]) -> Sequence[float]:
        tensor = torch.tensor(values, dtype=torch.float64)
        distributed.all_reduce(tensor, distributed.ReduceOp.SUM, self._host_group)
        return (tensor / get_world_size()).tolist()

    def broadcast_buffers(self) -> None:
        for buffer in self._network.buffers():
            host_buffer = buffer.cpu().contiguous()
            distributed.broadcast(host_buffer, 0, self._host_group)
            buffer.copy_(host_buffer)


class _DDPReplica[Batch](_DistributedReplica[Batch]):
    """Averages gradients with `DistributedDataParallel`, during the backward pass."""

    def __init__(
        self,
        module: TrainingModule[Batch],
        host_group: distributed.ProcessGroup,
        gradient_group: distributed.ProcessGroup,
    ) -> None:
        super().__init__(module, host_group)
        self._ddp_module = DistributedDataParallel(
            _LossModule(module), process_group=gradient_group, forward_sync_buffers=False, find_unused_parameters=True
        )
        self.compute_loss = self._ddp_module
        self.is_backward_collective = True

    def defer_gradient_sync(self) -> AbstractContextManager[object]:
        return self._ddp_module.no_sync()


class _HostStagedReplica[Batch](_DistributedReplica[Batch]):
    """Averages gradients through host memory. `DistributedDataParallel` has no backend that accepts MPS tensors."""

    def finish_gradient_sync(self) -> None:
        parameters = [parameter for parameter in self._network.parameters() if parameter.requires_grad]
        is_used = self.reduce_max([parameter.grad is not None for parameter in parameters])
        used_parameters = [parameter for parameter, flag in zip(parameters, is_used) if flag]
        gradients = []
        for parameter in used_parameters:
            if parameter.grad is None:
                parameter.grad = torch.zeros_like(parameter)
            gradients.append(parameter.grad)
        flat_gradients = torch.cat([gradient.flatten() for gradient in gradients]).cpu() / get_world_size()
        distributed.all_reduce(flat_gradients, group=self._host_group)
        for gradient, mean in zip(gradients, flat_gradients.split([gradient.numel() for gradient in gradients])):
            gradient.copy_(mean.view(gradient.shape))


class _LossModule[Batch](nn.Module):
    """Presents `compute_loss` as `forward`, the only method that `DistributedDataParallel` intercepts."""

    def __init__(self, module: TrainingModule[Batch]) -> None:
        super().__init__()
        self.network = module.network
        self._compute_loss = module.compute_loss

    def forward(self, batch: Batch) -> Tensor:
        return self._compute_loss(batch)


@contextmanager
def open_replica[Batch](module: TrainingModule[Batch], device: Device) -> Iterator[Replica[Batch]]:
    """Connect `module` to its copies on the other ranks of a `torchrun` launch, if any. Every rank must enter."""
    if get_world_size() == 1:
        yield Replica(module)
        return
    initialize_process_group()
    with ExitStack() as stack:
        host_group = stack.enter_context(_open_process_group("gloo"))
        if device.type == "mps":
            yield _HostStagedReplica(module, host_group)
            return
        gradient_group = stack.enter_context(_open_process_group(_select_gradient_backend(device)))
        for parameter in module.network.parameters():
            if parameter.requires_grad and parameter.ndim == 4 and 1 in parameter.shape:
                stack.enter_context(parameter.register_hook(partial(_match_strides, parameter)))
        yield _DDPReplica(module, host_group, gradient_group)


@contextmanager
def _open_process_group(backend: str) -> Iterator[distributed.ProcessGroup]:
    group = distributed.new_group(backend=backend, timeout=COLLECTIVE_TIMEOUT)
    assert isinstance(group, distributed.ProcessGroup)  # Every rank is a member.
    yield group
    # After an error the group is left to the end of the process, since destroying it could wait for the other ranks.
    distributed.destroy_process_group(group)


def _select_gradient_backend(device: Device) -> str:
    """Return `nccl` if every rank has a GPU to itself, which NCCL requires, and otherwise `gloo`."""
    gpu_id = None
    if device.type == "cuda" and distributed.is_nccl_available():
        gpu_id = str(torch.cuda.get_device_properties(device.torch_device).uuid)
    gpu_ids = all_gather_json(gpu_id)
    return "nccl" if None not in gpu_ids and len(set(gpu_ids)) == len(gpu_ids) else "gloo"


def _match_strides(parameter: Tensor, gradient: Tensor) -> Tensor:
    """Give `gradient` the strides of `parameter`.

    The stride of a dimension of size 1 is arbitrary, as in a channels-last 1 x 1 or depthwise convolution, but
    `DistributedDataParallel` warns if it differs.
    """
    return gradient if gradient.stride() == parameter.stride() else torch.empty_like(parameter).copy_(gradient)
