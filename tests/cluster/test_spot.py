"""A spot preemption notice drains the node. The metadata servers are mocks."""

import subprocess
import sys

import httpx2
import pytest

from cluster import spot
from tests.support.loopback_server import HttpResponse, LoopbackServer

JOB_SCRIPT = """
import subprocess, sys, time
import ray
from ray._private.state import state
from triveni.jobs.runtime.cluster import connect_to_ray

class Trainer:
    def is_ready(self):
        return True

with connect_to_ray():
    trainer = ray.remote(num_cpus=1)(Trainer).remote()  # An idle node drains immediately.
    ray.get(trainer.is_ready.remote())
    context, start = ray.get_runtime_context(), time.time()
    subprocess.run([sys.executable, *sys.argv[1:], context.gcs_address], check=True)
    while not (draining := state.get_draining_nodes()):
        time.sleep(0.05)
    assert start < draining[context.get_node_id()] / 1000 - 30 <= time.time()
    assert ray.get(trainer.is_ready.remote())
"""


def handle_aws_request(request, is_preempted):
    if (request.method, request.url.path) == ("PUT", "/latest/api/token"):
        assert request.headers["X-aws-ec2-metadata-token-ttl-seconds"]
        return httpx2.Response(200, text="session")
    assert request.url.path == "/latest/meta-data/spot/instance-action"
    assert request.headers["X-aws-ec2-metadata-token"] == "session"
    return httpx2.Response(200 if is_preempted else 404)


def handle_gcp_request(request, is_preempted):
    assert request.url.path == "/computeMetadata/v1/instance/preempted"
    assert request.headers["Metadata-Flavor"] == "Google"
    return httpx2.Response(200, text="TRUE" if is_preempted else "FALSE")


@pytest.mark.parametrize(
    ("cloud", "handler"), [("aws", handle_aws_request), ("gcp", handle_gcp_request)]
)
def test_wait_retries_errors_and_returns_only_on_a_notice(cloud, handler, monkeypatch):
    states = ["no notice", "timeout", "server error", "no notice", "notice"]
    monkeypatch.setattr(spot.time, "sleep", lambda _: states.pop(0))

    def handle_request(request):
        if states[0] == "timeout":
            raise httpx2.ReadTimeout("timed out")
        if states[0] == "server error":
            return httpx2.Response(503)
        return handler(request, states[0] == "notice")

    metadata_mock = httpx2.Client(
        base_url="http://127.0.0.1", transport=httpx2.MockTransport(handle_request)
    )
    spot.wait_for_preemption_notice(spot.CLOUDS[cloud], metadata_mock)
    assert states == ["notice"]


def test_job_detects_the_drain_and_its_deadline():
    with LoopbackServer(lambda *_: HttpResponse(200, body=b"TRUE")) as metadata_mock:
        command = [sys.executable, "-c", JOB_SCRIPT, spot.__file__, "gcp", metadata_mock.url]
        assert subprocess.run(command, timeout=120).returncode == 0
