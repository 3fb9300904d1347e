"""Count the CPUs that this process may use. A container sees all of its host's."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

CGROUP_MEMBERSHIP_FILE = Path("/proc/self/cgroup")
CGROUP_MOUNT = Path("/sys/fs/cgroup")


def count_usable_cpus() -> int:
    """Return the size of the affinity mask or the smallest cgroup quota, rounded down to >= 1."""
    has_affinity = hasattr(os, "sched_getaffinity")
    cpu_count = len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1
    return max(min([cpu_count, *_read_cpu_quotas()]), 1)


def _read_cpu_quotas() -> Iterator[int]:
    """Yield the quotas, in whole CPUs, of this process's cgroup and of its ancestors."""
    try:
        lines = os.fsdecode(CGROUP_MEMBERSHIP_FILE.read_bytes()).splitlines()
    except OSError:
        return
    for line in lines:
        controllers, _, group_path = line.partition(":")[2].partition(":")
        if not controllers:  # cgroup v2
            mount, file_names = CGROUP_MOUNT, ["cpu.max"]
        elif "cpu" in controllers.split(","):
            mount, file_names = CGROUP_MOUNT / "cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        else:
            continue
        group = Path(group_path.lstrip("/"))
        for directory in (mount / path for path in (group, *group.parents)):
            with suppress(OSError, ValueError):  # An unlimited quota is "max" in v2, and -1 in v1.
                text = " ".join((directory / name).read_text() for name in file_names)
                quota_us, period_us = map(int, text.split())
                if quota_us > 0:
                    yield quota_us // period_us
