"""Select the rows of each batch. `Planner.plan_batch` is a pure function of its position.

The shuffle buffer is a window: rows are sampled until it holds enough audio, then shuffled and
packed. A position is a window's start and the number of its packs already served, so any position
is restored by sampling one window again.
"""

import hashlib
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from triveni.errors import InputError
from triveni.pipeline.batch import FRAME_RATE, count_frames
from triveni.pipeline.loader.packing import pack_rows
from triveni.pipeline.loader.prefetcher import PackLayout, RowPosition, StreamPrefetcher
from triveni.pipeline.loader.steering import (
    SteeringLog,
    apply_steering_factors,
    get_factors_at_window,
)
from triveni.pipeline.settings import DataSettings
from triveni.pipeline.shards.row_decoder import UNREADABLE_DROP_REASONS
from triveni.pipeline.shards.rows import DecodedRow, DroppedRow
from triveni.plural import format_count
from triveni.seeding import derive_rng

MIN_ROWS_FOR_UNREADABLE_CHECK = 200


class StreamSpec(NamedTuple):
    """A stream's sampling probability, and its size after exclusion."""

    probability: float
    row_count: int
    duration_s: float


@dataclass(frozen=True, kw_only=True)
class LoaderPosition:
    """The loader's resumable state, which each checkpoint stores."""

    window: int = 0
    """The index of the current shuffle window."""
    cursors: dict[str, int] = field(default_factory=dict)
    """The rows read from each stream before this window."""
    unreadable: dict[str, int] = field(default_factory=dict)
    """How many of those rows had missing or undecodable audio."""
    carried: tuple[RowPosition, ...] = ()
    """The previous window's leftover rows, which are queued first in this one."""
    packs_before: int = 0
    """The pack count of all earlier windows."""
    packs_served: int = 0
    """The packs of this window that earlier batches consumed."""


@dataclass(frozen=True, kw_only=True)
class PlannedBatch:
    """One step's packs, with a digest of their rows for reproducibility checks."""

    pack_layouts: list[PackLayout]
    next_blocks: list[Any]
    """In a window's first batch, handles to the blocks that the next window is expected to use."""
    frame_count: int
    digest: str
    dropped_rows: list[tuple[str, DroppedRow]]
    """Pairs of stream name and row. A window's first batch reports all of its dropped rows."""
    io_metrics: dict[str, float] = field(default_factory=dict)
    """The bytes read and seconds waited during planning, which depend on the machine."""


@dataclass(frozen=True)
class _Window:
    start: LoaderPosition
    packs: list[list[tuple[RowPosition, DecodedRow]]]
    dropped_rows: list[tuple[str, DroppedRow]]
    end: LoaderPosition


class Planner:
    """Samples, shuffles and packs rows into batches, independently of the worker count."""

    def __init__(
        self,
        prefetcher: StreamPrefetcher,
        stream_specs: Mapping[str, StreamSpec],
        data_settings: DataSettings,
        packs_per_step: int,
        seed: int,
        steering: SteeringLog | None,
    ) -> None:
        self._prefetcher = prefetcher
        self._specs = {name: spec for name, spec in stream_specs.items() if spec.probability}
        self._settings = data_settings
        self._packs_per_step = packs_per_step
        self._seed = seed
        self._steering = steering
        self._changes = steering.read_applied_changes() if steering else []
        self._window: _Window | None = None

    def plan_batch(self, position: LoaderPosition) -> tuple[PlannedBatch, LoaderPosition]:
        """Return the batch at `position`, and the position of the next batch."""
        packs: list[PackLayout] = []
        next_blocks, dropped_rows, frames, digest = [], [], 0, hashlib.sha256()
        while len(packs) < self._packs_per_step:
            window, served = self._get_window(position), position.packs_served
            if not served:
                dropped_rows += window.dropped_rows
                next_blocks = self._prefetcher.list_pending_blocks()
            taken = window.packs[served : served + self._packs_per_step - len(packs)]
            for rows in taken:
                packs.append(self._prefetcher.locate_clips(rows))
                frames += sum(count_frames(row.num_samples) for _, row in rows)
                digest.update(b"".join(row.digest for _, row in rows) + b"end of pack")
            served += len(taken)
            is_exhausted = served == len(window.packs)
            position = window.end if is_exhausted else replace(position, packs_served=served)
        batch = PlannedBatch(
            pack_layouts=packs,
            next_blocks=next_blocks,
            frame_count=frames,
            digest=digest.hexdigest()[:16],
            dropped_rows=dropped_rows,
        )
        return batch, position

    def _get_window(self, position: LoaderPosition) -> _Window:
        start = replace(position, packs_served=0)
        if not self._window or self._window.start != start:
            if self._steering and not position.packs_served:
                step = math.ceil(start.packs_before / self._packs_per_step) + 1
                self._changes = self._steering.apply_pending_requests(
                    self._changes, start.window, step
                )
            self._window = self._build_window(start)
        return self._window

    def _build_window(self, start: LoaderPosition) -> _Window:
        probabilities = self._get_probabilities(start.window)
        # The carried rows of a stream with probability 0 are deferred until it is positive again.
        leading = [position for position in start.carried if probabilities[position.stream]]
        deferred = [position for position in start.carried if not probabilities[position.stream]]
        self._prefetcher.retain_blocks(leading, self._predict_ranges(start))
        rng = derive_rng(self._seed, "window", start.window)
        reader = _WindowReader(self._prefetcher, self._specs, start)
        sampled, frames = [], 0
        stream_rng = derive_rng(self._seed, "draws", start.window)
        for stream in sample_stream_names(probabilities, stream_rng):
            sampled.append(reader.read_next_row(stream))
            frames += count_frames(sampled[-1][1].num_samples)
            if frames >= self._settings.shuffle_seconds * FRAME_RATE:
                break

        carried = ((position, self._prefetcher.get_row(position)) for position in leading)
        queue = [(position, row) for position, row in carried if isinstance(row, DecodedRow)]
        queue += [sampled[index] for index in rng.permutation(len(sampled))]
        lengths = [count_frames(row.num_samples) for _, row in queue]
        packs, leftover = pack_rows(lengths, self._settings.pack_frames)
        end = LoaderPosition(
            window=start.window + 1,
            cursors=reader.cursors,
            unreadable=reader.unreadable,
            carried=(*deferred, *(queue[index][0] for index in leftover)),
            packs_before=start.packs_before + len(packs),
        )
        self._prefetcher.retain_blocks((p for p, _ in queue), self._predict_ranges(end))
        packed_rows = [[queue[index] for index in indices] for indices in packs]
        return _Window(start, packed_rows, reader.dropped_rows, end)

    def _get_probabilities(self, window: int) -> dict[str, float]:
        planned = {name: spec.probability for name, spec in self._specs.items()}
        return apply_steering_factors(planned, get_factors_at_window(self._changes, window))

    def _predict_ranges(self, start: LoaderPosition) -> dict[str, range]:
        """Estimate the rows that a window reads from each stream, with a 3-sigma margin."""
        probabilities = {name: p for name, p in self._get_probabilities(start.window).items() if p}
        specs = self._specs
        mean_seconds = sum(
            p * specs[n].duration_s / specs[n].row_count for n, p in probabilities.items()
        )
        ranges = {}
        for name, probability in probabilities.items():
            rows = probability * self._settings.shuffle_seconds / mean_seconds
            cursor = start.cursors.get(name, 0)
            ranges[name] = range(cursor, cursor + math.ceil(1.05 * rows + 3 * math.sqrt(rows)))
        return ranges


def sample_stream_names(
    probabilities: Mapping[str, float], rng: np.random.Generator
) -> Iterator[str]:
    """Yield an infinite sequence of stream names, sampled independently."""
    names, weights = list(probabilities), list(probabilities.values())
    while True:
        yield from (names[index] for index in rng.choice(len(names), 1024, p=weights))


class _WindowReader:
    """Advances the stream cursors through one window, and rejects a stream with no usable rows."""

    def __init__(
        self, prefetcher: StreamPrefetcher, specs: Mapping[str, StreamSpec], start: LoaderPosition
    ) -> None:
        self._prefetcher = prefetcher
        self._specs = specs
        self.cursors = dict.fromkeys(specs, 0) | start.cursors
        self.unreadable = dict.fromkeys(specs, 0) | start.unreadable
        self.dropped_rows: list[tuple[str, DroppedRow]] = []

    def read_next_row(self, stream: str) -> tuple[RowPosition, DecodedRow]:
        row_count = self._specs[stream].row_count
        for _ in range(2 * row_count):  # From any cursor, this covers one complete epoch.
            row_position = RowPosition(stream, self.cursors[stream])
            row = self._prefetcher.get_row(row_position)
            read_count = self.cursors[stream] = row_position.position + 1
            if isinstance(row, DecodedRow):
                return row_position, row
            self.dropped_rows.append((stream, row))
            self.unreadable[stream] += row.reason in UNREADABLE_DROP_REASONS
            is_mostly_unreadable = 2 * self.unreadable[stream] > read_count
            if is_mostly_unreadable and read_count >= min(row_count, MIN_ROWS_FOR_UNREADABLE_CHECK):
                raise InputError(
                    f"{self.unreadable[stream]} of the first {format_count(read_count, 'clip')} of "
                    f"{stream} cannot be read, such as row {row.row} of {row.shard}. "
                    "Check columns.audio."
                )
        raise InputError(
            f"Every row in one epoch of {stream} was dropped, the last as "
            f"{self.dropped_rows[-1][1].reason}. Fix the stream, or remove it from the recipe."
        )
