"""A local cluster shuts down with its driver, even if a loader is open, and can be restarted."""

import json
import signal
import subprocess
import sys

import pytest

from tests.support.processes import (
    REPOSITORY_ROOT,
    filter_running_processes,
    get_process_tree,
    wait_until,
)
from tests.support.shards import write_stream

DRIVER_SCRIPT = """
import json, pathlib, sys, ray
from tests.support.local_loader import prepare_test_loader
from triveni.jobs.runtime.cluster import connect_to_ray
from triveni.pipeline.loader.actors import iterate_batch_refs
from triveni.pipeline.loader.planner import LoaderPosition

loader = prepare_test_loader(pathlib.Path(sys.argv[1]), [json.loads(sys.argv[2])])
with connect_to_ray():
    batch_refs = iterate_batch_refs(loader, LoaderPosition(), read_ahead=4, max_stream_actors=None)
    ray.get([block for block, _ in ray.get(next(batch_refs)[0]).pack_layouts[0]])
    print("one batch", flush=True)
    if input() == "raise":
        raise RuntimeError
"""


@pytest.mark.parametrize(("action", "status"), [("return", 0), ("raise", 1), ("", -signal.SIGINT)])
def test_driver_with_open_loader_exits_and_leaves_no_processes(tmp_path, action, status):
    stream = json.dumps(write_stream(tmp_path, "talk", range(100)))
    command = [sys.executable, "-c", DRIVER_SCRIPT, tmp_path, stream]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=REPOSITORY_ROOT, **pipes) as process:
        assert process.stdout.readline() == "one batch\n"
        processes = get_process_tree(process)
        if action:
            print(action, file=process.stdin, flush=True)
        else:
            process.send_signal(signal.SIGINT)
        assert process.wait(timeout=10) == status
    assert len(processes) > 3
    wait_until(lambda: not filter_running_processes(processes))


def test_one_process_starts_two_clusters_sequentially():
    script = """
import os, ray
from triveni.jobs.runtime.cluster import connect_to_ray

environment = dict(os.environ)
for _ in range(2):
    with connect_to_ray():
        assert ray.nodes()[0]["NodeManagerAddress"] == "127.0.0.1"
    assert os.environ == environment
"""
    subprocess.run([sys.executable, "-c", script], cwd=REPOSITORY_ROOT, check=True)
