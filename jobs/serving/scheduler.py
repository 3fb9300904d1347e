"""Share one model fairly among short uploads, long uploads and live streams.

All inference runs on one thread, from a FIFO queue of tasks of about one forward pass each. The
queue holds at most one batch of short uploads, one chunk of one long upload, and one block of each
stream. It is therefore a round robin, in which no upload's length delays the others.
"""

import asyncio
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor

from triveni.jobs.serving.batcher import Batcher
from triveni.jobs.serving.metrics import ServerMetrics
from triveni.model.decoding.settings import Decoding
from triveni.model.inference.recogniser import Recogniser
from triveni.model.inference.transcript import Transcript, Word
from triveni.pipeline.batch import FRAME_SAMPLES, Samples


class Scheduler:
    """Cancelling a coroutine of this class discards the work that has not started."""

    def __init__(self, recogniser: Recogniser, metrics: ServerMetrics) -> None:
        self.chunk_samples = recogniser.chunk_frames * FRAME_SAMPLES
        """The capacity of one forward pass. A longer upload is a long upload."""
        self._executor = ThreadPoolExecutor(1, "inference")
        self._batcher = Batcher(recogniser, self._executor, metrics.batch_size.observe)
        self._long_upload_lock = asyncio.Lock()

    async def run_task[*Ts, T](self, function: Callable[[*Ts], T], *arguments: *Ts) -> T:
        """Call `function` on the inference thread."""
        return await asyncio.wrap_future(self._executor.submit(function, *arguments))

    async def transcribe_clip(self, samples: Samples, decoding: Decoding) -> Transcript:
        """Transcribe at most `chunk_samples`, in a forward pass shared with other requests."""
        return await asyncio.wrap_future(self._batcher.submit_clip(samples, decoding))

    async def transcribe_chunks(
        self, chunks: Iterable[Samples], recogniser: Recogniser
    ) -> Transcript:
        """Transcribe a long upload, alternating with the other long uploads after each chunk."""
        transcriber = await self.run_task(recogniser.create_transcriber)
        words: list[Word] = []
        for samples in chunks:
            async with self._long_upload_lock:
                words += await self.run_task(transcriber.append_samples, samples)
        async with self._long_upload_lock:
            words += await self.run_task(transcriber.flush_words)
        return transcriber.build_transcript(words)
