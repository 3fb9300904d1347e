"""A multi-node Ray cluster on this machine's loopback interface, for testing cluster workflows.

It prints the environment variables that `ray job submit` and `triveni` need, and runs until Ctrl-C.
Each node has a separate HOME, and so a separate cache. Dead worker nodes are replaced, as by an
autoscaler.
"""

import argparse
import contextlib
import os
import shlex
import shutil
import signal
import socket
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from huggingface_hub import constants
from ray.cluster_utils import Cluster

from triveni.jobs.runtime.cluster import isolate_local_cluster
from triveni.jobs.runtime.resources import SIMULATED_GPU_RESOURCE

FAST_HEALTH_CHECK_CONFIG = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 500}


def add_node(
    cluster: Cluster, home_directory: Path, arguments: argparse.Namespace, **options: Any
) -> Any:
    """Start a node whose HOME is `home_directory`. `options` are passed to `Cluster.add_node`."""
    os.environ["HOME"] = str(home_directory)
    return cluster.add_node(
        node_ip_address="127.0.0.1",
        dashboard_agent_listen_port=0,  # Another cluster may be using the default port.
        num_cpus=arguments.cpus,
        object_store_memory=int(arguments.store_gb * 1e9),
        **options,
    )


def run_cluster(
    home_directory: Path, arguments: argparse.Namespace, stack: contextlib.ExitStack
) -> None:
    """Start the nodes and replace dead workers until interrupted. `stack` shuts them down."""
    os.environ["RAY_TMPDIR"] = str(home_directory)
    cluster = Cluster()
    stack.callback(cluster.shutdown)
    with socket.create_server(("127.0.0.1", 0)) as probe_socket:
        port = probe_socket.getsockname()[1]
    head_options = {"include_dashboard": arguments.jobs, "dashboard_port": port}
    head_options["_system_config"] = FAST_HEALTH_CHECK_CONFIG
    head = add_node(cluster, home_directory, arguments, **head_options)

    def add_worker() -> None:
        node_home = Path(tempfile.mkdtemp(prefix="node-", dir=home_directory))
        is_simulated = arguments.gpus and not shutil.which("nvidia-smi")
        resources = {SIMULATED_GPU_RESOURCE: 1} if is_simulated else {}
        gpu_options = {"num_gpus": arguments.gpus, "resources": resources}
        add_node(cluster, node_home, arguments, runtime_env_dir_name=node_home.name, **gpu_options)

    for _ in range(arguments.nodes - 1):
        add_worker()
    variables = {name: value for name, value in os.environ.items() if name.startswith("RAY_")}
    variables |= {"RAY_ADDRESS": head.address, "RAY_API_SERVER_ADDRESS": f"http://127.0.0.1:{port}"}
    variables["RAY_AUTH_TOKEN_PATH"] = str(token_path := home_directory / "token")
    token_path.write_text(variables.pop("RAY_AUTH_TOKEN"))
    assignments = (f"{name}={shlex.quote(value)}" for name, value in variables.items())
    print("export", *assignments, flush=True)
    while True:
        time.sleep(0.5)
        for node in list(cluster.worker_nodes):
            if "raylet" in dict(node.dead_processes()):
                cluster.remove_node(node, allow_graceful=False)
        if len(cluster.worker_nodes) < arguments.nodes - 1:
            try:
                add_worker()
            except Exception as error:  # Ray raises this base class if a node dies while it starts.
                print(f"A replacement node did not start. Retrying. {error}", file=sys.stderr)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=3, help="node count, including the head")
    parser.add_argument("--cpus", type=int, default=2, help="CPUs per node")
    parser.add_argument("--gpus", type=int, default=0, help="GPUs that each worker node declares")
    parser.add_argument("--store-gb", type=float, default=1, help="object store size per node")
    parser.add_argument("--no-jobs", dest="jobs", action="store_false", help="disable the Jobs API")
    arguments = parser.parse_args()
    os.environ.setdefault("HF_HOME", constants.HF_HOME)
    with contextlib.suppress(KeyboardInterrupt), contextlib.ExitStack() as stack:
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        run_cluster(stack.enter_context(isolate_local_cluster()), arguments, stack)


if __name__ == "__main__":
    main()
