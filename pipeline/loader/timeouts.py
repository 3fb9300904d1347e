"""Wait for Ray objects with a timeout that detects a hung actor or task."""

import time
from collections.abc import Callable, Sequence
from typing import Any

import ray

from triveni.errors import WorkerLostError

POLL_INTERVAL_S = 0.2


def wait_for_refs(
    object_refs: Sequence[Any],
    component_name: str,
    timeout_s: float,
    is_timeout_suspended: Callable[[], object] = lambda: False,
) -> float:
    """Wait until all `object_refs` are ready, without fetching them, and return the seconds taken.

    Args:
        object_refs: The objects to wait for.
        component_name: The subject of the error message, such as "A decode task of hi".
        timeout_s: The maximum wait.
        is_timeout_suspended: Polled while waiting. A truthy result restarts the timeout.

    Raises:
        WorkerLostError: The timeout expired.
    """
    pending, start_time = list(object_refs), time.monotonic()
    timer_start = start_time
    while pending := ray.wait(
        pending, num_returns=len(pending), timeout=POLL_INTERVAL_S, fetch_local=False
    )[1]:
        if is_timeout_suspended():
            timer_start = time.monotonic()
        elif time.monotonic() - timer_start > timeout_s:
            raise WorkerLostError(f"{component_name} did not respond within {timeout_s:g} s.")
    return time.monotonic() - start_time
