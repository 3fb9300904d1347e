"""`full_warm` on mocks of every corpus, with only its sizes and its tower overridden."""

import json
import shlex
from collections import Counter
from types import SimpleNamespace

import pytest

from tests.support.corpora import build_corpora, serve_corpora
from tests.support.processes import read_jsonl, start_local_cluster

pytestmark = pytest.mark.slow

SIZE_OVERRIDES = [
    "model.tower.name=random:tiny",
    "data={pack_frames: 500, shuffle_seconds: 60}",
    "train={steps: 4, packs_per_step: 2}",
    "warm_start.pilot.train.steps=2",
    "host={precision: float32, compile: false, threads: 1, block_rows: 2, stream_actors: 1}",
    "language_model=false",  # An untrained model fills the beam. test_hindi.py covers this stage.
]


@pytest.fixture(scope="module")
def job(tmp_path_factory, pytestconfig):
    if not pytestconfig.getoption("full_warm"):
        pytest.skip("needs --full-warm")
    directory = tmp_path_factory.mktemp("full")
    run = directory / "run"
    with (
        serve_corpora(build_corpora(directory)) as servers,
        start_local_cluster("--nodes", 1, "--no-jobs", **servers.env) as cluster,
    ):

        def run_command(*command):
            options = ["--run", run, f"host.cache_dir={directory}/cache"]
            return cluster.run_shell(shlex.join(map(str, [*command, *options, *SIZE_OVERRIDES])))

        plan = run_command("triveni", "plan", "full_warm", "--json", "--load-seconds", "0")
        assert plan.returncode == 0, plan.stderr
        prep_mtime_ns = (run / "prep/summary.json").stat().st_mtime_ns
        request_count = len(servers.file_server.requests)
        trained = run_command("python", "jobs/full_warm.py", "--device", "cpu")
        assert trained.returncode == 0, trained.stderr
        assert (run / "prep/summary.json").stat().st_mtime_ns == prep_mtime_ns
        assert len(servers.file_server.requests) == request_count
    records = [json.loads(line) for line in plan.stdout.splitlines() if line.startswith('{"run"')]
    *streams, projection = (record for record in records if record["run"] == str(run))
    return SimpleNamespace(run=run, plan_log=plan.stderr, streams=streams, projection=projection)


def test_pilot_and_main_run_train_and_export_a_package(job):
    assert len(read_jsonl(job.run / "pilot/steps.jsonl")) == 2
    assert not any(step["skipped"] for step in read_jsonl(job.run / "steps.jsonl"))
    config = json.loads((job.run / "package/config.json").read_text())
    assert (len(config["languages"]), len(config["scripts"])) == (12, 11)
    state = json.loads((job.run / "checkpoints/step-0000004/state.json").read_text())
    assert len(state["fresh_scripts"]) == 7
    assert len(state["position"]["cursors"]) == 52
    assert len(list(job.run.glob("eval/**/*.json"))) == 94
    for name in ("prep/exclusion.json", "package/tokenizers/tamil.model"):
        assert (job.run / name).read_bytes() == (job.run / "pilot" / name).read_bytes()


def test_plan_reports_streams_emptied_by_exclusion_and_keeps_language_shares(job):
    assert "kathbath/or has no usable row" in job.plan_log
    assert "kathbath/ml loses 9" in job.plan_log
    assert len(job.streams) == 53
    shares = Counter()
    for stream in job.streams:
        shares[stream["language"]] += stream["share"] * (not stream["stream"].endswith("/cm"))
        assert stream["passes"] <= 10
    assert [shares[code] * 1.05 for code in ("or", "ml")] == pytest.approx([0.075, 0.09])
    assert shares["hi"] == pytest.approx(shares["ur"])


def test_plan_estimates_cores_and_egress(job):
    projection = job.projection
    assert len(projection["pieces_per_word"]) == 12
    assert projection["cores_needed"] == pytest.approx(
        projection["cores"] * 35_000 / projection["loader_frames_per_second"]
    )
    assert 0 < projection["egress_bytes"] <= sum(stream["download_bytes"] for stream in job.streams)
