"""What the process environment says about this run: the cache, the precision, the devices and the launcher.

These decisions are made before, and often instead of, importing torch.
"""

import os
import platform
import re
import shutil
from pathlib import Path

from striate.errors import InvalidParameterError, format_parameter

VERSION = "0.3.0"
DEFAULT_CACHE_GIGABYTES = 8
# Below this, ONNX Runtime on the CPU finishes before torch has initialized a GPU.
MIN_IMAGES_FOR_GPU = 5_000


def get_world_size() -> int:
    """Return the number of processes in a `torchrun` launch, or 1."""
    # A scheduler may leave WORLD_SIZE set for programs that it did not launch as a group.
    if "LOCAL_RANK" not in os.environ:
        return 1
    return int(os.environ.get("WORLD_SIZE", 1))


def get_rank() -> int:
    """Return this process's rank in a `torchrun` launch, or 0."""
    return int(os.environ.get("RANK", 0)) if get_world_size() > 1 else 0


def get_cache_directory() -> Path:
    """Return `STRIATE_CACHE`, or the platform's user cache directory. It may not exist yet."""
    import platformdirs

    return Path(os.environ.get("STRIATE_CACHE") or platformdirs.user_cache_dir("striate")).expanduser()


def get_cache_limit_bytes() -> int:
    """Return the size limit of the feature cache, which `STRIATE_CACHE_GB` sets."""
    setting = os.environ.get("STRIATE_CACHE_GB") or str(DEFAULT_CACHE_GIGABYTES)
    if not re.fullmatch(r"\d+(\.\d*)?", setting):
        raise InvalidParameterError(f"STRIATE_CACHE_GB must be a number of gigabytes, got {setting!r}.")
    return int(float(setting) * 1e9)


def is_float32_forced() -> bool:
    """Return whether `STRIATE_PRECISION` turns off int8 and mixed precision."""
    setting = os.environ.get("STRIATE_PRECISION") or "auto"
    if setting not in ("auto", "float32"):
        raise InvalidParameterError(f"STRIATE_PRECISION must be auto or float32, got {setting!r}.")
    return setting == "float32"


def validate_device_name(name: str) -> None:
    """Raise `InvalidParameterError` unless `name` is a well-formed device name. Availability is not checked."""
    if not re.fullmatch(r"auto|cpu|mps|cuda(:\d+)?", str(name)):
        raise InvalidParameterError(
            f"{format_parameter('device')} must be auto, cpu, cuda, cuda:N or mps, got {name!r}."
        )


def should_try_gpu(device_name: str, image_count: int) -> bool:
    """Return whether to import torch and look for a GPU, for a forward pass over `image_count` images."""
    if device_name != "auto":
        return device_name != "cpu"
    is_apple_silicon = platform.system() == "Darwin" and platform.machine() == "arm64"
    return image_count >= MIN_IMAGES_FOR_GPU and (is_apple_silicon or shutil.which("nvidia-smi") is not None)
