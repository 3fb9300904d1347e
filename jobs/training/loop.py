"""The driver's training loop: steps, dev evaluations and checkpoints for one trainer group."""

import contextlib
import itertools
import logging
import statistics
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace

from ray.exceptions import RayError

from triveni.errors import TriveniError, WorkerLostError
from triveni.jobs.run_directory import monitoring
from triveni.jobs.run_directory.checkpoints import Checkpoint, TrainingState
from triveni.jobs.run_directory.job import Job
from triveni.jobs.run_directory.run_sequence import Run
from triveni.jobs.runtime.progress import open_progress_bar
from triveni.jobs.training import validation
from triveni.jobs.training.batch_prefetcher import BatchPrefetcher, PrefetchedBatch
from triveni.jobs.training.history import TrainingHistory
from triveni.jobs.training.trainer_group import TrainerGroup
from triveni.plural import format_count

logger = logging.getLogger(__name__)

FLUSH_INTERVAL_S = 10


class TrainingLoop:
    """Trains from `state` until the last step or until the trainer group must be replaced."""

    def __init__(
        self,
        run: Run,
        job: Job,
        trainers: TrainerGroup,
        prefetcher: BatchPrefetcher,
        state: TrainingState,
    ) -> None:
        self.state, self._run = state, run
        self._recipe, self._directory, self._job = run.recipe, run.directory, job
        self._trainers, self._prefetcher = trainers, prefetcher
        self._history = TrainingHistory(run.directory, state.step)
        self._first_step, self._saved_step = state.step + 1, state.step
        self._saved_at = self._flushed_at = self._stepped_at = time.monotonic()
        self._writer = ThreadPoolExecutor(1)
        self._pending_write: Future[None] = self._writer.submit(lambda: None)

    def run_steps(self, total_steps: int, last_step: int) -> int:
        """Train, checkpoint, and return the step reached.

        That is `last_step`, or an earlier checkpoint's step if more GPUs have become free.
        """
        progress_bar = open_progress_bar("Training", total_steps, self.state.step)
        with self._writer, progress_bar as advance_progress:
            while self.state.step < last_step:
                advance_progress(self._train_step(self._get_next_batch()))
                self._run_periodic_tasks(is_last=self.state.step == total_steps)
                if on_step := self._job.on_step:
                    with self._save_on_error(Exception):
                        on_step(self._run, self.state.step, self._history.get_latest_metrics())
                is_saved = self._saved_step == self.state.step
                if is_saved and self._trainers.compute_target_size() > len(self._trainers):
                    break
            self._save_and_wait()
        return self.state.step

    def _get_next_batch(self) -> PrefetchedBatch:
        with self._save_on_error(TriveniError, RayError):
            self._job.waiter.check_interrupt()
            return self._prefetcher.get_next_batch(self._job.is_waiting_for_hub)

    @contextlib.contextmanager
    def _save_on_error(self, *error_classes: type[Exception]) -> Iterator[None]:
        """Use this only between steps, when the trainers match `self.state`."""
        try:
            yield
        except error_classes:
            with contextlib.suppress(WorkerLostError):
                self._save_and_wait()
            raise

    def _train_step(self, prefetched: PrefetchedBatch) -> str:
        """Train on one batch, log the step, and return the detail text for the progress bar."""
        step, batch = self.state.step + 1, prefetched.batch
        is_first, self._job.state.waiting_for = step == self._first_step, None
        # The last trainer has the most packs, so its micro-batch size is valid for all.
        *_, report = self._trainers.call_method(
            "train_step",
            step,
            prefetched.batch_refs,
            is_slow=is_first,
            on_poll=self._prefetcher.prefetch_batch,
        )
        self._record_micro_batch_size(report.pop("micro_batch_packs"))
        skipped = self.state.skipped_in_a_row + 1 if report["skipped"] else 0
        self.state = replace(
            self.state, step=step, position=prefetched.next_position, skipped_in_a_row=skipped
        )

        seconds = time.monotonic() - self._stepped_at
        self._stepped_at += seconds
        wait_s = prefetched.wait_time_s + report.pop("fetch_seconds")
        timings = {"time": time.time(), "seconds": seconds, "data_wait": wait_s} | batch.io_metrics
        self._history.step_log.append_record(
            step=step,
            **report,
            frames=batch.frame_count,
            batch=batch.digest,
            trainers=len(self._trainers),
            first=is_first,
            **{name: round(value, 4) for name, value in timings.items()},
        )
        for stream, dropped in batch.dropped_rows:
            self._history.drop_log.append_record(step=step, stream=stream, **dropped._asdict())
        self._job.state.dropped_rows += len(batch.dropped_rows)
        return f"loss {report['loss']:.3f}, {batch.frame_count / seconds:,.0f} frames/s"

    def _record_micro_batch_size(self, packs: int) -> None:
        if packs != (previous := self.state.backend["micro_batch_packs"]):
            cause = "The GPU ran out of memory" if previous else "The GPU's memory was measured"
            logger.info(f"{cause}. The micro-batch size is now {format_count(packs, 'pack')}.")
            backend = self.state.backend | {"micro_batch_packs": packs}
            self.state = replace(self.state, backend=backend)

    def _run_periodic_tasks(self, *, is_last: bool) -> None:
        host, step = self._recipe.host, self.state.step
        if self.state.skipped_in_a_row >= self._recipe.train.max_skipped_in_a_row:
            self._save_and_wait()
            skipped_steps = format_count(self.state.skipped_in_a_row, "step")
            raise TriveniError(
                f"The gradient was not finite in the last {skipped_steps}. "
                "Resume with --precision float32, or start a new run with a lower train.lr."
            )
        if is_last or step % host.dev_steps == 0:
            self._evaluate_dev_set()
        is_checkpoint_old = time.monotonic() - self._saved_at > 60 * host.checkpoint_minutes
        is_flush_due = time.monotonic() - self._flushed_at > FLUSH_INTERVAL_S
        if is_checkpoint_old or step % host.checkpoint_steps == 0 or step == self.state.best_step:
            self._save_checkpoint()
        elif (is_flush_due or step == self._first_step) and self._pending_write.done():
            self._submit_write()

    def _evaluate_dev_set(self) -> None:
        scores_by_rank = self._trainers.call_method("score_dev_set", is_slow=True)
        scores = validation.aggregate_by_language(itertools.chain(*scores_by_rank))
        if rates := monitoring.get_cer_by_language(scores):
            step, cer = self.state.step, statistics.fmean(rates.values())
            self._history.dev_log.append_record(step=step, cer=cer, languages=scores)
            by_language = monitoring.format_error_rates(rates)
            logger.info(f"Dev CER after step {step}: {cer:.1f}% ({by_language})")
            for spike in monitoring.find_error_rate_spikes(self._history.dev_log.get_records()):
                logger.info(str(spike))
            if self.state.best_cer is None or cer <= self.state.best_cer:
                self.state = replace(self.state, best_step=step, best_cer=cer)

    def _save_checkpoint(self) -> None:
        if (step := self.state.step) == (previous_step := self._saved_step):
            return
        [snapshot] = self._trainers.call_method("serialize_state", step, rank_zero_only=True)
        checkpoint = Checkpoint(self.state, *snapshot)

        def write_checkpoint() -> None:
            self._history.write_tensorboard_events(previous_step, step)
            keep_count = self._recipe.host.keep_checkpoints
            self._directory.checkpoints.save_checkpoint(checkpoint, keep_count)

        self._submit_write(write_checkpoint)
        self._saved_step, self._saved_at = step, time.monotonic()

    def _submit_write(self, after_flush: Callable[[], None] = lambda: None) -> None:
        """Write in the background. Logs are flushed first, so that they cover every checkpoint."""
        flush_logs, step = self._history.make_flush_callback(), self.state.step

        def write_files() -> None:
            self._job.lock.check_ownership()
            flush_logs()
            after_flush()
            records = self._history.step_log.get_latest_records(monitoring.THROUGHPUT_WINDOW_STEPS)
            throughput = monitoring.Throughput.from_step_records(records)
            self._job.metrics.set_gauges(step=step, **vars(throughput), **vars(self._job.state))

        self._pending_write.result()
        self._pending_write = self._writer.submit(write_files)
        self._flushed_at = time.monotonic()

    def _save_and_wait(self) -> None:
        self._save_checkpoint()
        self._pending_write.result()
        for (stream, reason), count in self._history.count_dropped_rows():
            logger.info(f"Dropped from {stream} while training: {count} {reason}")
