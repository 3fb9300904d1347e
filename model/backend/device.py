"""Select the device and precision from hardware capabilities, never from timing."""

import contextlib
import os
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import torch

from triveni.cpus import count_usable_cpus
from triveni.errors import InputError
from triveni.model.backend.cuda import find_toolchain_problem, require_cuda
from triveni.model.settings import KERNELS, Compute

GPU_MICRO_BATCH_FRAMES = 16_384
COMPILE_CACHE_DIRECTORY = Path("~/.cache/triveni/compiled")
FAST_INT8_INSTRUCTION_SETS = (("avx512_vnni",), ("avx_vnni",), ("avx512_bw",), ("avx2", "clwb"))
"""A CPU defaults to int8 if it has every extension of one of these sets.

VNNI and AVX-512 have wide 8-bit multiplies. AVX2 alone does not guarantee them: on 128-bit integer
units, int8 is slower than float32. No flag reports that width, so CLWB is the proxy: every AVX2 CPU
with CLWB has units of at least 256 bits.
"""


@dataclass(frozen=True, kw_only=True)
class Backend:
    """The resolved `Compute` settings of a process."""

    device: str
    precision: str
    compile: bool
    cuda_graphs: bool = False
    threads: int
    micro_batch_packs: int | None
    """None until the first step has measured how many packs fit in GPU memory."""
    disabled_kernels: tuple[str, ...] = ()

    @property
    def dtype(self) -> torch.dtype:
        """The dtype of the matmuls that do not run in 8 bits."""
        if self.precision == "int8":
            return torch.bfloat16 if has_bfloat16(self.device) else torch.float32
        return torch.float32 if self.precision == "float32" else torch.bfloat16

    @property
    def kernels(self) -> tuple[str, ...]:
        """The enabled CUDA kernels. The tower's use tensor cores, so float32 disables them."""
        if self.device != "cuda":
            return ()
        applies = {
            "attention": self.dtype == torch.bfloat16,
            "subsampler": self.dtype == torch.bfloat16,
            "ctc": True,
            "float8": self.precision == "float8",
        }
        return tuple(k for k in KERNELS if applies[k] and k not in self.disabled_kernels)

    def create_autocast(self) -> torch.autocast:
        """Return a bfloat16 autocast context, which is disabled if `dtype` is float32."""
        return torch.autocast(self.device, torch.bfloat16, enabled=self.dtype != torch.float32)


def choose_backend(
    requested: Compute, *, recorded: Backend | None = None, packs_per_step: int = 1
) -> Backend:
    """Resolve the unset fields of `requested`, and set torch's cache environment variables.

    Args:
        requested: The recipe's or the caller's settings.
        recorded: The backend of the run being resumed. On the same device it supplies the
            defaults, so that the resume is bit-exact.
        packs_per_step: The upper bound of `micro_batch_packs`.

    Raises:
        InputError: The hardware does not support the requested device or precision.
    """
    # torch's default is a temporary directory, which does not survive a reboot.
    os.environ.setdefault("TORCHINDUCTOR_CACHE_DIR", str(COMPILE_CACHE_DIRECTORY.expanduser()))
    # Loss shapes change at every step, so memory grows with oneDNN's default capacity of 1,024.
    for cache in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(cache, "128")
    device = _choose_device(requested.device)
    if requested.precision == "int8" and not has_int8(device):
        raise InputError("precision=int8 needs AVX2 or a GPU of sm_80+. Use bfloat16 or float32.")
    if requested.precision == "float8" and device != "cpu" and not has_float8(device):
        raise InputError("precision=float8 needs a GPU of sm_89 or newer. Use bfloat16 or float32.")
    if recorded is None or recorded.device != device:
        recorded = Backend(
            device=device,
            precision=_choose_default_precision(device),
            compile=True,
            threads=_choose_default_thread_count(),
            micro_batch_packs=None if device == "cuda" else 1,
        )
    disabled = requested.disabled_kernels
    disabled = recorded.disabled_kernels if disabled is None else disabled
    if device != "cuda":
        can_compile = device == "cpu" and shutil.which(os.environ.get("CXX", "g++")) is not None
    elif not (can_compile := not find_toolchain_problem()):
        disabled = KERNELS
    precision = requested.precision or recorded.precision
    uses_float8_kernel = (device, precision) == ("cuda", "float8")
    if uses_float8_kernel and ("float8" in disabled or not has_float8(device)):
        precision = "bfloat16"
    default_compile = recorded.compile and can_compile
    micro_batch_packs = requested.micro_batch_packs or recorded.micro_batch_packs
    return Backend(
        device=device,
        precision=precision,
        compile=default_compile if requested.compile is None else requested.compile,
        cuda_graphs=requested.cuda_graphs and device == "cuda",
        threads=requested.threads or recorded.threads,
        micro_batch_packs=micro_batch_packs and min(micro_batch_packs, packs_per_step),
        disabled_kernels=tuple(name for name in KERNELS if name in disabled),
    )


@contextlib.contextmanager
def enforce_determinism(backend: Backend) -> Iterator[None]:
    """Enable torch's deterministic algorithms, which replace atomic additions on CUDA.

    This requires the CTC kernel, because `F.ctc_loss` has no deterministic implementation.
    """
    if "ctc" not in backend.kernels or torch.are_deterministic_algorithms_enabled():
        yield
        return
    torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
    torch.use_deterministic_algorithms(True)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(False)


def _choose_device(requested: str | None) -> str:
    if requested is None:
        return "cuda" if torch.cuda.is_available() else "mps" if torch.mps.is_available() else "cpu"
    if requested == "cuda":
        require_cuda()
    if requested == "mps" and not torch.mps.is_available():
        raise InputError("The device is mps, but torch.mps.is_available() is False. Use cpu.")
    return requested


def _choose_default_precision(device: str) -> str:
    if device == "cpu" and has_int8(device):
        capabilities = torch.cpu.get_capabilities()
        if any(all(map(capabilities.get, names)) for names in FAST_INT8_INSTRUCTION_SETS):
            return "int8"
    return choose_float_precision(device)


def _choose_default_thread_count() -> int:
    """torch ignores cgroup quotas, and threads in excess of one are throttled at every barrier."""
    if "OMP_NUM_THREADS" in os.environ:
        return torch.get_num_threads()
    return min(torch.get_num_threads(), count_usable_cpus())


def choose_float_precision(device: str) -> str:
    """Return the fastest floating-point precision that `device` supports natively."""
    return "bfloat16" if has_bfloat16(device) else "float32"


def has_float8(device: str) -> bool:
    """Return whether `device` has native float8. A CPU emulates it, for accuracy checks only."""
    return device == "cuda" and torch.cuda.get_device_capability() >= (8, 9)


def has_int8(device: str) -> bool:
    """Return whether `device` can run the int8 matmul."""
    if device == "cuda":
        return torch.cuda.get_device_capability() >= (8, 0)
    return device == "cpu" and torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")


def has_bfloat16(device: str) -> bool:
    """Return whether `device` has native bfloat16. Emulation is slower than float32."""
    if device == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    if device == "mps":
        return torch.backends.mps.is_macos_or_newer(14, 0)
    capabilities = torch.cpu.get_capabilities()
    is_native = any(capabilities.get(name) for name in ("amx_bf16", "avx512_bf16"))
    return is_native and torch.ops.mkldnn._is_mkldnn_bf16_supported()  # oneDNN may cap the ISA.
