"""Allocator and garbage collector tuning for long-running processes."""

import contextlib
import ctypes
import functools
import gc
import platform
from collections.abc import Iterator

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4  # Parameter numbers of mallopt(3).


@functools.cache
def disable_malloc_trim() -> None:
    """Stop glibc from returning freed memory to the kernel.

    Each step or block reallocates what the previous one freed, and would page-fault it in again.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
        libc.mallopt(_M_MMAP_MAX, 0)


@contextlib.contextmanager
def suspend_gc_for_imports() -> Iterator[None]:
    """Disable the garbage collector for the block, then freeze the objects that it created.

    Modules are never garbage, yet scanning them takes a fifth of the time to import torch.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
