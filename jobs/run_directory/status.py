"""`triveni status`: read a run's progress from its directory, without a cluster."""

from dataclasses import asdict, dataclass
from typing import Any

from triveni.errors import InputError
from triveni.jobs.run_directory import monitoring
from triveni.jobs.run_directory.job_log import read_job_state
from triveni.jobs.run_directory.layout import RunDirectory
from triveni.jobs.run_directory.lock import RunLock
from triveni.jobs.run_directory.monitoring import Throughput
from triveni.jobs.run_directory.stage_status import find_next_stage, read_total_steps


@dataclass(frozen=True, kw_only=True)
class RunStatus:
    """A snapshot of a run's progress. The field names are the keys of `status --json`."""

    run: str
    """The run directory, or the pilot's while the pilot is training."""
    state: str
    """`running`, `interrupted`, `failed`, `paused` (after `plan` or `--stage`) or `done`."""
    stage: str | None
    message: str
    waiting_for: str | None
    restarts: int
    step: int
    steps: int | None
    checkpoint_step: int
    loss: float | None
    throughput: Throughput | None
    dev_step: int | None
    dev_cer: dict[str, float]
    jumps: list[monitoring.ErrorRateSpike]

    @property
    def seconds_left(self) -> float | None:
        """The estimated remaining training time, or None before the first step."""
        if self.steps and self.throughput:
            return (self.steps - self.step) * self.throughput.step_seconds
        return None

    def to_record(self) -> dict[str, Any]:
        """Return the JSON record, with the fields of `throughput` at the top level."""
        fields = asdict(self)
        flat = fields.pop("throughput") or dict.fromkeys(Throughput.__dataclass_fields__)
        jumps = [jump._asdict() for jump in self.jumps]
        return fields | flat | {"jumps": jumps, "seconds_left": self.seconds_left}


def read_status(run_directory: RunDirectory) -> RunStatus:
    """Read the status of a running or stopped run. Raise `InputError` if there is no run."""
    job_store = run_directory.find_job_directory().store
    is_running, stage = RunLock(job_store).is_held(), find_next_stage(run_directory)
    if not is_running and not run_directory.read_recipe():
        raise InputError(f"{run_directory.store} is not a run. Pass the --run directory of a job.")
    job = read_job_state(job_store)
    state = {"running": "interrupted", "ended": "paused"}.get(job.state, job.state)
    state = "running" if is_running else state if stage else "done"
    if stage == "train" and run_directory.is_training_pilot:
        run_directory = run_directory.pilot
    total_steps = read_total_steps(run_directory)
    step_log = run_directory.open_jsonl_log("steps")
    steps = step_log.get_latest_records(monitoring.THROUGHPUT_WINDOW_STEPS)
    dev = run_directory.open_jsonl_log("dev").get_records()
    return RunStatus(
        run=str(run_directory.store),
        state=state,
        stage=stage,
        message=job.message if stage and not is_running else "",
        waiting_for=job.waiting_for if is_running else None,
        restarts=job.restarts,
        step=steps[-1]["step"] if steps else 0,
        steps=total_steps,
        checkpoint_step=run_directory.checkpoints.find_latest_step(),
        loss=steps[-1]["loss"] if steps else None,
        throughput=Throughput.from_step_records(steps) if steps and total_steps else None,
        dev_step=dev[-1]["step"] if dev else None,
        dev_cer=monitoring.get_cer_by_language(dev[-1]["languages"]) if dev else {},
        jumps=monitoring.find_error_rate_spikes(dev),
    )
