"""Process-wide settings, which the command line may change and the library may not."""

import ctypes
import os
import platform

# Parameters of glibc's `mallopt`, from malloc.h.
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
_MMAP_THRESHOLD_BYTES = 2**30
_TRIM_THRESHOLD_BYTES = 2**31 - 1


def enable_mps_fallback() -> None:
    """Let torch run on the CPU the operators that Apple's GPU lacks. Call this before torch is imported."""
    os.environ.setdefault("PYTORCH_ENABLE_MPS_FALLBACK", "1")


def retain_freed_memory() -> None:
    """Make glibc reuse freed memory. By default it unmaps every large tensor, and the next one pays the page faults."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, _MMAP_THRESHOLD_BYTES)
        mallopt(_M_TRIM_THRESHOLD, _TRIM_THRESHOLD_BYTES)
