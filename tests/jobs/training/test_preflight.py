"""GPU errors are reported before prep, failed kernels are disabled, and a stall names its rank."""

import json
from dataclasses import asdict, replace

import pytest
import torch

from tests.support.processes import start_local_cluster
from triveni.errors import InputError
from triveni.jobs.training.trainer_group import find_stalled_ranks
from triveni.model.backend import cuda, device
from triveni.model.backend.device import Backend, choose_backend
from triveni.model.settings import KERNELS, Compute
from triveni.model.training import kernel_checks


@pytest.fixture(scope="module")
def cluster():
    with start_local_cluster("--nodes", 2, "--gpus", 2, "--no-jobs") as cluster:
        yield cluster


@pytest.fixture
def hopper_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda **_: True)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: (9, 0))
    monkeypatch.setattr(device, "find_toolchain_problem", lambda: None)


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_unusable_cuda_stops_the_job_before_prep(cluster, tmp_path):
    result = cluster.run_shell(f"triveni train smoke --run {tmp_path} --device cuda")
    assert result.returncode == 2, result.stderr
    assert "torch.cuda.is_available() is False: " in result.stderr
    assert not (tmp_path / "prep").exists()


def test_failed_kernels_are_disabled_and_stalled_rank_is_reported(cluster):
    result = cluster.run_shell("python -m tests.support.faulty_trainers")
    assert result.returncode == 0, result.stderr
    findings = json.loads(result.stdout.splitlines()[-1])
    assert findings["disabled"] == ["subsampler", "ctc"]
    assert result.stderr.count("has GPUs ['0', '1']") == 2
    assert "wrong values" in result.stderr
    assert "Preflight passed: CUDA, attention, all-reduce." in result.stderr
    assert findings["slow_sums"] == [2, 2]
    assert findings["stall"].startswith("Trainer 1 on") and "Trainer 0" not in findings["stall"]


def test_doctor_prints_its_findings_even_when_a_check_fails(cluster):
    result = cluster.run_shell("triveni doctor --no-benchmark --device cuda --json")
    assert result.returncode == (0 if torch.cuda.is_available() else 2), result.stderr
    findings = json.loads(result.stdout)
    assert f"torch {torch.__version__.partition('+')[0]}" in findings["packages"]
    assert findings["cluster"] == "nodes=2, gpus=2"


@pytest.mark.parametrize(
    ("progress", "expected"),
    [({0: 7, 1: 6, 2: 7}, [1]), ({0: 7, 1: 7}, [2]), ({0: 7, 1: 7, 2: 7}, [0, 1, 2])],
    ids=["behind", "frozen", "network"],
)
def test_stalled_rank_has_lowest_all_reduce_count(progress, expected):
    assert find_stalled_ranks([0, 1, 2], progress) == expected


def test_disabled_kernels_are_recorded_and_stay_disabled_on_resume(hopper_gpu):
    first = choose_backend(Compute(precision="float8", disabled_kernels=("ctc", "float8")))
    assert (first.precision, first.kernels) == ("bfloat16", ("attention", "subsampler"))
    recorded = Backend(**json.loads(json.dumps(asdict(first))))
    assert choose_backend(Compute(), recorded=recorded) == first
    assert "ctc" in choose_backend(Compute(disabled_kernels=()), recorded=recorded).kernels


def test_float8_run_resumes_in_bfloat16_on_older_gpu(hopper_gpu, monkeypatch):
    recorded = choose_backend(Compute(precision="float8"))
    assert recorded.kernels == KERNELS
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: (8, 0))
    assert choose_backend(Compute(), recorded=recorded).precision == "bfloat16"
    with pytest.raises(InputError, match="sm_89"):
        choose_backend(Compute(precision="float8"))
    assert replace(recorded, precision="float32").kernels == ("ctc",)


def test_missing_compiler_is_reported_and_disables_kernels(hopper_gpu, monkeypatch):
    pytest.importorskip("triton")
    monkeypatch.setattr(device, "find_toolchain_problem", cuda.find_toolchain_problem)
    monkeypatch.setenv("CC", "absent-cc")
    assert "absent-cc is not on PATH" in cuda.find_toolchain_problem()
    backend = choose_backend(Compute())
    assert (backend.kernels, backend.compile) == ((), False)


def test_old_driver_is_reported_with_required_version(monkeypatch):
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(cuda, "get_driver_version", lambda: "535.104.05")
    assert "needs driver 580 or newer, and this is 535.104.05" in cuda.explain_missing_cuda()


@pytest.mark.parametrize(("error", "fails"), [(0.001, False), (0.5, True), (float("nan"), True)])
def test_kernel_check_fails_on_large_or_nan_error(monkeypatch, error, fails):
    monkeypatch.setattr(kernel_checks, "_make_layer_weights", lambda: None)
    monkeypatch.setattr(kernel_checks, "measure_kernel_error", lambda *_: error)
    assert bool(kernel_checks.find_kernel_problem("attention")) == fails
