"""Choose the packs per forward pass. This affects memory use, but not the step's result."""

import math
import re
from collections.abc import Callable

import torch

MAX_MEMORY_FRACTION = 0.85


def balance_micro_batch_size(max_size: int, pack_count: int) -> int:
    """Return the smallest size that needs no more passes than `max_size`, to minimize padding."""
    return math.ceil(pack_count / math.ceil(pack_count / max(max_size, 1)))


def is_out_of_memory(error: RuntimeError) -> bool:
    """Detect allocation failures. Those of cuFFT, cuBLAS and cuDNN have no exception class."""
    message_match = re.search("out of memory|ALLOC(ATION)?_FAILED", str(error))
    return isinstance(error, torch.OutOfMemoryError) or bool(message_match)


def measure_max_packs(run_one_pack: Callable[[], object]) -> int:
    """Return how many packs fit in GPU memory. The eager trial overestimates compiled code."""
    torch.cuda.reset_peak_memory_stats()
    baseline_bytes = torch.cuda.memory_allocated()
    with torch.compiler.set_stance("force_eager"):
        run_one_pack()
    pack_bytes = torch.cuda.max_memory_allocated() - baseline_bytes
    torch.cuda.empty_cache()
    free_bytes, total_bytes = torch.cuda.mem_get_info()
    return int((free_bytes - (1 - MAX_MEMORY_FRACTION) * total_bytes) / pack_bytes)
