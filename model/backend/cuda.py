"""Check the machine for what CUDA and Triton require, and explain what is missing."""

import importlib.util
import os
import shutil
import sysconfig
from pathlib import Path

import torch

from triveni.errors import InputError

MIN_DRIVER_VERSIONS = {"12": 525, "13": 580}
"""The minimum NVIDIA driver version, by the major CUDA version of the torch build."""


def get_driver_version() -> str | None:
    """Return the NVIDIA driver's version, or None if no driver is loaded."""
    import pynvml

    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError:
        return None
    return str(pynvml.nvmlSystemGetDriverVersion())


def require_cuda() -> None:
    """Raise `InputError`, with the cause and the remedy, unless CUDA is available."""
    if not torch.cuda.is_available():
        raise InputError(
            "The device is cuda, but torch.cuda.is_available() is False: "
            f"{explain_missing_cuda()}. To run without a GPU, pass --device cpu."
        )


def select_gpu(index: int) -> None:
    """Make visible GPU `index` the current device. Raise `InputError` if it cannot compute."""
    require_cuda()
    try:
        torch.cuda.set_device(index)
        ones = torch.ones(8, 8, device="cuda")
        (ones @ ones).cpu()
    except RuntimeError as error:
        raise InputError(
            f"CUDA is unusable with torch {torch.__version__} and driver {get_driver_version()}: "
            f"{str(error).splitlines()[0]}. Check nvidia-smi, and that torch supports this GPU."
        ) from None


def describe_gpu() -> str:
    """Describe the current GPU, its driver and any toolchain problem, for the log."""
    gpu, problem = torch.cuda.get_device_properties(), find_toolchain_problem()
    return (
        f"{gpu.name} (sm_{gpu.major}{gpu.minor}, {gpu.total_memory / 2**30:.0f} GiB), "
        f"driver {get_driver_version()}, torch {torch.__version__}."
    ) + (f" Kernels and compilation are off, which is far slower. {problem}" if problem else "")


def explain_missing_cuda() -> str:
    """Return the reason that `torch.cuda.is_available()` is False, and the remedy."""
    if not torch.version.cuda:
        return f"torch {torch.__version__} is built without CUDA. Install a CUDA build"
    if not (driver := get_driver_version()):
        return "no NVIDIA driver is loaded. Install one, or start the container with --gpus all"
    required = MIN_DRIVER_VERSIONS.get(torch.version.cuda.partition(".")[0], 0)
    if int(driver.partition(".")[0]) < required:
        return (
            f"torch {torch.__version__} needs driver {required} or newer, and this is {driver}. "
            "Upgrade the driver, or install a torch built for an older CUDA"
        )
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return f"driver {driver} exposes no GPU (CUDA_VISIBLE_DEVICES={visible!r}). Check nvidia-smi"


def find_toolchain_problem() -> str | None:
    """Return why Triton cannot build launchers, which kernels and compilation need, or None."""
    if not importlib.util.find_spec("triton"):
        return "Triton is not installed. Run `pip install triton`."
    if not (compiler := os.environ.get("CC")):
        compiler = "clang" if shutil.which("clang") else "gcc"
    if not shutil.which(compiler):
        return f"The C compiler {compiler} is not on PATH. Install it, or set CC."
    if not (header := Path(sysconfig.get_config_var("INCLUDEPY"), "Python.h")).exists():
        return f"{header} is missing. Install Python's headers (python3-dev on Debian)."
    return None
