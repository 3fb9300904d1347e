"""Drains this node on a spot preemption notice, which Ray does not poll for.

A running job detects the drain, and saves a checkpoint before the node is terminated.
"""

import argparse
import subprocess
import sys
import time
from collections.abc import Callable
from typing import NamedTuple

import httpx2
import ray

POLL_INTERVAL_SECONDS = 2


class CloudProvider(NamedTuple):
    """A cloud's preemption check, and the time between its notice and termination."""

    has_preemption_notice: Callable[[httpx2.Client], bool]
    notice_seconds: int


def _has_aws_notice(metadata_client: httpx2.Client) -> bool:
    ttl_header = {"X-aws-ec2-metadata-token-ttl-seconds": "60"}
    token = metadata_client.put("/latest/api/token", headers=ttl_header).raise_for_status().text
    headers = {"X-aws-ec2-metadata-token": token}
    response = metadata_client.get("/latest/meta-data/spot/instance-action", headers=headers)
    return response.is_success


def _has_gcp_notice(metadata_client: httpx2.Client) -> bool:
    headers = {"Metadata-Flavor": "Google"}
    response = metadata_client.get("/computeMetadata/v1/instance/preempted", headers=headers)
    return response.text == "TRUE"


CLOUDS = {"aws": CloudProvider(_has_aws_notice, 120), "gcp": CloudProvider(_has_gcp_notice, 30)}


def wait_for_preemption_notice(cloud: CloudProvider, metadata_client: httpx2.Client) -> None:
    """Poll the metadata server until it reports a preemption. Failed requests are retried."""
    while True:
        try:
            if cloud.has_preemption_notice(metadata_client):
                return
        except httpx2.HTTPError as error:
            print(f"Metadata server request failed: {error}", file=sys.stderr)
        time.sleep(POLL_INTERVAL_SECONDS)


def drain_node(head_address: str, node_id: str, deadline_seconds: int) -> None:
    """Tell the head at `head_address` that the node terminates in `deadline_seconds`."""
    command = [
        "drain-node",
        f"--address={head_address}",
        f"--node-id={node_id}",
        "--reason=DRAIN_NODE_REASON_PREEMPTION",
        "--reason-message=This spot instance is being preempted.",
        f"--deadline-remaining-seconds={deadline_seconds}",
    ]
    subprocess.run([sys.executable, "-m", "ray.scripts.scripts", *command], check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cloud", choices=CLOUDS)
    parser.add_argument("metadata", help="the URL of the cloud's metadata server")
    parser.add_argument("head", help="the HOST:PORT of the cluster's head")
    arguments = parser.parse_args()
    cloud = CLOUDS[arguments.cloud]
    with ray.init(arguments.head):
        node_id = ray.get_runtime_context().get_node_id()
    with httpx2.Client(base_url=arguments.metadata, trust_env=False) as metadata_client:
        wait_for_preemption_notice(cloud, metadata_client)
    drain_node(arguments.head, node_id, cloud.notice_seconds)


if __name__ == "__main__":
    main()
