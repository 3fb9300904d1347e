"""The loader's memory, process count and resume cost depend on its settings, not the run's size."""

import itertools
import json
import pickle
import subprocess
import sys

import psutil
import pyarrow as pa
import pytest

from tests.support.local_loader import LocalWorkers, iterate_batches, prepare_test_loader
from tests.support.processes import (
    REPOSITORY_ROOT,
    filter_processes_by_title,
    get_process_tree,
    start_local_cluster,
)
from tests.support.shards import make_row, write_shard, write_stream
from triveni.pipeline.shards import cache

pytestmark = pytest.mark.slow

PAUSED_TRAINER_SCRIPT = """
import json, pickle, sys, time, ray
from ray._private.internal_api import get_memory_info_reply, get_state_from_address
from triveni.jobs.runtime.cluster import connect_to_ray
from triveni.pipeline.loader.actors import iterate_batch_refs
from triveni.pipeline.loader.planner import LoaderPosition

with connect_to_ray():
    loader = pickle.load(sys.stdin.buffer)
    batch_refs = iterate_batch_refs(loader, LoaderPosition(), read_ahead=4, max_stream_actors=3)
    used = []
    for _ in range(3):
        for _ in range(30):
            batch, _ = next(batch_refs)
            ray.get([block for layout in ray.get(batch).pack_layouts for block, _ in layout])
        time.sleep(1)
        store = get_memory_info_reply(get_state_from_address()).store_stats
        used.append(store.object_store_bytes_used)
    print(json.dumps([used, store.spilled_bytes_total]), flush=True)
    sys.stdin.read()
"""


@pytest.fixture
def streams(tmp_path):
    files = write_stream(tmp_path, "talk", range(24), shard_count=1)["files"]
    return [{"name": f"s{n}", "language": "en", "files": files} for n in range(53)]


def test_a_late_resume_reads_no_more_than_an_early_one(tmp_path, hub, streams):
    hub.add_repo("org/talk", streams[0]["files"])
    remote = [stream | {"files": "hf://datasets/org/talk"} for stream in streams]
    loader = prepare_test_loader(tmp_path, remote, host={"block_rows": 2})
    positions = [position for _, position in itertools.islice(iterate_batches(loader), 500)]
    rows, read_bytes = [], []
    for step in (10, 500):
        cache.pop_traffic_counters()
        next(iterate_batches(loader, positions[step - 1], workers := LocalWorkers(loader)))
        rows.append(workers.rows_requested)
        read_bytes.append(cache.pop_traffic_counters().total())
    assert rows[1] < 1.2 * rows[0] and read_bytes[1] < 1.5 * read_bytes[0]


def test_memory_is_bounded_over_many_heavily_filtered_shards(tmp_path):
    row = make_row(0, seconds=0.6)
    for shard in range(200):
        count = 1000 if shard == 0 else 100
        rows = [row | {"kept": n % 100 == 0} for n in range(count)]
        write_shard(tmp_path / f"talk/{shard}.parquet", rows, row_group_size=count)
    source = {
        "name": "talk",
        "language": "en",
        "files": str(tmp_path / "talk"),
        "where": {"kept": True},
    }
    stream = LocalWorkers(prepare_test_loader(tmp_path, [source])).streams["talk"]
    arrow_bytes, rss_bytes = [], []
    for epoch in range(6):
        assert len(stream.read_block(209 * epoch, 209)) == 209
        arrow_bytes.append(pa.total_allocated_bytes())
        rss_bytes.append(psutil.Process().memory_info().rss)
    assert arrow_bytes[-1] <= arrow_bytes[1] + 1e5 and rss_bytes[-1] <= rss_bytes[1] + 3e7


def test_paused_trainer_applies_backpressure_and_actor_count_is_bounded(tmp_path, streams):
    augment = {"codec_probability": 0.3}
    loader = prepare_test_loader(tmp_path, streams, augment=augment, host={"block_rows": 8})
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "cwd": REPOSITORY_ROOT}
    with (
        start_local_cluster("--nodes", 1, "--store-gb", 0.2, "--no-jobs") as local,
        subprocess.Popen(
            [sys.executable, "-c", PAUSED_TRAINER_SCRIPT], env=local.env, **pipes
        ) as driver,
    ):
        pickle.dump(loader, driver.stdin)
        driver.stdin.flush()
        used, spilled = json.loads(driver.stdout.readline())
        workers = filter_processes_by_title(get_process_tree(local.process), "ray::")
        stream_actors = filter_processes_by_title(workers, "ray::StreamActor")
        thread_count = max(actor.num_threads() for actor in stream_actors)
        assert len(stream_actors) == 3 and len(workers) < 16 and thread_count < 64
    assert 0 < max(used) < 1e8 and used[-1] < 1.5 * used[0] and spilled == 0
