"""Preflight reports all problems before a GPU is allocated, and never falls back to a CPU."""

import os
from dataclasses import replace

import pytest
import ray
import torch

from tests.support.local_loader import write_recipe
from tests.support.processes import run_triveni
from tests.support.shards import write_stream
from triveni.jobs.config.recipe import HostSettings
from triveni.jobs.config.recipe_files import load_recipe
from triveni.jobs.runtime import node_checks
from triveni.jobs.runtime.resources import request_resources

NODE = node_checks.NodeReport(
    name="good",
    object_store_bytes=1e10,
    versions=node_checks.get_package_versions(node_checks.DATA_PIPELINE_PACKAGES),
    has_token=True,
    cache_capacity_bytes=10**12,
    problems=[],
    can_run_tasks=True,
)


def test_plan_reports_every_problem_at_once(tmp_path, hub):
    hub.add_repo("org/gated", write_stream(tmp_path, "talk", range(9))["files"], gated=True)
    streams = [
        {"name": "locked", "language": "en", "files": "hf://datasets/org/gated"},
        {"name": "lost", "language": "en", "files": str(tmp_path / "nowhere")},
    ]
    recipe = write_recipe(
        tmp_path,
        streams,
        augment={"codec_probability": 0.5},
        model={"tower": {"name": "org/absent"}},
    )
    (tmp_path / "ffmpeg").write_text("#!/bin/sh\necho 'Unknown encoder' >&2; exit 1")
    (tmp_path / "ffmpeg").chmod(0o755)
    without_amr = os.environ | {"PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}"}
    _, stderr = run_triveni(
        "plan", recipe, "--run", tmp_path / "run", expected_exit_code=2, env=without_amr
    )
    for problem in (
        "amr codec",
        "The tower org/absent",
        "locked: ",
        "org/gated",
        "lost: No Parquet",
    ):
        assert problem in stderr


def test_nodes_that_differ_from_the_driver_are_reported():
    mismatched = replace(
        NODE, name="odd", has_token=False, versions=NODE.versions | {"soxr": "0.1"}
    )
    assert node_checks.find_node_problems([NODE], load_recipe("fleurs")) == []
    version, token = node_checks.find_node_problems([NODE, mismatched], load_recipe("fleurs"))
    assert version.startswith("Node odd: it has soxr 0.1")
    assert token.startswith("Node odd: it has no Hub token")


def test_insufficient_object_store_or_disk_is_reported():
    small = replace(NODE, object_store_bytes=1e8, cache_capacity_bytes=10**9)
    recipe = load_recipe("full_warm")
    assert "Enlarge /dev/shm" in node_checks.find_node_problems([small], recipe)[0]
    huge_step = load_recipe("smoke", ["train.packs_per_step=1000"])
    assert "one batch needs 0.33 GB" in node_checks.find_node_problems([small], huge_step)[0]
    disk_problems = node_checks.find_disk_space_problems([small], recipe.host, 4e11)
    assert "will grow to 100.0 GB" in disk_problems[0]
    assert node_checks.find_disk_space_problems([small], recipe.host, 5e8) == []


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_gpu_recipe_is_rejected_on_a_cpu_only_machine(tmp_path):
    _, stderr = run_triveni("train", "full_warm", "--run", tmp_path, expected_exit_code=2)
    assert "needs a CUDA GPU" in stderr


@pytest.mark.parametrize(
    ("node_resources", "trainer_count", "cpus", "threads"),
    [
        ([{"CPU": 2}], 1, 1, 2),
        ([{"CPU": 2}], 3, 0, 1),
        ([{"CPU": 4}, {"CPU": 16}], 1, 14, 14),
        ([{"CPU": 4}, {"CPU": 16}], 2, 3, 4),
        ([{"CPU": 64}, {"CPU": 16, "GPU": 8}], 8, 1, 2),
        ([{"CPU": 96, "GPU": 8}], 8, 4, 4),
    ],
)
def test_resource_request_fits_all_trainers_and_reserves_cpus_for_decoding(
    monkeypatch, node_resources, trainer_count, cpus, threads
):
    nodes = [{"Alive": True, "Resources": resources} for resources in node_resources]
    monkeypatch.setattr(ray, "nodes", lambda: nodes)
    on_gpu = "GPU" in node_resources[-1]
    expected = {"num_cpus": cpus, "num_gpus": on_gpu}, threads
    assert request_resources(HostSettings(), on_gpu, trainer_count) == expected
