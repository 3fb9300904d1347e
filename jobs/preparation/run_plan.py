"""Summarize what a prepared run will train on, per stream, and warn about its data."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any

from triveni.pipeline.loader.loader import Loader
from triveni.pipeline.loader.mixture import estimate_sampled_row_count
from triveni.pipeline.prep.directory import Summary
from triveni.pipeline.settings import CorpusSettings
from triveni.pipeline.text.scripts import NON_SPEECH
from triveni.plural import format_count

EXCLUSION_WARNING_FRACTION = 0.5


@dataclass(frozen=True, kw_only=True)
class StreamPlan:
    """One stream's size before and after filtering, and its share of the mixture."""

    stream: str
    language: str
    access: str
    """`hub` or `local`. An inaccessible stream fails prep instead."""
    rows: int
    hours_before: float
    hours: float
    estimated: bool
    drops: dict[str, int]
    share: float
    passes: float
    download_bytes: int
    """Bytes downloaded from the Hub per pass."""


@dataclass(frozen=True, kw_only=True)
class ResourceEstimate:
    """The duration and resources of a run, projected from a load test of its loader."""

    loader_frames_per_second: float
    cores: float
    gpu_frames_per_second: float
    """The assumed throughput of one GPU."""
    gpus: int
    """The GPU count that `wall_hours`, `cores_needed` and `megabits_per_second` assume."""
    trains_on_gpu: bool
    packs_per_step: int
    gpu_utilization: dict[int, float]
    """By GPU count, the mean fraction of a step during which a GPU is processing a pack."""
    wall_hours: float
    cores_needed: float
    megabits_per_second: float
    egress_bytes: float
    cache_holds_all: bool


@dataclass(frozen=True, kw_only=True)
class RunPlan:
    """A run's length and streams. Only `triveni plan` adds an `estimate`."""

    run: str
    steps: int
    streams: list[StreamPlan]
    pieces_per_word: dict[str, float]
    estimate: ResourceEstimate | None = None

    @property
    def distinct_hub_bytes(self) -> float:
        """Bytes downloaded from the Hub if the cache serves every repeated pass."""
        return sum(stream.download_bytes * min(stream.passes, 1) for stream in self.streams)

    @property
    def total_hub_bytes(self) -> float:
        """Bytes downloaded from the Hub if every pass downloads again."""
        return sum(stream.download_bytes * stream.passes for stream in self.streams)

    def to_records(self) -> Iterator[dict[str, Any]]:
        """Yield one JSON record per stream, then one for the whole run."""
        yield from ({"run": self.run} | asdict(stream) for stream in self.streams)
        totals = {"run": self.run, "steps": self.steps, "pieces_per_word": self.pieces_per_word}
        yield totals | (asdict(self.estimate) if self.estimate else {})


def build_run_plan(run_name: str, loader: Loader) -> RunPlan:
    """Compute the plan from the prep statistics and sampling probabilities of `loader`."""
    statistics = loader.prep_directory.load_record(Summary).streams
    shares = {name: spec.probability for name, spec in loader.compute_stream_specs().items()}
    sampled_row_count = estimate_sampled_row_count(shares, statistics, loader.total_audio_seconds)
    streams, token_counts = [], dict[str, tuple[int, int]]()
    for source in loader.corpus.streams:
        stats, share = statistics[source.name], shares[source.name]
        on_hub = any(shard.is_on_hub for shard in loader.pinned_shards.streams[source.name])
        streams.append(
            StreamPlan(
                stream=source.name,
                language=source.language,
                access="hub" if on_hub else "local",
                rows=stats.rows,
                hours_before=stats.seconds_before / 3600,
                hours=stats.seconds / 3600,
                estimated=stats.estimated,
                drops=stats.drops,
                share=share,
                passes=share and share * sampled_row_count / stats.rows,
                download_bytes=stats.download_bytes * on_hub,
            )
        )
        pieces, words = token_counts.get(source.language, (0, 0))
        token_counts[source.language] = pieces + stats.pieces, words + stats.words
    ratios = {code: pieces / words for code, (pieces, words) in token_counts.items() if words}
    return RunPlan(run=run_name, steps=loader.step_count, streams=streams, pieces_per_word=ratios)


def list_data_warnings(corpus: CorpusSettings, summary: Summary) -> Iterator[str]:
    """Yield a message for each problem with the data that does not stop the run."""
    for name, stats in summary.streams.items():
        if not stats.rows:
            yield f"{name} has no usable row, and will not be sampled."
        elif (excluded := 1 - stats.seconds / stats.seconds_before) > EXCLUSION_WARNING_FRACTION:
            yield f"{name} loses {excluded:.0%} of its hours to exclusion, and is sampled less."
    non_speech = {s.name for s in (*corpus.streams, *corpus.eval) if s.language == NON_SPEECH}
    sets = {"The dev set": summary.dev} | summary.eval
    unknown = {name: stats.unknown_speaker_rows for name, stats in summary.streams.items()}
    for name, count in [*unknown.items(), *((n, s.unknown_speaker_clips) for n, s in sets.items())]:
        if count and name not in non_speech:
            rows = format_count(count, "row")
            yield f"{name} has {rows} with no speaker id, so it is not speaker-disjoint."
    for name, clips in sets.items():
        if clips.unreadable:
            unreadable = format_count(clips.unreadable, "unreadable clip")
            yield f"{name} has {unreadable}, scored with an empty hypothesis."
    yield from summary.notes
    if not summary.dev.clips:
        yield "No speaker could be held out for a dev set, so the last step will be exported."
