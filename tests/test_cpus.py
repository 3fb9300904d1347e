"""The CPU count follows cgroup quotas, and sizes the default thread count but not a resumed one."""

import os

import pytest
import ray
import torch

from triveni import cpus
from triveni.jobs.config.recipe import HostSettings
from triveni.jobs.runtime import resources
from triveni.model.backend.device import choose_backend
from triveni.model.settings import Compute

V1_MEMBERSHIP = "3:cpuset:/\n2:cpu,cpuacct:/docker/a\n0::/"
V1_PERIOD = {"cpu/cpu.cfs_period_us": "100000\n"}


@pytest.fixture
def mock_cgroups(tmp_path, monkeypatch):
    """Return a function that describes this process's cgroups, on a machine with 64 CPUs."""
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setattr(cpus, "CGROUP_MEMBERSHIP_FILE", tmp_path / "cgroup")
    monkeypatch.setattr(cpus, "CGROUP_MOUNT", tmp_path)

    def write_files(membership, files):
        for name, text in ({"cgroup": membership} if membership else {}).items() | files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)

    return write_files


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        pytest.param(None, {}, 64, id="no cgroups"),
        pytest.param("0::/", {"cpu.max": "max 100000\n"}, 64, id="v2 unlimited"),
        pytest.param("0::/", {"cpu.max": "250000 100000\n"}, 2, id="v2"),
        pytest.param("0::/", {"cpu.max": "50000 100000\n"}, 1, id="half a CPU"),
        pytest.param("0::/", {"cpu.max": "990 10\n"}, 64, id="above the affinity mask"),
        pytest.param("0::/a/b", {"a/cpu.max": "30 10", "a/b/cpu.max": "80 10"}, 3, id="ancestor"),
        pytest.param(V1_MEMBERSHIP, V1_PERIOD | {"cpu/cpu.cfs_quota_us": "400000\n"}, 4, id="v1"),
        pytest.param(V1_MEMBERSHIP, V1_PERIOD | {"cpu/cpu.cfs_quota_us": "-1\n"}, 64, id="v1 -1"),
    ],
)
def test_cpu_count_is_the_smallest_limit(mock_cgroups, membership, files, expected):
    mock_cgroups(membership, files)
    assert cpus.count_usable_cpus() == expected


def test_quota_limits_only_the_default_thread_count(mock_cgroups, monkeypatch):
    mock_cgroups("0::/", {"cpu.max": "200000 100000"})
    monkeypatch.setattr(torch, "get_num_threads", lambda: 32)
    monkeypatch.setenv("OMP_NUM_THREADS", "32")
    recorded = choose_backend(Compute(device="cpu"))
    monkeypatch.delenv("OMP_NUM_THREADS")
    assert choose_backend(Compute(device="cpu")).threads == 2
    assert choose_backend(Compute(device="cpu", threads=5)).threads == 5
    assert choose_backend(Compute(device="cpu"), recorded=recorded).threads == 32


@pytest.mark.parametrize(("previous", "expected"), [(None, 2), (14, 14), (56, 16)])
def test_narrower_affinity_mask_keeps_the_resumed_thread_count(monkeypatch, previous, expected):
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    monkeypatch.setattr(ray, "nodes", lambda: [{"Alive": True, "Resources": {"CPU": 2}}])
    monkeypatch.setattr(resources, "get_num_cpus", lambda **_: 16)
    request = resources.request_resources(HostSettings(), False, 1, previous)
    assert request == ({"num_cpus": 1, "num_gpus": 0}, expected)
