"""Where torch computes, and at what precision."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from striate.concurrency import get_cpu_count, share_between_threads
from striate.environment import is_float32_forced, validate_device_name
from striate.errors import DeviceError, format_argument
from striate.models.winograd import use_winograd_convolutions

MIN_BFLOAT16_CAPABILITY = (8, 0)


@dataclass(frozen=True)
class Device:
    """A torch device and the precision to train at. Compute inside `activate()`.

    Attributes:
        torch_device: A CUDA device always has an index.
        autocast_dtype: The reduced precision that the hardware supports natively, or None for float32.
    """

    torch_device: torch.device
    autocast_dtype: torch.dtype | None = None

    @property
    def type(self) -> str:
        """`cpu`, `cuda` or `mps`."""
        return self.torch_device.type

    @property
    def is_cpu(self) -> bool:
        return self.type == "cpu"

    def __str__(self) -> str:
        precision = str(self.autocast_dtype or torch.float32).removeprefix("torch.")
        return f"{self.type}, {precision}"

    @contextmanager
    def activate(self) -> Iterator[None]:
        """Apply torch's settings for this device, and restore them on exit. Uses may nest and overlap across threads.

        On the CPU, the thread count is limited to `get_cpu_count()`. On CUDA, the device becomes current, cuDNN
        benchmarks its algorithms, and TF32 is off, so that everything outside `autocast()` has float32 precision.
        """
        if self.type == "cuda":
            with torch.cuda.device(self.torch_device), _configure_cuda_backends():
                yield
        else:
            with _limit_thread_count() if self.is_cpu else nullcontext():
                yield

    def autocast(self) -> AbstractContextManager[object]:
        """Return a mixed-precision context, which is disabled if `autocast_dtype` is None."""
        return torch.autocast(self.type, self.autocast_dtype, enabled=self.autocast_dtype is not None)

    def accelerate_convolutions(self, module: nn.Module) -> AbstractContextManager[object]:
        """Return a context in which `module` uses Winograd convolutions, on hardware where they are faster.

        That is float32 on AVX2. With wider vectors or reduced precision, torch's own convolutions win.
        """
        if self.is_cpu and self.autocast_dtype is None and torch.backends.cpu.get_cpu_capability() == "AVX2":
            return use_winograd_convolutions(module)
        return nullcontext()

    def move_module[Module: nn.Module](self, module: Module) -> Module:
        """Move `module` to this device in place, in channels-last memory format, and return it."""
        return module.to(self.torch_device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def to_tensor(self, array: np.ndarray) -> Tensor:
        """Copy `array` to this device. The caller may overwrite `array` as soon as this returns.

        On CUDA the copy goes through pinned memory, so that it does not wait for queued kernels.
        """
        if self.type != "cuda":
            return torch.tensor(array, device=self.torch_device)
        dtype = torch.from_numpy(np.empty(0, array.dtype)).dtype
        pinned_tensor = torch.empty(array.shape, dtype=dtype, pin_memory=True)
        pinned_tensor.numpy()[...] = array
        return pinned_tensor.to(self.torch_device, non_blocking=True)


def select_device(name: str = "auto") -> Device:
    """Resolve a device name, without changing any torch setting.

    Args:
        name: `cpu`, `mps`, `cuda:N`, `cuda` or `auto`. `cuda` is the GPU at `LOCAL_RANK` modulo the number of GPUs
            that the installed torch has kernels for. `auto` is the first available of `cuda`, `mps` and `cpu`.

    Raises:
        InvalidParameterError: If `name` is malformed.
        DeviceError: If the device is unavailable.
    """
    validate_device_name(name)
    if name == "auto":
        name = _detect_device_type()
    if name.startswith("cuda") and torch.cuda.is_available():
        torch_device = torch.device("cuda", _select_gpu_index(name))
    elif name == "cpu" or (name == "mps" and torch.backends.mps.is_available()):
        torch_device = torch.device(name)
    else:
        raise DeviceError(
            f"{format_argument('device', name)} is not available to torch here. Use {format_argument('device', 'cpu')}."
        )
    return Device(torch_device, None if is_float32_forced() else _get_autocast_dtype(torch_device))


def _detect_device_type() -> str:
    if torch.cuda.is_available() and _list_supported_gpus():
        return "cuda"
    return "mps" if torch.backends.mps.is_available() else "cpu"


def _select_gpu_index(name: str) -> int:
    gpu_indices = _list_supported_gpus()
    requested_index = name.partition(":")[2]
    if not requested_index and gpu_indices:
        return gpu_indices[int(os.environ.get("LOCAL_RANK", 0)) % len(gpu_indices)]
    index = int(requested_index or 0)
    if index >= torch.cuda.device_count():
        raise DeviceError(f"There is no GPU {index}: torch sees {torch.cuda.device_count()}.")
    if index not in gpu_indices:
        major, minor = torch.cuda.get_device_capability(index)
        raise DeviceError(
            f"torch {torch.__version__} has no kernels for GPU {index} (compute capability {major}.{minor}). "
            f"Install a torch build that supports it, or use {format_argument('device', 'cpu')}."
        )
    return index


def _list_supported_gpus() -> list[int]:
    return [index for index in range(torch.cuda.device_count()) if _has_kernels(index)]


def _has_kernels(gpu_index: int) -> bool:
    """Return whether the installed torch was compiled for a GPU. A build with no NVIDIA targets (ROCm) passes."""
    targets = re.findall(r"(sm|compute)_(\d+)(\d)([a-z]?)", " ".join(torch.cuda.get_arch_list()))
    capability = torch.cuda.get_device_capability(gpu_index)
    for code_type, major, minor, suffix in targets:
        target_capability = (int(major), int(minor))
        if suffix == "a":  # architecture-specific code
            is_compatible = capability == target_capability
        elif code_type == "compute" and not suffix:  # PTX, which the driver compiles for any later GPU
            is_compatible = capability >= target_capability
        else:
            is_compatible = capability[0] == target_capability[0] and capability >= target_capability
        if is_compatible:
            return True
    return not targets


def _get_autocast_dtype(torch_device: torch.device) -> torch.dtype | None:
    if torch_device.type == "cuda":
        has_bfloat16 = torch.cuda.get_device_capability(torch_device.index) >= MIN_BFLOAT16_CAPABILITY
        return torch.bfloat16 if has_bfloat16 else torch.float16
    # Emulated bfloat16 is many times slower than float32.
    if torch_device.type == "cpu" and torch.cpu._is_avx512_bf16_supported():
        return torch.bfloat16
    return None


@contextmanager
def _limit_thread_count() -> Iterator[None]:
    # OpenMP keeps one count per calling thread, so each thread restores its own and no reference count is needed.
    previous_count = torch.get_num_threads()
    if previous_count <= get_cpu_count():
        yield
        return
    torch.set_num_threads(get_cpu_count())
    try:
        yield
    finally:
        torch.set_num_threads(previous_count)


@share_between_threads
@contextmanager
def _configure_cuda_backends() -> Iterator[None]:
    """Turn cuDNN's benchmark mode on and TF32 off.

    torch has global TF32 flags and per-operator settings, and reading a flag raises while the two disagree. Both are
    set here, because torch and other libraries read the flags.
    """
    backends: Any = torch.backends
    cudnn = backends.cudnn
    operators = (backends.cuda.matmul, backends.mkldnn.matmul, cudnn.conv, cudnn.rnn)
    previous_precisions = [operator.fp32_precision for operator in operators]
    previous_benchmark = cudnn.benchmark
    previous_allow_tf32 = _read_tf32_flag(lambda: cudnn.allow_tf32, default=True)
    previous_matmul_precision = _read_tf32_flag(torch.get_float32_matmul_precision, default="highest")
    cudnn.benchmark = True
    cudnn.allow_tf32 = False
    torch.set_float32_matmul_precision("highest")
    for operator in operators:
        operator.fp32_precision = "ieee"
    try:
        yield
    finally:
        cudnn.benchmark = previous_benchmark
        cudnn.allow_tf32 = previous_allow_tf32
        torch.set_float32_matmul_precision(previous_matmul_precision)
        for operator, precision in zip(operators, previous_precisions):
            operator.fp32_precision = precision


def _read_tf32_flag[Value](read_flag: Callable[[], Value], default: Value) -> Value:
    try:
        return read_flag()
    except RuntimeError:  # the host program uses the per-operator settings, and has left the flag at its default
        return default
