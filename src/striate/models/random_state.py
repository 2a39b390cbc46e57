"""Reproducible use of torch's global random generators, without disturbing the host program or another thread.

Weight initialization and dropout take no `generator` argument, so they can only be seeded globally. All such code
runs while holding `torch_lock`, and the generators' states are restored before the lock is released.
"""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import torch

from striate.models.device import Device

torch_lock = threading.RLock()
# Whether an enclosing context will restore the CPU generator. Only the thread that holds `torch_lock` accesses it.
_is_cpu_state_saved = False


@contextmanager
def seed_torch(seed: int, device: Device | None = None) -> Iterator[None]:
    """Hold `torch_lock`, seed the CPU generator and that of `device`, and restore both on exit.

    It takes microseconds, and may be nested. Other threads that need the lock wait until it exits.
    """
    with torch_lock, _restore_cpu_state(), _seed_accelerator(int(seed), device):
        torch.default_generator.manual_seed(int(seed))
        yield


@contextmanager
def preserve_random_state() -> Iterator[None]:
    """Hold `torch_lock`, and undo the enclosed draws from the CPU generator. Also usable as a decorator.

    Inside `seed_torch` the draws advance the seeded stream, so that consecutive networks get different weights.
    """
    with torch_lock, nullcontext() if _is_cpu_state_saved else _restore_cpu_state():
        yield


@contextmanager
def _restore_cpu_state() -> Iterator[None]:
    global _is_cpu_state_saved
    was_saved = _is_cpu_state_saved
    _is_cpu_state_saved = True
    try:
        with _restore_generator(torch.default_generator):
            yield
    finally:
        _is_cpu_state_saved = was_saved


@contextmanager
def _restore_generator(generator: torch.Generator) -> Iterator[None]:
    state = generator.get_state()
    try:
        yield
    finally:
        generator.set_state(state)


def _seed_accelerator(seed: int, device: Device | None) -> AbstractContextManager[None]:
    if device is None or device.is_cpu:
        return nullcontext()
    return _seed_mps(seed) if device.type == "mps" else _seed_cuda(seed, device.torch_device.index)


@contextmanager
def _seed_cuda(seed: int, gpu_index: int) -> Iterator[None]:
    torch.cuda.init()
    generator = torch.cuda.default_generators[gpu_index]
    with _restore_generator(generator):
        generator.manual_seed(seed)
        yield


@contextmanager
def _seed_mps(seed: int) -> Iterator[None]:
    state = torch.mps.get_rng_state()
    torch.mps.manual_seed(seed)
    try:
        yield
    finally:
        torch.mps.set_rng_state(state)
