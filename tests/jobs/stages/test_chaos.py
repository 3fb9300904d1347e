"""Killing processes of a three-node run while Hub requests fail does not change its result.

`pytest tests/jobs/stages/test_chaos.py --kills 30` is the long form, which covers every target.
"""

import contextlib
import itertools
import random
import re
import signal
import time

import psutil
import pytest

from tests.support.processes import (
    TIMEOUT_SECONDS,
    filter_processes_by_title,
    get_latest_checkpoint_step,
    kill_processes,
    start_local_cluster,
    start_triveni,
)
from tests.support.reference_run import (
    compute_expected_result,
    read_training_result,
    write_hub_recipe,
)

pytestmark = pytest.mark.slow

KILL_TARGETS = [
    "stream actor",
    "planner",
    "trainer's node",
    "driver in a save",
    "decoders",
    "CPU node",
    "trainer in a save",
    "frozen stream actor",
    "driver",
    "trainer",
]
STEPS_PER_KILL, CHECKPOINT_STEPS = 16, 3
DECODER_TITLES = "ray::_decode_block", "ray::IDLE"


class FaultInjector:
    """Runs a training driver on `cluster`, and kills or suspends its processes."""

    def __init__(self, cluster, recipe, run):
        self.cluster, self.run, self.rng = cluster, run, random.Random(0)
        self.command = "train", recipe, "--run", run
        self.log = run.with_suffix(".log")
        self.start_driver()

    def start_driver(self):
        with self.log.open("a") as log:
            self.driver = start_triveni(*self.command, env=self.cluster.env, stdout=log, stderr=log)

    def inject_fault(self, target):
        """Kill `target` after a new checkpoint. The driver is suspended during target selection."""
        previous_step = get_latest_checkpoint_step(self.run)
        if "frozen" in target:  # The next save may precede a restart, which replaces the actors.
            previous_step += CHECKPOINT_STEPS
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while True:
            assert self.driver.poll() is None and time.monotonic() < deadline, self.log.read_text()
            time.sleep(0.001 if "save" in target else self.rng.uniform(0, 0.1))
            if get_latest_checkpoint_step(self.run) <= previous_step:
                continue
            if "save" in target and not self.is_saving():
                continue
            self.driver.send_signal(signal.SIGSTOP)
            try:
                with contextlib.suppress(psutil.NoSuchProcess):
                    if ("save" not in target or self.is_saving()) and self.try_kill(target):
                        return
            finally:
                self.driver.send_signal(signal.SIGCONT)

    def is_saving(self):
        return not (max((self.run / "checkpoints").iterdir()) / "manifest.json").exists()

    def try_kill(self, target):
        """Kill `target`, or suspend it if "frozen". Return False if it is not running."""
        if target.startswith("driver"):
            self.driver.kill()
            self.driver.wait()
            self.start_driver()
            return True
        nodes = self.cluster.get_node_processes()
        processes = list(itertools.chain(*nodes))
        if "node" in target:
            has_trainer = target != "CPU node"
            candidates = [
                n
                for n in nodes[1:]
                if bool(filter_processes_by_title(n, "ray::TrainerActor")) == has_trainer
            ]
        elif target == "decoders":
            candidates = [filter_processes_by_title(processes, *DECODER_TITLES)]
        else:
            name = re.search("stream|planner|trainer", target)[0].title()
            candidates = [[p] for p in filter_processes_by_title(processes, f"ray::{name}Actor")]
        if not any(candidates):
            return False
        chosen = self.rng.choice(candidates)
        if "frozen" not in target:
            kill_processes(chosen)
            return True
        chosen[0].suspend()
        self.driver.send_signal(signal.SIGCONT)
        self.wait_for_log("The stream actor of")
        return True

    def wait_for_log(self, message):
        previous_count = self.log.read_text().count(message)
        while self.log.read_text().count(message) == previous_count:
            assert self.driver.poll() is None, self.log.read_text()
            time.sleep(0.1)


def test_run_result_is_unchanged_by_process_and_node_failures(
    tmp_path, hub, monkeypatch, pytestconfig
):
    monkeypatch.setenv("HF_TOKEN", hub.token)
    kill_count = pytestconfig.getoption("kills")
    targets = list(itertools.islice(itertools.cycle(KILL_TARGETS), kill_count))
    host = {"cache_dir": "~/cache", "cache_gb": 0.001, "trainers": 1, "block_rows": 8}
    host |= {"checkpoint_steps": CHECKPOINT_STEPS, "read_ahead": 1}
    host |= {"deadline_minutes": 0.3, "stream_actors": 2}
    recipe = write_hub_recipe(tmp_path, hub, {"steps": STEPS_PER_KILL * kill_count}, **host)
    expected = compute_expected_result(recipe, tmp_path / "unbroken")

    hub.failure_rate = 0.1
    # Declaring GPUs keeps the trainer off the head node, whose failure would end the job.
    with start_local_cluster("--nodes", 3, "--gpus", 1, "--no-jobs") as cluster:
        injector = FaultInjector(cluster, recipe, tmp_path / "run")
        try:
            for target in targets:
                injector.inject_fault(target)
            assert injector.driver.wait(TIMEOUT_SECONDS) == 0, injector.log.read_text()
        finally:
            injector.driver.kill()
        home_directories = [node[0].environ()["HOME"] for node in cluster.get_node_processes()]
        assert len(set(home_directories)) == 3

    log = injector.log.read_text()
    print(log)
    assert read_training_result(injector.run) == expected
    assert any(request.status >= 500 for request in hub.requests)
    assert all(message in log for message in ("The planner died", "its save was interrupted"))
    restarts = [line for line in log.splitlines() if "Restarting" in line]
    restart_count = sum("did not respond" not in line for line in restarts)
    assert 0 < restart_count <= sum(target.startswith(("planner", "trainer")) for target in targets)
