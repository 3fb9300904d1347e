"""`triveni.train`: the `train` command as a function, for scripts and notebooks."""

import contextlib
import json
import os
import shlex
import signal
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from triveni.errors import InputError
from triveni.jobs.cli.console import configure_console
from triveni.jobs.run_directory.layout import REPORT_FILE, RunDirectory
from triveni.jobs.run_directory.parent import is_training_data_known
from triveni.jobs.run_directory.request import open_requested_job
from triveni.jobs.run_directory.run_sequence import Run
from triveni.model.package.package import CONFIG_FILE

PILOT_METRIC_PREFIX = "pilot/"

_training_lock = threading.Lock()


@dataclass(frozen=True, kw_only=True)
class TrainingResult:
    """The results of a finished run."""

    run: str
    """The absolute path or the URL of the run directory."""
    package: str
    """The exported model, which `Recogniser.load` and `init_from` accept."""
    report: str
    """The HTML report."""
    exported_step: int
    """The step of the exported checkpoint, which has the lowest dev CER."""
    scores: dict[str, dict[str, Any]]
    """By evaluation set, the metrics that `triveni train --json` prints, such as `cer`."""
    leakage_checked: bool
    """False if the run descends from a package, whose training speakers are unknown."""
    steps: list[dict[str, Any]] = field(repr=False)
    """The records of `steps.jsonl`, including the steps before a resume."""
    dev: list[dict[str, Any]] = field(repr=False)
    """The records of `dev.jsonl`, each with `step`, the mean `cer` and `languages`."""


def train(
    recipe: str | os.PathLike[str] | Mapping[str, Any],
    *,
    run: str | os.PathLike[str] | None = None,
    overrides: Mapping[str, Any] | Sequence[str] = (),
    init_from: str | os.PathLike[str] | None = None,
    callback: Callable[[dict[str, float], int], object] | None = None,
    force_new_run: bool = False,
) -> TrainingResult:
    """Run every unfinished stage, as `triveni train` does. Call it again to resume.

    Args:
        recipe: The name of a built-in recipe, a YAML file, or a mapping with a file's keys.
        run: The run directory. By default, `runs/RECIPE`.
        overrides: Values by dotted key, as in `{"train.steps": 100}`, or `key=value` strings.
        init_from: The run, checkpoint, package or Hub id to fine-tune.
        callback: Called as `callback(metrics, step)` after each step, on the calling thread. An
            exception that it raises stops training with a checkpoint, and propagates.
        force_new_run: Move an existing run to `earlier/N` in its directory, and start a new one.

    Raises:
        InputError: The arguments, the recipe or the data are invalid.
        RunInterruptedError: A signal or a draining node stopped the run, which can be resumed.
    """
    if callback is not None and not callable(callback):
        raise InputError(f"callback must be a function of (metrics, step), not {callback!r}.")
    name = _encode_json(recipe) if isinstance(recipe, Mapping) else os.fspath(recipe)
    settings = json.loads(name) if isinstance(recipe, Mapping) else name
    assignments = format_overrides(overrides)
    location, parent = (os.fspath(path) if path else None for path in (run, init_from))
    # Recorded instead of `sys.argv`, which belongs to the caller and may contain credentials.
    options = [f"--{k}={v}" for k, v in {"run": location, "init-from": parent}.items() if v]
    options += ["--force-new-run"] * force_new_run
    command = shlex.join(["triveni", "train", name, *assignments, *options])

    configure_console()
    with (
        _require_single_call(),
        _restore_signal_handlers(),
        open_requested_job(
            settings, assignments, location, parent, is_new=force_new_run, command=command
        ) as job,
    ):
        from triveni.jobs.stages import runner

        run_directory = job.runs[-1].directory
        if callback is not None:
            job.on_step = MetricsReporter(run_directory, callback).report_step
        return collect_result(run_directory, runner.run_remaining_stages(job, None, None))


class MetricsReporter:
    """Passes each step to a user's callback once, with step numbers that only increase."""

    def __init__(
        self, run_directory: RunDirectory, callback: Callable[[dict[str, float], int], object]
    ) -> None:
        self._run_directory, self._callback = run_directory, callback
        self._reported_step = 0

    @cached_property
    def _pilot_step_count(self) -> int:
        pilot = self._run_directory.pilot
        return pilot.checkpoints.find_latest_step() if pilot.is_exported else 0

    def report_step(self, run: Run, step: int, metrics: dict[str, float]) -> None:
        """Number the main run's steps after its pilot's. Skip the steps that a restart repeats."""
        if run.directory == self._run_directory:
            step += self._pilot_step_count
        else:
            metrics = {PILOT_METRIC_PREFIX + name: value for name, value in metrics.items()}
        if step > self._reported_step:
            self._reported_step = step
            self._callback(metrics, step)


def format_overrides(overrides: Mapping[str, Any] | Sequence[str]) -> list[str]:
    """Return `overrides` as the `key=value` arguments of the command line."""
    if isinstance(overrides, Mapping):
        return [f"{key}={_encode_json(value)}" for key, value in overrides.items()]
    return [overrides] if isinstance(overrides, str) else list(map(str, overrides or ()))


def _encode_json(value: object) -> str:
    """Encode a recipe value, which may contain paths and NumPy values. JSON is valid YAML."""

    def convert_value(item: Any) -> Any:
        if isinstance(item, os.PathLike):
            return os.fspath(item)
        if isinstance(item, Mapping):
            return dict(item)
        if hasattr(item, "tolist"):
            return item.tolist()
        raise InputError(f"{item!r} is not a recipe value. Use a string, number, list or mapping.")

    return json.dumps(value, ensure_ascii=False, default=convert_value)


@contextlib.contextmanager
def _require_single_call() -> Iterator[None]:
    """A process has one Ray connection, and its log messages go to one run directory."""
    if not _training_lock.acquire(blocking=False):
        raise InputError(
            "triveni.train is already running in this process. Wait for it to return, or start "
            "the other run in another process."
        )
    try:
        yield
    finally:
        _training_lock.release()


@contextlib.contextmanager
def _restore_signal_handlers() -> Iterator[None]:
    """The job and Ray replace the handlers, with which a notebook could not be interrupted."""
    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                stack.callback(signal.signal, number, signal.getsignal(number) or signal.SIG_DFL)
        yield


def collect_result(run_directory: RunDirectory, scores: list[dict[str, Any]]) -> TrainingResult:
    """Combine the `scores` of a finished run with its stored logs and paths."""
    return TrainingResult(
        run=str(run_directory.store),
        package=str(run_directory.package),
        report=str(run_directory.store / REPORT_FILE),
        exported_step=(run_directory.package / CONFIG_FILE).read_json()["step"],
        scores={score["name"]: score for score in scores},
        leakage_checked=is_training_data_known(run_directory),
        steps=run_directory.open_jsonl_log("steps").get_records(),
        dev=run_directory.open_jsonl_log("dev").get_records(),
    )
