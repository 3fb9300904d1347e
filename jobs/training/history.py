"""The training logs: a record per step, dev evaluation and dropped row, and TensorBoard events."""

import io
from collections import Counter
from collections.abc import Callable
from typing import Any

from triveni.jobs.run_directory.layout import RunDirectory

Record = dict[str, Any]


class TrainingHistory:
    """A run's logs, truncated after `last_step` because the later steps will be trained again."""

    def __init__(self, run_directory: RunDirectory, last_step: int) -> None:
        self.step_log, self.drop_log, self.dev_log = (
            run_directory.open_jsonl_log(name, last_step) for name in ("steps", "drops", "dev")
        )
        self._event_directory = run_directory.store / "tensorboard"
        for name in self._event_directory.list_children():
            if name.endswith(".triveni") and name > _format_event_file_name(last_step):
                (self._event_directory / name).remove_path()

    def make_flush_callback(self) -> Callable[[], None]:
        """Return a function that writes the records buffered so far. Any thread may call it."""
        logs = self.step_log, self.drop_log, self.dev_log
        callbacks = [log.make_flush_callback() for log in logs]

        def flush_logs() -> None:
            for callback in callbacks:
                callback()

        return flush_logs

    def write_tensorboard_events(self, after_step: int, last_step: int) -> None:
        """Write one event file for the steps between two checkpoints, so that no step repeats."""
        dev_records = {r["step"]: r for r in self.dev_log.get_records(after_step, last_step)}
        data = _encode_events(self.step_log.get_records(after_step, last_step), dev_records)
        (self._event_directory / _format_event_file_name(after_step + 1)).write_bytes(data)

    def get_latest_metrics(self) -> dict[str, float]:
        """Return the latest step's metrics by TensorBoard tag, with its dev CER if it has one."""
        [record] = self.step_log.get_latest_records(1)
        dev_records = self.dev_log.get_records(after_step=record["step"] - 1)
        return _collect_metrics(record, next(iter(dev_records), None))

    def count_dropped_rows(self) -> list[tuple[tuple[str, str], int]]:
        """Return sorted `((stream, reason), count)` pairs."""
        drops = Counter((drop["stream"], drop["reason"]) for drop in self.drop_log.get_records())
        return sorted(drops.items())


def _format_event_file_name(first_step: int) -> str:
    return f"events.out.tfevents.{first_step:010d}.triveni"


def _collect_metrics(record: Record, dev_record: Record | None) -> dict[str, float]:
    values = {f"train/{key}": value for key, value in record.items() if key not in ("step", "time")}
    values["train/frames_per_second"] = record["frames"] / record["seconds"]
    if dev_record:
        values["dev_cer/mean"] = dev_record["cer"]
        values |= {f"dev_cer/{code}": s["cer"] for code, s in dev_record["languages"].items()}
    return {tag: float(value) for tag, value in values.items() if isinstance(value, int | float)}


def _encode_events(step_records: list[Record], dev_records: dict[int, Record]) -> bytes:
    # Imported lazily, so that the node checks can report a missing package.
    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.summary.writer.record_writer import RecordWriter

    writer = RecordWriter(buffer := io.BytesIO())
    for record in step_records:
        event = Event(step=record["step"], wall_time=record["time"])
        for tag, value in _collect_metrics(record, dev_records.get(event.step)).items():
            event.summary.value.add(tag=tag, simple_value=value)
        writer.write(event.SerializeToString())
    return buffer.getvalue()
