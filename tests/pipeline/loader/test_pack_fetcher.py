"""A trainer's node receives the next window's blocks before any batch uses them."""

import subprocess
import sys

import pytest

from tests.support.processes import REPOSITORY_ROOT, TIMEOUT_SECONDS, start_local_cluster

TRAINER_SCRIPT = """
import numpy as np, ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy
from triveni.jobs.runtime.cluster import connect_to_ray
from triveni.pipeline.loader.pack_fetcher import PackFetcher
from triveni.pipeline.loader.planner import PlannedBatch

def put_batch(next_blocks):
    return ray.put(
        PlannedBatch(
            pack_layouts=[], next_blocks=next_blocks, frame_count=0, digest="", dropped_rows=[]
        )
    )

with connect_to_ray():
    this_node = ray.get_runtime_context().get_node_id()
    [other_node] = {node["NodeID"] for node in ray.nodes()} - {this_node}
    decode = ray.remote(lambda: np.ones(10**6))
    strategy = NodeAffinitySchedulingStrategy(other_node, soft=False)
    blocks = [decode.options(scheduling_strategy=strategy).remote() for _ in range(3)]
    fetcher, batch, is_transferred = PackFetcher(10), put_batch(blocks), False
    while not is_transferred:  # Only the first batch lists the blocks, before they are decoded.
        fetcher.fetch_packs(batch, batch := put_batch([]))
        locations = ray.experimental.get_object_locations(blocks).values()
        is_transferred = all(this_node in location["node_ids"] for location in locations)
"""


@pytest.mark.slow
def test_next_blocks_are_transferred_once_they_are_decoded():
    with start_local_cluster("--nodes", 2, "--no-jobs") as cluster:
        command = [sys.executable, "-c", TRAINER_SCRIPT]
        process = subprocess.run(
            command, cwd=REPOSITORY_ROOT, env=cluster.env, timeout=TIMEOUT_SECONDS
        )
    assert process.returncode == 0
