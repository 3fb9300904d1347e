"""The restart runbook's commands finish a submitted job that was stopped and then drained."""

import contextlib
import json
import re
import subprocess
from pathlib import Path

import httpx2
import pytest

from tests.support.processes import (
    REPOSITORY_ROOT,
    filter_processes_by_title,
    get_latest_checkpoint_step,
    get_process_tree,
    read_jsonl,
    start_local_cluster,
    wait_until,
)
from tests.support.reference_run import (
    compute_expected_result,
    read_training_result,
    write_hub_recipe,
)

STEP_COUNT = 40
CODE_BLOCKS = re.findall(
    r"```(sh|text)\n(.*?)\n```", (REPOSITORY_ROOT / "runbooks/restart.md").read_text(), re.S
)


@pytest.fixture
def cluster(hub, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", hub.token)
    # With a grace period of 0, `ray job stop` kills the job before it can save a checkpoint.
    env = {"RAY_JOB_STOP_WAIT_TIME_S": "0", "RAY_metrics_report_interval_ms": "2000"}
    with start_local_cluster("--nodes", 2, "--gpus", 1, **env) as cluster:
        yield cluster


def scrape_metrics(cluster):
    """Return the Prometheus text of the cluster's endpoints. Some listed endpoints are down."""
    discovery_file = Path(cluster.env["RAY_TMPDIR"], "ray/prom_metrics_service_discovery.json")
    [targets] = json.loads(discovery_file.read_text())
    token = Path(cluster.env["RAY_AUTH_TOKEN_PATH"]).read_text()
    headers = {"Authorization": f"Bearer {token}"}
    text = ""
    for target in targets["targets"]:
        if target.startswith("127.0.0.1:"):
            with contextlib.suppress(httpx2.ConnectError):
                text += httpx2.get(f"http://{target}", headers=headers, timeout=60).text
    return text


def test_runbook_restarts_a_stopped_and_a_drained_job(tmp_path, hub, cluster):
    run = tmp_path / "run"
    recipe = write_hub_recipe(tmp_path, hub, {"steps": STEP_COUNT}, checkpoint_steps=5)
    cluster.env |= {"RUN": str(run), "RECIPE": recipe}
    commands = [text for kind, text in CODE_BLOCKS if kind == "sh"]
    outputs = [text for kind, text in CODE_BLOCKS if kind == "text"]
    status_command, submit_command, _ = commands

    def submit_and_wait_for_checkpoint(name):
        previous_step = get_latest_checkpoint_step(run)
        job = subprocess.Popen(
            ["bash", "-c", submit_command.replace("submit", f"submit --submission-id {name}")],
            cwd=REPOSITORY_ROOT,
            env=cluster.env,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        wait_until(
            lambda: get_latest_checkpoint_step(run) > previous_step or job.poll() is not None
        )
        assert job.poll() is None, job.stdout.read()
        # Suspend the trainer, so that the run cannot finish while the next command starts.
        [trainer] = filter_processes_by_title(
            get_process_tree(cluster.process), "ray::TrainerActor"
        )
        trainer.suspend()
        return job, trainer

    job, trainer = submit_and_wait_for_checkpoint("first")
    assert "running, at the train stage" in cluster.run_shell(status_command).stdout
    wait_until(lambda: "ray_triveni_frames_per_second{" in scrape_metrics(cluster))
    concurrent = cluster.run_shell('triveni train "$RECIPE" --run "$RUN"')
    assert concurrent.returncode == 2 and "is in use by process" in concurrent.stderr
    cluster.run_shell("ray job stop first")
    job.communicate()
    trainer.kill()
    assert outputs[0] in cluster.run_shell(status_command).stdout

    job, trainer = submit_and_wait_for_checkpoint("second")
    node = next(arg for arg in trainer.parent().cmdline() if arg.startswith("--node_id="))
    drain = "--reason DRAIN_NODE_REASON_PREEMPTION --reason-message spot"
    drained = cluster.run_shell(f"ray drain-node {node.replace('_', '-')} {drain}")
    assert drained.returncode == 0, drained.stderr
    trainer.resume()
    assert "Interrupted by a draining node" in job.communicate()[0]
    assert (
        get_latest_checkpoint_step(run) == read_jsonl(run / "steps.jsonl")[-1]["step"] < STEP_COUNT
    )

    for command, output in zip(commands, outputs, strict=True):
        result = cluster.run_shell(command)
        assert result.returncode == 0 and output in result.stdout, result.stdout + result.stderr
    assert read_training_result(run) == compute_expected_result(recipe, tmp_path / "expected")

    rejected = cluster.submit_job("python", "jobs/smoke.py", "--run", "relative")
    assert rejected.returncode and "absolute path" in rejected.stdout
    records = cluster.run_shell("ray job list").stdout
    assert "driver_exit_code=75" in records and hub.token not in records
    files = [*Path(cluster.env["RAY_TMPDIR"]).glob("ray/session_latest/logs/**/*"), *run.rglob("*")]
    assert not [f for f in files if f.is_file() and hub.token.encode() in f.read_bytes()]
