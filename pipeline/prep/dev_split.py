"""Select the dev speakers in a seeded order. All their rows are excluded from training.

If a corpus has no speaker ids, whole recordings are selected instead. Other readings of the dev
sentences are excluded too, if they are few enough. The index is read one shard at a time and only
sums are kept, so memory grows with the speaker count, not the row count.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from triveni.pipeline.prep.directory import PrepDirectory
from triveni.pipeline.prep.exclusion import (
    DEV_COPY,
    Exclusion,
    LeakageFilter,
    hash_texts,
    make_clip_signatures,
)
from triveni.pipeline.prep.shard_index import IndexedShard, IndexRow
from triveni.pipeline.prep.split_keys import is_recording_key, is_speaker_key
from triveni.pipeline.settings import DevSettings
from triveni.seeding import derive_rng, derive_seed

MAX_DEV_FRACTION = 0.2
MAX_QUOTA_RATIO = 1.5
MIN_POOL_QUOTA_RATIO = 4
MIN_POOL_BYTES = 1e9
MAX_EXCLUDED_FRACTION = 0.05
"""The fraction of a stream that may be excluded for speakers who are only partly in the pool."""
MAX_REREAD_FRACTION = 0.1
"""The fraction of a stream that may be excluded for reading a dev sentence."""
MIN_UNSEEN_FRACTION = 0.5
"""The fraction of its clips that a dev set must keep when its sentences become unseen."""

RowGroupId = tuple[int, int]
"""A shard index and a row group index."""


@dataclass(frozen=True)
class DevSelection:
    """The dev rows of one stream."""

    clips: list[tuple[int, IndexRow]]
    """Pairs of a shard index and a row."""
    has_unseen_sentences: bool = False

    def to_exclusion(self) -> Exclusion:
        """Return the keys and signatures that exclude these clips from training."""
        keys, signatures, sentences = [], [], []
        for _, row in self.clips:
            keys += row.keys
            signatures += make_clip_signatures(row.transcript, row.known_duration_s, row.keys)
            sentences += hash_texts(row.text) if self.has_unseen_sentences else []
        return Exclusion(dev_keys=keys, dev_signatures=signatures, dev_sentences=sentences)


class _Candidate(NamedTuple):
    shard: int
    group: int
    row_index: int
    unit: str
    """Its first split key. Rows with the same unit are selected together."""
    text: str
    seconds: float
    is_unseen: bool
    """Whether no earlier stage could train on its speaker or its recording."""

    @property
    def group_id(self) -> RowGroupId:
        return self.shard, self.group


@dataclass
class _StreamCandidates:
    """The usable rows of a stream that no evaluation set excludes, and their duration totals.

    Model-labelled rows are not candidates, and do not count toward the dev set's size.
    """

    shards: Sequence[IndexedShard]
    eval_filter: LeakageFilter
    trained_keys: Set[str]
    inherited_keys: Set[str]
    seconds_by_unit: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    unseen_seconds: dict[RowGroupId, float] = field(default_factory=lambda: defaultdict(float))
    inherited_groups: set[RowGroupId] = field(default_factory=set)

    def read_rows(self, shards: Iterable[int]) -> Iterator[_Candidate]:
        for shard in shards:
            columns = "group", "keys", "seconds", "estimated", "reason", "is_model_labelled"
            entries = self.shards[shard].read_columns(*columns, "text", "native")
            for index, entry in enumerate(entries):
                group, keys, seconds, is_estimated, reason, is_model_labelled, *texts = entry
                if reason or is_model_labelled:
                    continue
                duration_s = None if is_estimated else seconds
                if not self.eval_filter.get_drop_reason(keys, texts, duration_s):
                    is_unseen = self.trained_keys.isdisjoint(keys)
                    yield _Candidate(shard, group, index, keys[0], texts[0], seconds, is_unseen)

    def add_row(self, row: _Candidate) -> None:
        self.seconds_by_unit[row.unit] += row.seconds
        if row.is_unseen:
            self.unseen_seconds[row.group_id] += row.seconds
            if row.unit in self.inherited_keys:
                self.inherited_groups.add(row.group_id)

    def read_unseen_rows(self, group_ids: Set[RowGroupId]) -> Iterator[_Candidate]:
        rows = self.read_rows(sorted({shard for shard, _ in group_ids}))
        return (row for row in rows if row.is_unseen and row.group_id in group_ids)


def select_dev_clips(
    indexed_shards: Mapping[str, Sequence[IndexedShard]],
    prep_directory: PrepDirectory,
    parent_prep: PrepDirectory | None,
    settings: DevSettings,
    seed: int,
) -> dict[str, DevSelection]:
    """Select one language's dev rows, dividing its target duration among streams by their hours.

    Args:
        indexed_shards: The shards of the language's ordinary streams, by stream name.

    Returns:
        The selection of each stream that has one, by stream name.
    """
    exclusion = prep_directory.load_record(Exclusion)
    trained_keys = parent_prep.read_trained_keys() if parent_prep else frozenset()
    eval_exclusion = Exclusion(exclusion.eval_keys, eval_signatures=exclusion.eval_signatures)
    eval_filter, inherited_keys = LeakageFilter(eval_exclusion), frozenset(exclusion.dev_keys)
    streams = {
        name: _StreamCandidates(shards, eval_filter, trained_keys, inherited_keys)
        for name, shards in indexed_shards.items()
    }
    total_s = 0.0
    for stream in streams.values():
        for row in stream.read_rows(range(len(stream.shards))):
            stream.add_row(row)
            total_s += row.seconds
    hours = min(max(settings.fraction * total_s / 3600, settings.min_hours), settings.max_hours)
    if not total_s or not hours:
        return {}
    selections = {}
    for name, stream in streams.items():
        cost_s = stream.seconds_by_unit
        quota_s = min(hours * 3600 / total_s, MAX_DEV_FRACTION) * sum(cost_s.values())
        pool = _select_row_groups(stream, quota_s, seed)
        pool_seconds: dict[str, float] = defaultdict(float)
        for row in stream.read_unseen_rows(pool):
            pool_seconds[row.unit] += row.seconds
        units = _select_units(pool_seconds, cost_s, inherited_keys, quota_s, seed)
        rows = [row for row in stream.read_unseen_rows(pool) if row.unit in units]
        rows = _subsample_rows(rows, quota_s, seed)
        selection = DevSelection(_read_index_rows(rows, stream.shards))
        has_speakers = all(map(is_speaker_key, cost_s))
        if selection.clips and (has_speakers or not _excludes_most_rows(selection, stream.shards)):
            selections[name] = selection
    rereads = _measure_rereads(selections.values(), streams.values())
    return {
        name: _prefer_unseen_sentences(selection, rereads, streams[name])
        for name, selection in selections.items()
    }


def _measure_rereads(
    selections: Iterable[DevSelection], streams: Iterable[_StreamCandidates]
) -> dict[str, float]:
    """Return the seconds for which training speakers read each dev sentence."""
    dev_rows = [row for selection in selections for _, row in selection.clips]
    dev_units = {row.keys[0] for row in dev_rows}
    seconds_by_text = {row.text: 0.0 for row in dev_rows}
    for stream in streams:
        for row in stream.read_rows(range(len(stream.shards))):
            if row.text in seconds_by_text and row.unit not in dev_units:
                seconds_by_text[row.text] += row.seconds
    return seconds_by_text


def _prefer_unseen_sentences(
    selection: DevSelection, reread_s: Mapping[str, float], stream: _StreamCandidates
) -> DevSelection:
    """Keep the sentences that are cheapest to exclude from training, unless too few would remain.

    Speakers of a prompted corpus share sentences, and a dev set of those rewards memorization.
    """
    budget_s, texts = MAX_REREAD_FRACTION * sum(stream.seconds_by_unit.values()), set()
    for text in sorted({row.text for _, row in selection.clips}, key=lambda t: (reread_s[t], t)):
        if (budget_s := budget_s - reread_s[text]) >= 0:
            texts.add(text)
    clips = [(shard, row) for shard, row in selection.clips if row.text in texts]
    if len(clips) < MIN_UNSEEN_FRACTION * len(selection.clips):
        return selection
    return DevSelection(clips, has_unseen_sentences=True)


def _excludes_most_rows(selection: DevSelection, shards: Sequence[IndexedShard]) -> bool:
    """Return whether most other rows would count as copies, as in a keyword corpus without ids."""
    leakage_filter = LeakageFilter(selection.to_exclusion())
    reasons = Counter(
        leakage_filter.get_drop_reason(row.keys, (row.text, row.native), row.known_duration_s)
        for shard in shards
        for row in shard.read_rows()
        if not row.reason
    )
    return reasons[DEV_COPY] > reasons[""]


def _select_row_groups(stream: _StreamCandidates, quota_s: float, seed: int) -> set[RowGroupId]:
    """Select a small pool of row groups, since a speaker's clips may span the whole corpus."""

    def get_sort_key(group_id: RowGroupId) -> tuple[bool, int]:
        shard, group = group_id
        group_seed = derive_seed(seed, "dev pool", stream.shards[shard].shard.name, group)
        return group_id not in stream.inherited_groups, group_seed

    pool, seconds, size_bytes = set(), 0.0, 0
    for shard, group in sorted(stream.unseen_seconds, key=get_sort_key):
        if seconds < MIN_POOL_QUOTA_RATIO * quota_s or size_bytes < MIN_POOL_BYTES:
            pool.add((shard, group))
            seconds += stream.unseen_seconds[shard, group]
            size_bytes += stream.shards[shard].group_audio_bytes[group]
    return pool


def _select_units(
    seconds: Mapping[str, float],
    cost_s: Mapping[str, float],
    inherited_keys: Set[str],
    quota_s: float,
    seed: int,
) -> set[str]:
    """Select speakers or recordings. Each adds `seconds` to dev and costs training `cost_s`."""
    selected = [unit for unit in seconds if unit in inherited_keys]
    new = [unit for unit in seconds if unit not in inherited_keys]
    candidates = [*filter(is_speaker_key, new)] or [*filter(is_recording_key, new)] or new
    if len(cost_s) < 2 or not candidates:
        return set(selected)
    selected_s = sum(seconds[unit] for unit in selected)
    budget_s = max(MAX_QUOTA_RATIO * quota_s, MAX_EXCLUDED_FRACTION * sum(cost_s.values()))
    for unit in sorted(candidates, key=lambda unit: derive_seed(seed, "dev", unit)):
        is_within_limit = selected_s + seconds[unit] <= MAX_QUOTA_RATIO * quota_s
        if selected_s < quota_s and is_within_limit and cost_s[unit] <= budget_s:
            selected.append(unit)
            selected_s += seconds[unit]
            budget_s -= cost_s[unit]
    return set(selected) or {min(candidates, key=lambda unit: (cost_s[unit], unit))}


def _subsample_rows(rows: list[_Candidate], quota_s: float, seed: int) -> list[_Candidate]:
    """Subsample `rows` only if their duration far exceeds `quota_s`."""
    if (seconds := sum(row.seconds for row in rows)) <= MAX_QUOTA_RATIO * quota_s:
        return rows
    count = int(np.ceil(MAX_QUOTA_RATIO * quota_s / seconds * len(rows)))
    return [rows[i] for i in sorted(derive_rng(seed, "dev rows").permutation(len(rows))[:count])]


def _read_index_rows(
    rows: Sequence[_Candidate], shards: Sequence[IndexedShard]
) -> list[tuple[int, IndexRow]]:
    index_rows = []
    for shard in sorted({row.shard for row in rows}):
        entries = shards[shard].read_rows()
        index_rows += [(shard, entries[row.row_index]) for row in rows if row.shard == shard]
    return index_rows
