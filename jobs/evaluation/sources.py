"""Load evaluation sets from a run's prep directory, or prepare them from a recipe."""

import fnmatch
from collections.abc import Sequence, Set
from dataclasses import dataclass

from triveni.errors import InputError, format_suggestion
from triveni.jobs.evaluation.eval_sets import EvalItem, EvalSet
from triveni.jobs.evaluation.profiles import ModelProfile, ReferenceRules
from triveni.jobs.preparation.inventory import build_inventory
from triveni.jobs.preparation.pins import pin_shards
from triveni.jobs.run_directory.layout import RunDirectory
from triveni.model.scoring.rules import Reference
from triveni.pipeline.audio import DECODER_VERSION
from triveni.pipeline.prep.clips import read_clip_metadata
from triveni.pipeline.prep.directory import ClipSet, Lexicon, Pins, PrepDirectory, Summary
from triveni.pipeline.prep.prepare import DataPreparer
from triveni.pipeline.prep.split_keys import ROWS_PER_BLOCK_KEY, add_normalized_keys
from triveni.pipeline.settings import CorpusSettings, Source
from triveni.pipeline.shards.cache import RangeCache
from triveni.pipeline.source_errors import RunTasksFn
from triveni.pipeline.text.transcript import is_code_mixed
from triveni.storage.store import Store, compute_sha256, compute_short_digest


def select_sources(sources: Sequence[Source], patterns: Sequence[str]) -> list[Source]:
    """Return the sources whose names match any glob in `patterns`, or all if it is empty."""
    names = [source.name for source in sources]
    if not names:
        raise InputError("There are no evaluation sets. Give --recipe one that has an `eval` list.")
    for pattern in patterns:
        if not fnmatch.filter(names, pattern):
            suggestion = format_suggestion(pattern, names)
            raise InputError(f"No evaluation set is named {pattern!r}. {suggestion}")
    return [s for s in sources if any(fnmatch.fnmatch(s.name, p) for p in patterns or "*")]


@dataclass(frozen=True, kw_only=True)
class PreparedSet:
    """A source whose clips have been copied into `prep_directory`."""

    source: Source
    prep_directory: PrepDirectory
    clip_set: ClipSet
    content_digest: str
    lexicon: Lexicon
    """The loanwords that the clips' stored alternatives were rewritten with."""
    leakage_keys: Set[str] = frozenset()
    """Speaker and recording keys beyond the one that each clip stores."""


def list_prepared_sets(run_directory: RunDirectory, sources: Sequence[Source]) -> list[PreparedSet]:
    """Return the copies of `sources` that the run's prep stage made."""
    prep = run_directory.prep
    summary, pins = prep.load_record(Summary), prep.load_record(Pins)
    lexicon = prep.load_record(Lexicon)
    return [
        PreparedSet(
            source=source,
            prep_directory=prep,
            clip_set=summary.eval[source.name],
            content_digest=_compute_content_digest(source, pins, summary.decoder_version),
            lexicon=lexicon,
        )
        for source in sources
    ]


def load_run_eval_sets(run_directory: RunDirectory, sources: Sequence[Source]) -> list[EvalSet]:
    """Load the run's evaluation sets, with the reference rules of the run's model."""
    is_native = bool((recipe := run_directory.read_recipe()) and recipe.has_native_labels)
    lexicon = run_directory.prep.load_record(Lexicon)
    rules = ReferenceRules(uses_native_script=is_native, lexicon=lexicon)
    prepared_sets = list_prepared_sets(run_directory, sources)
    return [load_eval_set(prepared_set, rules) for prepared_set in prepared_sets]


def prepare_eval_sets(
    sources: Sequence[Source], output_directory: Store, cache: RangeCache, run_tasks: RunTasksFn
) -> list[PreparedSet]:
    """Prepare sets that no run has prepared. The copy does not depend on any model."""
    corpus, lexicon = CorpusSettings(eval=tuple(sources)), Lexicon({})
    sources_digest = compute_short_digest([source.to_stored_repr() for source in sources])
    inventory_directory = PrepDirectory(output_directory / "sets" / sources_digest)
    inventory = build_inventory(corpus, inventory_directory, output_directory, cache, run_tasks)
    inventory_directory.save_record(inventory)
    pins = pin_shards(corpus, inventory)
    content_digests = [_compute_content_digest(source, pins, DECODER_VERSION) for source in sources]
    prep = PrepDirectory(inventory_directory.store / compute_short_digest(content_digests))
    preparer = DataPreparer(
        corpus=corpus,
        inventory=inventory,
        pins=pins,
        prep_directory=prep,
        cache=cache,
        run_tasks=run_tasks,
    )
    held_out = preparer.copy_eval_sets(lexicon)
    return [
        PreparedSet(
            source=source,
            prep_directory=prep,
            clip_set=held_out[source.name][0],
            content_digest=content_digest,
            lexicon=lexicon,
            leakage_keys=held_out[source.name][1],
        )
        for source, content_digest in zip(sources, content_digests, strict=True)
    ]


def load_eval_set(
    prepared_set: PreparedSet, rules: ReferenceRules, profiles: Sequence[ModelProfile] = ()
) -> EvalSet:
    """Load a set whose references follow `rules`, with overrides for each of `profiles`."""
    source, clip_set = prepared_set.source, prepared_set.clip_set
    files = prepared_set.prep_directory.get_clip_files(clip_set)
    rows = [
        (clip, clip.speaker or f"{name} {row // ROWS_PER_BLOCK_KEY}", file, row)
        for name, file in zip(clip_set.files, files, strict=True)
        for row, clip in enumerate(read_clip_metadata(file))
    ]

    def build_references(rules: ReferenceRules) -> dict[str, Reference]:
        return {c.id: rules.build_reference(c, source, prepared_set.lexicon) for c, *_ in rows}

    references, keys = build_references(rules), add_normalized_keys(key for _, key, *_ in rows)
    references_by_system: dict[str, dict[str, Reference]] = {}
    trained_key_counts: dict[str, int] = {}
    for profile in profiles:
        model_rules, trained_keys = profile.reference_rules, profile.trained_keys or frozenset()
        if model_rules != rules and (overrides := build_references(model_rules)) != references:
            references_by_system |= dict.fromkeys(profile.system_names, overrides)
        if count := len(trained_keys & (keys | prepared_set.leakage_keys)):
            trained_key_counts |= dict.fromkeys(profile.system_names, count)
    items = []
    for clip, key, file, row in rows:
        speaker = compute_sha256(key.encode())[:12]
        is_mixed = is_code_mixed(clip.text, clip.language)
        reference, locations = references[clip.id], ((file, row),)
        items.append(EvalItem(clip.id, speaker, reference, locations, is_mixed, clip.source_id))
    return EvalSet(
        name=source.name,
        language=source.language,
        licence=source.licence,
        content_digest=prepared_set.content_digest,
        items=items,
        unreadable_count=clip_set.unreadable,
        rule=source.rule,
        references_by_system=references_by_system,
        trained_key_counts=trained_key_counts,
    )


def _compute_content_digest(source: Source, pins: Pins, decoder_version: int) -> str:
    """Hash the source's audio. Parts at their defaults are omitted, to keep old digests valid."""
    shards = [shard.content_id for shard in pins.eval[source.name]]
    decoder = decoder_version > 1 and f"decoder {decoder_version}"
    optional_parts = filter(None, [source.sample_rate, decoder])
    return compute_short_digest([source.columns.audio, shards, *optional_parts])
