"""The `logs/` directory of a run: the command history, one log per stage, and the job state."""

import contextlib
import shlex
import socket
import sys
import threading
import traceback
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from triveni import __version__
from triveni.errors import RunInterruptedError, TriveniError
from triveni.jobs.run_directory.lock import RunLock
from triveni.jobs.runtime.log_handler import attach_log_handler
from triveni.jobs.runtime.periodic import run_periodically
from triveni.jobs.runtime.retry_log import forward_retries
from triveni.storage.store import Store, check_format_version, to_json_bytes, to_jsonl_line

FORMAT = 1
FLUSH_INTERVAL_S = 5


@dataclass(kw_only=True)
class JobState:
    """The contents of `logs/job.json`, for the latest job.

    A killed job stays `running`; its stale lock shows that it has stopped.
    """

    format: int = FORMAT
    state: str = "running"
    """`running`, `ended`, `interrupted` or `failed`."""
    message: str = ""
    waiting_for: str | None = None
    restarts: int = 0
    dropped_rows: int = 0


def read_job_state(run_store: Store) -> JobState:
    """Read the latest job's state, or return the default if no job has recorded one."""
    if not (file := run_store / "logs/job.json").exists():
        return JobState()
    stored = file.read_json()
    check_format_version(file, stored["format"], FORMAT)
    return JobState(**stored)


class JobLog:
    """Buffers the log files and rewrites them whole, because an object store cannot append."""

    def __init__(self, run_store: Store, lock: RunLock) -> None:
        self.state = JobState()
        self._directory, self._lock, self._stage = run_store / "logs", lock, "prep"
        self._buffers: dict[str, bytes] = {}
        self._written: dict[str, bytes] = {}
        self._flush_lock, self._append_lock = threading.Lock(), threading.Lock()

    @contextlib.contextmanager
    def record_job(self, command_line: str | None = None) -> Iterator[None]:
        """Record the command (by default `sys.argv`), its log messages and its outcome."""
        command = {"time": _format_timestamp(), "command": command_line or shlex.join(sys.argv)}
        host = {"folder": str(Path.cwd()), "host": socket.gethostname(), "version": __version__}
        self._append_bytes("commands.jsonl", to_jsonl_line(command | host))
        self._flush_files()
        try:
            with (
                attach_log_handler(self._write_message),
                forward_retries(self._write_message),
                run_periodically(self._flush_files, FLUSH_INTERVAL_S),
            ):
                yield
            self.state.state = "ended"
        except (RunInterruptedError, KeyboardInterrupt) as interrupt:
            self._record_exit("interrupted", str(interrupt) or "Interrupted.")
            raise
        except TriveniError as error:
            self._record_exit("failed", str(error))
            raise
        except Exception:
            self._record_exit("failed", traceback.format_exc())
            raise
        finally:
            with contextlib.suppress(OSError, TriveniError):  # Do not mask the original error.
                self._flush_files()

    def begin_stage(self, stage: str) -> None:
        """Direct further messages to `logs/{stage}.log`."""
        self._stage = stage
        self._write_message(f"Stage {stage}.")

    def record_restart(self) -> None:
        """Count a restart and flush immediately, so that `status` agrees with the job's output."""
        self.state.restarts += 1
        with contextlib.suppress(OSError, TriveniError):  # The periodic flush retries.
            self._flush_files()

    def _record_exit(self, state: str, message: str) -> None:
        self.state.state, self.state.message = state, message
        self._write_message(message)

    def _write_message(self, message: str) -> None:
        line = f"{_format_timestamp()} {message}\n"
        self._append_bytes(f"{self._stage}.log", line.encode(errors="replace"))

    def _append_bytes(self, name: str, data: bytes) -> None:
        with self._append_lock:  # Workers' retries arrive on another thread.
            if name not in self._buffers:
                file = self._directory / name
                self._buffers[name] = file.read_bytes() if file.exists() else b""
            self._buffers[name] += data

    def _flush_files(self) -> None:
        with self._flush_lock:
            files = self._buffers | {"job.json": to_json_bytes(vars(self.state))}
            for name, data in files.items():
                if data != self._written.get(name):
                    self._lock.check_ownership()
                    (self._directory / name).write_bytes(data)
                    self._written[name] = data


def _format_timestamp() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")
