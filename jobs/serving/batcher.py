"""Dynamic batching: the clips that arrive during one forward pass share the next.

A request never waits for a batch to fill, so an idle server adds no latency.
"""

import threading
from collections.abc import Callable
from concurrent.futures import Executor, Future
from typing import NamedTuple

from triveni.model.decoding.settings import Decoding
from triveni.model.inference.chunking import TRAILING_SILENCE_SAMPLES
from triveni.model.inference.recogniser import Recogniser
from triveni.model.inference.transcript import Transcript
from triveni.pipeline.batch import Samples, count_frames


class _Request(NamedTuple):
    samples: Samples
    decoding: Decoding
    future: Future[Transcript]


class Batcher:
    """Packs whole clips into forward passes, and keeps at most one pass in `executor`'s queue."""

    def __init__(
        self, recogniser: Recogniser, executor: Executor, on_batch: Callable[[int], None]
    ) -> None:
        """`executor` has one thread. `on_batch` receives the size of each batch."""
        self._recogniser, self._executor, self._on_batch = recogniser, executor, on_batch
        self._lock = threading.Lock()
        self._pending: list[_Request] = []

    def submit_clip(self, samples: Samples, decoding: Decoding) -> Future[Transcript]:
        """Queue a clip of at most `chunk_frames`. Cancelling the future removes it."""
        request = _Request(samples, decoding, Future())
        with self._lock:
            if not self._pending:
                self._executor.submit(self._run_next_batch)
            self._pending.append(request)
        return request.future

    def _run_next_batch(self) -> None:
        with self._lock:
            batch, self._pending = _select_batch(self._pending, self._recogniser.chunk_frames)
            if self._pending:
                self._executor.submit(self._run_next_batch)
        if batch := [each for each in batch if each.future.set_running_or_notify_cancel()]:
            self._on_batch(len(batch))
            self._transcribe_batch(batch)

    def _transcribe_batch(self, batch: list[_Request]) -> None:
        clips, decodings, futures = zip(*batch, strict=True)
        try:
            results = self._recogniser.transcribe_each(clips, decodings=decodings)
            for future, result in zip(futures, results, strict=True):
                if isinstance(result, Exception):
                    raise result
                future.set_result(result)
        except Exception as error:
            if len(batch) == 1:
                futures[0].set_exception(error)
                return
            for request in batch:  # Retry separately, so that only the faulty request fails.
                if not request.future.done():
                    self._transcribe_batch([request])


def _select_batch(
    requests: list[_Request], max_frames: int
) -> tuple[list[_Request], list[_Request]]:
    """Return the requests that fit `max_frames` (first fit, oldest first), and the remainder."""
    batch: list[_Request] = []
    remainder: list[_Request] = []
    free_frames = max_frames
    for request in requests:
        if request.future.cancelled():
            continue
        frame_count = count_frames(len(request.samples) + TRAILING_SILENCE_SAMPLES)
        if frame_count <= free_frames or not batch:
            batch.append(request)
            free_frames -= frame_count
        else:
            remainder.append(request)
    return batch, remainder
