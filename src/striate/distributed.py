"""Collective operations between the processes of a `torchrun` launch. With one process, torch is never imported."""

import atexit
import datetime
import json
from typing import Any

import numpy as np

from striate.environment import get_world_size

COLLECTIVE_TIMEOUT = datetime.timedelta(hours=2)


def initialize_process_group() -> None:
    """Join the launch's process group, unless the host program or an earlier call has done so."""
    import torch

    if torch.distributed.is_initialized():
        return
    has_nccl = torch.cuda.is_available() and torch.distributed.is_nccl_available()
    torch.distributed.init_process_group("cpu:gloo,cuda:nccl" if has_nccl else "gloo", timeout=COLLECTIVE_TIMEOUT)
    atexit.register(torch.distributed.destroy_process_group)


def all_gather_bytes(content: bytes) -> list[bytes]:
    """Return every process's `content`, ordered by rank, on every process."""
    world_size = get_world_size()
    if world_size == 1:
        return [content]
    import torch

    initialize_process_group()
    lengths = [torch.zeros(1, dtype=torch.int64) for _ in range(world_size)]
    torch.distributed.all_gather(lengths, torch.tensor([len(content)]))
    padded_length = max(int(length) for length in lengths) + 1
    padded_content = np.frombuffer(content.ljust(padded_length), np.uint8).copy()
    buffers = [torch.empty(padded_length, dtype=torch.uint8) for _ in range(world_size)]
    torch.distributed.all_gather(buffers, torch.from_numpy(padded_content))
    return [buffer[: int(length)].numpy().tobytes() for buffer, length in zip(buffers, lengths)]


def all_gather_json(value: Any) -> list[Any]:
    """Return every process's JSON-serializable `value`, ordered by rank. Nothing received is unpickled."""
    return [json.loads(content) for content in all_gather_bytes(json.dumps(value).encode())]


def broadcast_from_rank_zero[Value](value: Value) -> Value:
    """Return rank 0's JSON-serializable `value`, so that a decision based on a clock is the same in every process."""
    return value if get_world_size() == 1 else all_gather_json(value)[0]
