"""Label the spans of one output shard: decode, cut, transcribe, score and write.

Every step is a generator, so memory holds one forward pass and one row group, whatever the length
of the recordings. A background thread reads and decodes while the model runs.
"""

import contextlib
from collections import deque
from collections.abc import Generator, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import NamedTuple

from triveni.jobs.labelling.output import LabelDirectory
from triveni.jobs.labelling.rows import SourceAudio, SourceRow, Span, UnlabelledRow
from triveni.jobs.labelling.summary import LabelSummary
from triveni.jobs.labelling.teachers import Hypothesis, LabelClipsFn, Teacher
from triveni.model.scoring.rules import STANDARD_RULE, Reference, get_scoring_rule
from triveni.model.scoring.score import Score
from triveni.model.settings import Compute
from triveni.pipeline import audio
from triveni.pipeline.audio.segmentation import split_at_pauses
from triveni.pipeline.batch import SAMPLE_RATE, Samples
from triveni.pipeline.shards.cache import RangeCache
from triveni.pipeline.shards.shard_writer import ShardRow
from triveni.pipeline.text.transcript import MAX_REFERENCE_CHARS, clean_reference

PREFETCH_CLIPS = 32


class ShardTask(NamedTuple):
    """The input of one output shard."""

    shard_index: int
    spans: Sequence[Span]


class Clip(NamedTuple):
    """A source row, or one segment of it, with its samples and their encoding."""

    row: SourceRow
    id: str
    start_s: float
    samples: Samples
    encoded: bytes


@dataclass(kw_only=True, repr=False)  # Ray prefixes each log line with a custom repr.
class LabelActor:
    """A Ray actor that loads `teacher` on first use, and writes one shard per call."""

    teacher: Teacher
    output: LabelDirectory
    cache: RangeCache
    max_seconds: float
    markup: str
    language: str | None
    """The language of every row, if they have the same one."""
    allow_compilation: bool
    compute: Compute
    _label_clips: LabelClipsFn | None = None

    def label_shard(self, task: ShardTask) -> None:
        """Write the shard of `task`. Its rows depend only on `task`, so a retry is harmless."""
        if not self._label_clips:
            self.output.require_shared_storage()
            self._label_clips = self.teacher.load_labeller(
                self.language, self.compute, allow_compilation=self.allow_compilation
            )
        summary = LabelSummary()
        items = (item for span in task.spans for item in self._read_clips(span))
        with contextlib.closing(_prefetch_items(items)) as prefetched:
            rows = self._label_items(self._label_clips, prefetched, task.shard_index, summary)
            self.output.write_shard(task.shard_index, rows, summary)

    def _read_clips(self, span: Span) -> Iterator[Clip | UnlabelledRow]:
        for item in span.read_rows(self.cache):
            yield from (
                cut_clips(item, self.max_seconds) if isinstance(item, SourceAudio) else [item]
            )

    def _label_items(
        self,
        label_clips: LabelClipsFn,
        items: Iterable[Clip | UnlabelledRow],
        shard_index: int,
        summary: LabelSummary,
    ) -> Iterator[ShardRow]:
        """Yield the output rows, and record every item in `summary`."""
        pending = deque[Clip]()

        def iterate_inputs() -> Iterator[tuple[Samples, str | None]]:
            for item in items:
                if isinstance(item, UnlabelledRow):
                    summary.unlabelled_rows.append(item)
                else:
                    pending.append(item)
                    yield item.samples, item.row.language

        for hypothesis in label_clips(iterate_inputs()):
            clip = pending.popleft()
            if hypothesis.text is None:
                detail = f"{self.teacher.name} does not support it, or its language"
                summary.unlabelled_rows.append(UnlabelledRow(clip.id, "unsupported", detail))
                continue
            score = _score_hypothesis(clip.row, hypothesis, self.markup)
            row = _build_output_row(clip, hypothesis, score)
            summary.add_row(row, score, shard_index)
            yield row


def cut_clips(source: SourceAudio, max_seconds: float) -> Iterator[Clip | UnlabelledRow]:
    """Cut a row without a transcript at its pauses. A transcript keeps its audio whole."""
    row, end_s = source.row, 0.0
    try:
        for offset, samples, is_last in split_at_pauses(
            source.blocks, audio.MAX_CLIP_SECONDS if row.text else max_seconds
        ):
            start_s, end_s = offset / SAMPLE_RATE, (offset + len(samples)) / SAMPLE_RATE
            is_whole = is_last and not offset
            if not len(samples):
                yield UnlabelledRow(row.id, "past_the_end", "it starts after its recording ends")
            elif row.text and (not is_whole or len(row.text) > MAX_REFERENCE_CHARS):
                yield UnlabelledRow(row.id, "too_long", "use `triveni align` to segment it")
                return
            else:
                encoded = (is_whole and source.encoded) or audio.encode_flac(samples)
                clip_id = row.id if is_whole else f"{row.id}@{start_s:.2f}"
                yield Clip(row, clip_id, row.start_s + start_s, samples, encoded)
    except audio.RecordingDecodeError as error:
        remainder_id = f"{row.id}@{end_s:.2f}" if end_s else row.id
        yield UnlabelledRow(remainder_id, "undecodable", str(error))


def _score_hypothesis(row: SourceRow, hypothesis: Hypothesis, markup: str) -> Score:
    """Score against the row's transcript, accepting a glossed word in either script."""
    if not row.text:
        return Score()
    language = hypothesis.language or ""
    transcript = clean_reference(row.text, language, markup)
    reference = Reference(language, transcript.text, (transcript.native,), (row.text,))
    return get_scoring_rule(STANDARD_RULE)(reference, hypothesis.text or "")


def _build_output_row(clip: Clip, hypothesis: Hypothesis, score: Score) -> ShardRow:
    row = clip.row
    return {
        "audio": {"bytes": clip.encoded, "path": clip.id},
        "text": row.text or hypothesis.text,
        "speaker_id": row.speaker,
        "recording": row.recording,
        "duration": len(clip.samples) / SAMPLE_RATE,
        "id": clip.id,
        "source_id": row.id,
        "start": clip.start_s,
        "hypothesis": hypothesis.text,
        "language": hypothesis.language,
        "confidence": hypothesis.confidence,
        "cer": score.compute_rates()["sn_cer"],
        "model_labelled": not row.text,
        "split": row.split,
        "split_keys": row.split_keys,
    }


def _prefetch_items[T](items: Iterator[T]) -> Generator[T]:
    """Yield `items`, which a background thread computes up to `PREFETCH_CLIPS` ahead."""
    pool = ThreadPoolExecutor(1)
    try:
        futures = deque(pool.submit(next, items, None) for _ in range(PREFETCH_CLIPS))
        while (item := futures.popleft().result()) is not None:
            futures.append(pool.submit(next, items, None))
            yield item
    finally:
        pool.shutdown(cancel_futures=True)
