"""`triveni plan` projects the duration from the loader's speed, batch shape and GPU count."""

from dataclasses import replace

import pytest
import ray

from tests.support.local_loader import prepare_test_loader
from tests.support.shards import write_stream
from triveni.jobs.cli.run_plan_output import format_resource_estimate
from triveni.jobs.config.recipe import HostSettings
from triveni.jobs.diagnostics import load_test
from triveni.jobs.preparation import run_plan
from triveni.pipeline.loader.pack_fetcher import get_rank_packs


@pytest.fixture(scope="module")
def loader(tmp_path_factory):
    directory = tmp_path_factory.mktemp("projection")
    return prepare_test_loader(directory, [write_stream(directory, "talk", range(9))])


@pytest.fixture
def describe_plan(loader, monkeypatch):
    monkeypatch.setattr(load_test, "measure_frames_per_second", lambda *_: 1e9)
    monkeypatch.setattr(ray, "cluster_resources", lambda: {"CPU": 2})

    def describe_plan(host, **loader_settings):
        resized = replace(loader, **loader_settings)
        estimate = load_test.estimate_requirements(
            run_plan.build_run_plan("run", resized), resized, host, None, 0, 1000
        )
        return "\n".join(format_resource_estimate(estimate))

    return describe_plan


def test_cpu_run_has_no_projected_duration(describe_plan):
    description = describe_plan(HostSettings())
    assert "duration is not projected" in description and "would take" not in description


@pytest.mark.parametrize(
    ("steps", "gpu_count", "expected"),
    [
        (1, 1, "1 minute."),
        (3600, 1, "2.8 hours."),
        (3600, 7, "24 minutes."),
        (3600, 8, "24 minutes."),
    ],
)
def test_duration_is_set_by_gpu_with_most_packs(describe_plan, steps, gpu_count, expected):
    """A pack of 100 frames takes 0.1 s."""
    host = HostSettings(device="cuda", trainers=gpu_count)
    description = describe_plan(host, step_count=steps, packs_per_step=28)
    assert f"would take {expected}" in description
    assert "28 packs per step: 100% on 1, 100% on 2, 100% on 4," in description
    assert "88% on 8." in description


def test_utilization_matches_pack_assignment():
    for pack_count in range(1, 40):
        for gpu_count in range(1, 10):
            slices = [get_rank_packs(pack_count, rank, gpu_count) for rank in range(gpu_count)]
            max_pack_count = max(pack_slice.stop - pack_slice.start for pack_slice in slices)
            utilization = load_test.compute_gpu_utilization(pack_count, gpu_count)
            assert utilization == pytest.approx(pack_count / gpu_count / max_pack_count)
