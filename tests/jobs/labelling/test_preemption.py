"""`label`, killed repeatedly on a cluster, writes the same rows as an uninterrupted run.

`pytest tests/jobs/labelling/test_preemption.py --label-kills 10 --label-nodes 3` is the long form,
which also kills nodes, and runs a Triveni model instead of a function.
"""

import itertools
import random

import numpy as np
import psutil
import pytest

from tests.support.beep_model import synthesize_beeps
from tests.support.labelling import read_output_rows
from tests.support.processes import (
    TIMEOUT_SECONDS,
    filter_processes_by_title,
    kill_processes,
    start_local_cluster,
    start_triveni,
    wait_until,
)
from tests.support.shards import write_shard
from triveni.pipeline import audio

pytestmark = pytest.mark.slow

KILL_TARGETS = ["worker", "driver", "node", "driver by SIGTERM"]
SHARD_ROWS, SHARDS_PER_KILL = 4, 12
WORKER_TITLE = "ray::LabelActor.label_shard"


def write_beep_corpus(path, row_count):
    """Write rows of 1 to 4 s, so that `--max-seconds 2` cuts most of them."""
    rng, rows = np.random.default_rng(0), []
    for number in range(row_count):
        starts = np.cumsum(rng.integers(15, 25, 1 + number % 4))
        flac = audio.encode_flac(synthesize_beeps(starts, starts[-1] + 10))
        rows.append({"id": str(number), "audio": flac, "speaker_id": number % 5})
    return write_shard(path, rows, row_group_size=SHARD_ROWS)


class FaultInjector:
    """Runs `triveni` with `arguments` on `cluster`, and kills its processes."""

    def __init__(self, cluster, arguments, output_directory):
        self.cluster, self.output_directory, self.rng = cluster, output_directory, random.Random(0)
        self.arguments = *arguments, "--out", output_directory
        self.log = output_directory.with_suffix(".log")
        self.start_driver()

    def start_driver(self):
        with self.log.open("a") as log:
            self.driver = start_triveni(
                *self.arguments, env=self.cluster.env, stdout=log, stderr=log
            )

    def count_shards(self):
        assert self.driver.poll() is None, self.log.read_text()
        return len(list(self.output_directory.glob("shards/*.parquet")))

    def inject_fault(self, target):
        """Kill `target` once a new shard is committed, and another one is being written."""
        previous_count = self.count_shards()
        wait_until(lambda: self.count_shards() > previous_count)
        wait_until(lambda: self.count_shards() and self.try_kill(target))

    def try_kill(self, target):
        if target.startswith("driver"):
            self.driver.terminate() if "SIGTERM" in target else self.driver.kill()
            assert self.driver.wait(TIMEOUT_SECONDS) == (75 if "SIGTERM" in target else -9)
            self.start_driver()
            return True
        try:
            nodes = self.cluster.get_node_processes()
        except psutil.NoSuchProcess:
            return False
        if target == "node":  # Losing the head node would end the cluster.
            candidates = [n for n in nodes[1:] if filter_processes_by_title(n, WORKER_TITLE)]
        else:
            workers = filter_processes_by_title(itertools.chain(*nodes), WORKER_TITLE)
            candidates = [[worker] for worker in workers]
        kill_processes(self.rng.choice(candidates or [[]]))
        return bool(candidates)


def test_rows_are_unchanged_by_process_and_node_failures(labeller, tmp_path, request):
    kill_count, node_count = map(request.config.getoption, ["label_kills", "label_nodes"])
    targets = [target for target in KILL_TARGETS if target != "node" or node_count > 1]
    model = request.getfixturevalue("beep_model") if node_count > 1 else labeller.oracle
    row_count = SHARD_ROWS * SHARDS_PER_KILL * node_count * (kill_count + 1)
    source = write_beep_corpus(tmp_path / "beeps.parquet", row_count)
    options = ["--max-seconds", 2, "--shard-rows", SHARD_ROWS, "--precision", "float32"]
    labeller.run_label(source, *options, model=model)
    expected = labeller.read_rows()
    assert {row["source_id"] for row in expected} == set(map(str, range(row_count)))

    arguments = "label", source, "--model", model, "--language", "en", *options
    with start_local_cluster("--nodes", node_count, "--no-jobs") as cluster:
        injector = FaultInjector(cluster, arguments, tmp_path / "interrupted")
        try:
            for target in itertools.islice(itertools.cycle(targets), kill_count):
                injector.inject_fault(target)
            assert injector.driver.wait(TIMEOUT_SECONDS) == 0, injector.log.read_text()
        finally:
            injector.driver.kill()
    assert read_output_rows(injector.output_directory) == expected
    assert not list(injector.output_directory.rglob("*.partial"))
    assert "A worker died during shard" in injector.log.read_text()
