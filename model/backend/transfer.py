"""Host-device copies that block neither the host nor the compute stream."""

import functools
from collections.abc import Callable, Sequence

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor


def copy_to_device(values: ArrayLike, device: torch.device) -> Tensor:
    """Copy `values` to `device` as a tensor, without blocking on CUDA."""
    return _copy_async(torch.from_numpy(np.asarray(values)), device)


def concatenate_to_device(parts: Sequence[NDArray[np.int16]], device: torch.device) -> Tensor:
    """Concatenate `parts` directly into pinned memory, which saves a copy, and transfer them."""
    sample_count = sum(map(len, parts))
    buffer = torch.empty(sample_count, dtype=torch.int16, pin_memory=device.type == "cuda")
    np.concatenate(parts, out=buffer.numpy())
    return _copy_async(buffer, device)


def copy_to_host_async(tensor: Tensor) -> Callable[[], list[float]]:
    """Start copying `tensor` to the host, and return a function that returns its values.

    That function does not wait for work that is queued after this call.
    """
    if not tensor.is_cuda:
        return tensor.tolist
    copy, copy_done = tensor.to("cpu", non_blocking=True), torch.cuda.Event()
    copy_done.record()

    def wait_for_values() -> list[float]:
        copy_done.synchronize()
        return copy.tolist()

    return wait_for_values


def _copy_async(tensor: Tensor, device: torch.device) -> Tensor:
    """Copy from pinned memory on a separate stream, to overlap with queued computation."""
    if device.type != "cuda":
        return tensor.to(device)
    copy_stream, compute_stream = _get_copy_stream(device), torch.cuda.current_stream(device)
    with torch.cuda.stream(copy_stream):
        tensor = tensor.pin_memory().to(device, non_blocking=True)
    compute_stream.wait_stream(copy_stream)
    tensor.record_stream(compute_stream)
    return tensor


@functools.cache
def _get_copy_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)
