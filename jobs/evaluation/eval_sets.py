"""Evaluation sets. Items hold references and audio locations; workers read the audio."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from triveni.model.scoring.rules import STANDARD_RULE, Reference
from triveni.pipeline.batch import Samples
from triveni.pipeline.prep.clips import read_clip_samples
from triveni.pipeline.text.scripts import ENGLISH, NON_SPEECH
from triveni.seeding import derive_rng, derive_seed
from triveni.storage.store import Store

PAIRS_SET_NAME = "pairs"


class EvalItem(NamedTuple):
    """One utterance to transcribe and score."""

    id: str
    speaker: str
    reference: Reference
    audio_locations: tuple[tuple[Store, int], ...]
    """The file and row index of each clip to concatenate. A spliced pair has two."""
    is_code_mixed: bool = False
    source_id: str = ""
    """The clip's id or file name in its shard, if it has one."""

    @property
    def id_fields(self) -> dict[str, str]:
        """The keys that identify the item in output files."""
        return {"id": self.id} | ({"source_id": self.source_id} if self.source_id else {})


@dataclass(frozen=True, kw_only=True)
class EvalSet:
    """The items of one evaluation set, and its scoring rule."""

    name: str
    language: str
    """A language code, or two joined by `+`."""
    licence: str
    content_digest: str
    """A digest of the source audio, which is part of the key of cached outputs."""
    items: list[EvalItem]
    unreadable_count: int = 0
    rule: str = STANDARD_RULE
    references_by_system: Mapping[str, Mapping[str, Reference]] = field(default_factory=dict)
    """By system and item id, the references of systems whose rules differ from the items'."""
    trained_key_counts: Mapping[str, int] = field(default_factory=dict)
    """By system, how many of the set's speakers or recordings it was trained on, if any."""

    @property
    def is_monolingual_speech(self) -> bool:
        """Whether the set is speech in a single language."""
        return self.language != NON_SPEECH and "+" not in self.language

    @property
    def family(self) -> str:
        """The name without the language component, such as `kathbath/noisy-known`."""
        return "/".join(p for p in self.name.split("/") if p != self.language) or self.name

    def get_reference(self, system_name: str, item: EvalItem) -> Reference:
        """Return the reference of `item` that the system `system_name` is scored against."""
        return self.references_by_system.get(system_name, {}).get(item.id, item.reference)

    def select_subset(self, max_clips: int | None, *, take_first: bool, seed: int) -> "EvalSet":
        """Keep the first `max_clips` items, or a seeded sample that contains each smaller one."""
        if take_first or not max_clips:
            return replace(self, items=self.items[:max_clips])
        shuffled_ids = sorted((item.id for item in self.items), key=partial(derive_seed, seed))
        selected_ids = set(shuffled_ids[:max_clips])
        return replace(self, items=[item for item in self.items if item.id in selected_ids])


def build_language_pair_sets(
    eval_sets: Sequence[EvalSet], pair_count: int, seed: int
) -> Iterator[EvalSet]:
    """Yield, for every two languages, a set of `pair_count` spliced pairs, half in each order."""
    pools: dict[str, list[EvalItem]] = {}
    for item in (item for s in eval_sets if s.is_monolingual_speech for item in s.items):
        if item.reference.text and not item.is_code_mixed:
            pools.setdefault(item.reference.language, []).append(item)
    for codes in itertools.combinations(sorted(pools, key=lambda c: (c == ENGLISH, c)), 2):
        language, samples = "+".join(codes), []
        for code in codes:
            order = derive_rng(seed, PAIRS_SET_NAME, language, code).permutation(len(pools[code]))
            samples.append([pools[code][index] for index in np.resize(order, pair_count)])
        name, pairs = f"{PAIRS_SET_NAME}/{language}", enumerate(zip(*samples, strict=True))
        source_sets = [eval_set for eval_set in eval_sets if eval_set.language in codes]
        yield EvalSet(
            name=name,
            language=language,
            licence="; ".join(sorted({eval_set.licence or "unknown" for eval_set in source_sets})),
            content_digest="".join(eval_set.content_digest for eval_set in source_sets),
            items=[_splice_items(f"{name}/{i}", pair, is_swapped=i % 2 > 0) for i, pair in pairs],
        )


def _splice_items(name: str, pair: tuple[EvalItem, EvalItem], *, is_swapped: bool) -> EvalItem:
    """Concatenate two items. The result has the language and speaker of `pair[0]`."""
    first, second = pair[::-1] if is_swapped else pair
    text = f"{first.reference.text} {second.reference.text}"
    reference = Reference(pair[0].reference.language, text, (), (text,))
    locations = first.audio_locations + second.audio_locations
    return EvalItem(f"{name}: {first.id} {second.id}", pair[0].speaker, reference, locations)


def read_item_audio(items: Sequence[EvalItem]) -> list[Samples]:
    """Return the samples of each item, reading each file once."""
    rows_by_file: dict[Store, set[int]] = {}
    for file, row in (location for item in items for location in item.audio_locations):
        rows_by_file.setdefault(file, set()).add(row)
    clips = {file: read_clip_samples(file, rows) for file, rows in rows_by_file.items()}
    return [np.concatenate([clips[file][row] for file, row in i.audio_locations]) for i in items]
