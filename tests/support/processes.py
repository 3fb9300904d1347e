"""Run `triveni` as a subprocess, inspect processes, and start a loopback Ray cluster."""

import contextlib
import json
import os
import shlex
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import psutil

BIN_DIRECTORY = Path(sys.executable).parent
REPOSITORY_ROOT = Path(__file__).parents[2]
TIMEOUT_SECONDS = 600


def start_triveni(*arguments, **options):
    """Start `triveni` with piped text output. `options` are passed to `Popen`."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([BIN_DIRECTORY / "triveni", *map(str, arguments)], **pipes | options)


def run_triveni(*arguments, expected_exit_code=0, **options):
    """Run `triveni`, assert its exit code, and return its standard output and standard error."""
    return wait_for_exit(start_triveni(*arguments, **options), expected_exit_code)


def wait_for_exit(process, expected_exit_code):
    """Assert the exit code and the absence of a traceback. Return `(stdout, stderr)`."""
    try:
        output, errors = process.communicate(timeout=TIMEOUT_SECONDS)
    finally:
        process.kill()
    assert process.returncode == expected_exit_code, errors
    assert "Traceback" not in errors, errors
    return output, errors


def read_jsonl(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def wait_until(condition):
    """Poll `condition` until it is true. Fail after `TIMEOUT_SECONDS`."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def get_process_tree(process):
    """Return `process` followed by all of its descendants."""
    parent = psutil.Process(process.pid)
    return [parent, *parent.children(recursive=True)]


def filter_running_processes(processes):
    def is_running(process):
        with contextlib.suppress(psutil.NoSuchProcess):
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE

    return list(filter(is_running, processes))


def get_socket_addresses(processes):
    """Return the local and remote IP addresses of the TCP sockets of `processes`."""
    pids = {process.pid for process in processes}
    sockets = [socket for socket in psutil.net_connections("tcp") if socket.pid in pids]
    addresses = (
        address for socket in sockets for address in (socket.laddr, socket.raddr) if address
    )
    return {address.ip.removeprefix("::ffff:") for address in addresses}


def kill_processes(processes):
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()


def filter_processes_by_title(processes, *title_prefixes):
    """Select by process title, which Ray sets to the worker's current task or actor."""

    def has_title(process):
        with contextlib.suppress(psutil.Error):
            return " ".join(process.cmdline()).startswith(title_prefixes)

    return list(filter(has_title, processes))


def get_latest_checkpoint_step(run_directory):
    """Return the latest committed step, or 0 if there is none."""
    manifests = run_directory.glob("checkpoints/*/manifest.json")
    return max((int(path.parent.name.removeprefix("step-")) for path in manifests), default=0)


@dataclass
class LocalCluster:
    """A running `cluster.local` process, and the environment that connects to it."""

    process: subprocess.Popen
    env: dict

    def run_shell(self, command, **variables):
        """Run `command` in the repository root, with `variables` added to the environment."""
        options = {"capture_output": True, "text": True, "timeout": TIMEOUT_SECONDS}
        env = self.env | {name: str(value) for name, value in variables.items()}
        return subprocess.run(["bash", "-ec", command], cwd=REPOSITORY_ROOT, env=env, **options)

    def submit_job(self, *entrypoint):
        return self.run_shell(
            f"ray job submit --working-dir . -- {shlex.join(map(str, entrypoint))}"
        )

    def get_node_processes(self):
        """Return one process list per node, head node first. Each list starts with the raylet."""
        processes = filter_running_processes(get_process_tree(self.process))
        raylets = [process for process in processes if process.name() == "raylet"]
        return list(map(get_process_tree, sorted(raylets, key=psutil.Process.create_time)))


@contextlib.contextmanager
def start_local_cluster(*options, **variables):
    """Run `python -m cluster.local`, with `variables` in the environment of every node."""
    env = os.environ | variables | {"PATH": f"{BIN_DIRECTORY}{os.pathsep}{os.environ['PATH']}"}
    command = [sys.executable, "-m", "cluster.local", *map(str, options)]
    with subprocess.Popen(
        command, cwd=REPOSITORY_ROOT, env=env, stdout=subprocess.PIPE, text=True
    ) as process:
        try:
            line = next(line for line in process.stdout if line.startswith("export "))
            assert get_socket_addresses(get_process_tree(process)) <= {"127.0.0.1", "::1"}
            yield LocalCluster(process, env | dict(v.split("=", 1) for v in shlex.split(line)[1:]))
        finally:
            kill_processes(processes := get_process_tree(process))
            wait_until(lambda: not filter_running_processes(processes))
    shutil.rmtree(line.partition("RAY_TMPDIR=")[2].split()[0], ignore_errors=True)
