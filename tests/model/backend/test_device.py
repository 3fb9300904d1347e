"""Backend selection follows the instruction set, and a resumed run keeps its recorded backend."""

import pytest
import torch

from triveni.model.backend.device import choose_backend
from triveni.model.settings import Compute

CPU = Compute(device="cpu")


def mock_cpu(monkeypatch, flags):
    """Make torch report only the space-separated instruction set extensions in `flags`."""
    capabilities = dict.fromkeys(flags.split(), True)
    level = "AVX512" if "avx512_bw" in flags else "AVX2" if "avx2" in flags else "DEFAULT"
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: level)
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: capabilities)


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        pytest.param("avx2 avx512_bw avx512_vnni", "int8", id="AVX-512 VNNI"),
        pytest.param("avx2 avx512_bw", "int8", id="AVX-512"),
        pytest.param("avx2 avx_vnni", "int8", id="AVX-VNNI"),
        pytest.param("avx2 sse4a clwb", "int8", id="Zen 3"),
        pytest.param("avx2 sse4a", "float32", id="Zen 1"),
        pytest.param("avx2", "float32", id="Haswell"),
        pytest.param("clwb", "float32", id="no AVX2"),
    ],
)
def test_default_precision_follows_instruction_set(flags, expected, monkeypatch):
    mock_cpu(monkeypatch, flags)
    assert choose_backend(CPU).precision == expected


def test_int8_can_be_requested_on_any_avx2_cpu(monkeypatch):
    mock_cpu(monkeypatch, "avx2")
    assert choose_backend(Compute(device="cpu", precision="int8")).precision == "int8"


@pytest.mark.parametrize(("precision", "flags"), [("int8", "avx2"), ("float32", "avx2 clwb")])
def test_recorded_precision_overrides_cpu_default(precision, flags, monkeypatch):
    mock_cpu(monkeypatch, flags)
    recorded = choose_backend(Compute(device="cpu", precision=precision))
    assert choose_backend(CPU).precision != precision
    assert choose_backend(CPU, recorded=recorded).precision == precision


def test_resume_keeps_recorded_backend_unless_overridden():
    recorded = choose_backend(Compute(device="cpu", precision="float32", compile=False, threads=7))
    assert choose_backend(CPU, recorded=recorded) == recorded
    assert choose_backend(Compute(device="cpu", threads=1), recorded=recorded).threads == 1


def test_float16_is_rejected():
    with pytest.raises(ValueError, match="float16 overflows"):
        Compute(precision="float16")


def test_missing_compiler_disables_compilation(monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    assert not choose_backend(CPU).compile
