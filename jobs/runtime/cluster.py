"""Connect to the job's Ray cluster, or start a local one that is restricted to loopback."""

import contextlib
import logging
import os
import secrets
import site
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import ray
from ray._private import auto_init_hook, ray_constants, state
from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]

from triveni.cpus import count_usable_cpus


def has_external_cluster() -> bool:
    """Return whether `RAY_ADDRESS` is set, as it is under `ray job submit`."""
    return "RAY_ADDRESS" in os.environ


@contextlib.contextmanager
def isolate_local_cluster() -> Iterator[Path]:
    """Restrict a Ray head started in this context to loopback, with a token and no telemetry.

    A head queries the cloud providers' metadata servers unless its home directory contains the
    file that Ray's launcher writes. No setting disables that, so `HOME` is replaced.

    Yields:
        The temporary home directory.
    """
    with tempfile.TemporaryDirectory(prefix="triveni-", ignore_cleanup_errors=True) as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        variables = {
            "HOME": home,
            "PYTHONUSERBASE": site.getuserbase(),
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "disabled",
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            # Imports take 1 s per worker, so start workers on demand and keep idle ones for 60 s.
            "RAY_enable_worker_prestart": "0",
            "RAY_prestart_worker_first_driver": "0",
            "RAY_idle_worker_killing_time_threshold_ms": "60000",
        }
        environment, is_cluster_enabled = dict(os.environ), ray_constants.ENABLE_RAY_CLUSTER
        os.environ.update(variables)
        # Ray reads RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER at import, and the token once per process.
        ray_constants.ENABLE_RAY_CLUSTER = False
        AuthenticationTokenLoader.instance().reset_cache()
        try:
            yield Path(home)
        finally:
            ray_constants.ENABLE_RAY_CLUSTER = is_cluster_enabled
            for name in os.environ.keys() - environment.keys():
                del os.environ[name]
            os.environ.update(environment)


@contextlib.contextmanager
def connect_to_ray() -> Iterator[None]:
    """Connect to the external cluster, or else start an isolated local one. Shut down on exit."""
    # Otherwise a Ray call after the shutdown would start a head that listens on all interfaces.
    auto_init_hook.enable_auto_connect = False
    with contextlib.ExitStack() as stack:
        if has_external_cluster():
            ray.init(logging_level=logging.WARNING)
        else:
            real_home = {"HOME": str(Path.home())}
            stack.enter_context(isolate_local_cluster())
            ray.init(
                "local",
                # Ray ignores the affinity mask and nested cgroups, and rounds half a CPU to none.
                num_cpus=count_usable_cpus(),
                include_dashboard=False,
                logging_level=logging.WARNING,
                runtime_env={"env_vars": real_home},
                _node_ip_address="127.0.0.1",
            )
            os.environ.update(real_home)
        stack.callback(ray.shutdown)
        yield


def list_alive_nodes() -> list[dict[str, Any]]:
    """Return the entries of `ray.nodes()` for the nodes that are alive."""
    return [node for node in ray.nodes() if node["Alive"]]


def get_draining_node_ids() -> set[str]:
    """Return the ids of the nodes that have received a drain or preemption notice."""
    return set(state.state.get_draining_nodes())
