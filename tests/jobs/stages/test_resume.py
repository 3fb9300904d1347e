"""An interrupted and resumed run has the same batches and weights as an uninterrupted one."""

import re
import shutil
import signal
import subprocess

import pytest

from tests.support.processes import (
    BIN_DIRECTORY,
    filter_running_processes,
    get_latest_checkpoint_step,
    get_process_tree,
    read_jsonl,
    run_triveni,
    start_triveni,
    wait_for_exit,
    wait_until,
)
from tests.support.reference_run import (
    compute_expected_result,
    read_training_result,
    write_hub_recipe,
)

pytestmark = pytest.mark.slow

STEP_COUNT = 40


@pytest.fixture
def recipe(tmp_path, hub, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", hub.token)
    return write_hub_recipe(tmp_path, hub, {"steps": STEP_COUNT}, checkpoint_steps=5)


def test_resume_after_signals_matches_an_uninterrupted_run(tmp_path, recipe):
    run = tmp_path / "run"

    def start_training(actor_count, *arguments):
        shutil.rmtree(tmp_path / "cache", ignore_errors=True)
        host = [f"host.stream_actors={actor_count}", f"host.block_rows={3 + 4 * actor_count}"]
        return start_triveni("train", recipe, "--run", run, *host, *arguments)

    def interrupt_with_signal(stop_signal, actor_count):
        previous_step, process = get_latest_checkpoint_step(run), start_training(actor_count)
        wait_until(
            lambda: get_latest_checkpoint_step(run) > previous_step or process.poll() is not None
        )
        processes = get_process_tree(process)
        process.send_signal(stop_signal)
        assert f"Interrupted by {stop_signal.name}" in wait_for_exit(process, 75)[1]
        last_step = read_jsonl(run / "steps.jsonl")[-1]["step"]
        assert get_latest_checkpoint_step(run) == last_step < STEP_COUNT
        wait_until(lambda: not filter_running_processes(processes))

    interrupt_with_signal(signal.SIGTERM, actor_count=1)
    interrupt_with_signal(signal.SIGINT, actor_count=3)
    assert "interrupted, at the train stage" in run_triveni("status", run)[0]
    _, stderr = wait_for_exit(start_training(2, "--stage", "train"), 0)
    assert "Dropped from english while training" in stderr
    assert read_training_result(run) == compute_expected_result(recipe, tmp_path / "expected")
    assert [line["step"] for line in read_jsonl(run / "dev.jsonl")] == [20, 40]


@pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")
def test_job_uses_only_loopback_and_never_writes_the_hub_token(tmp_path, recipe, hub):
    trace = ["strace", "-f", "--seccomp-bpf", "-e", "trace=bind,connect", "-o", tmp_path / "calls"]
    job = [BIN_DIRECTORY / "triveni", "train", recipe, "train.steps=2", "host.trainers=2"]
    result = subprocess.run([*trace, *job], capture_output=True, check=True, cwd=tmp_path)
    run = tmp_path / "runs/recipe"
    assert (run / "package/model.safetensors").exists()
    calls = [line for line in (tmp_path / "calls").read_text().splitlines() if "AF_INET" in line]
    addresses = {re.search(r'"(?:::ffff:)?(.*?)"', call)[1] for call in calls}
    assert "127.0.0.1" in addresses and addresses <= {"127.0.0.1", "::1"}
    assert not [call for call in calls if "htons(53)" in call]
    assert any(request.had_token for request in hub.requests)
    file_contents = [path.read_bytes() for path in run.rglob("*") if path.is_file()]
    assert not any(
        hub.token.encode() in data for data in [result.stdout, result.stderr, *file_contents]
    )
