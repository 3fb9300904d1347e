"""The sequence of preparation steps. Each step is a list of independent tasks for `run_tasks`.

A resumed prep repeats every step, using the cached results of the finished tasks. The exclusion
list therefore grows as it did before, and each task reads the same inputs.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from triveni.pipeline.archives.download import remove_partial_files
from triveni.pipeline.audio import DECODER_VERSION
from triveni.pipeline.prep.clips import (
    ClipCopyResult,
    build_clip_set,
    copy_dev_clips,
    copy_eval_clips,
)
from triveni.pipeline.prep.dev_split import DevSelection, select_dev_clips
from triveni.pipeline.prep.diagnostics import build_notes
from triveni.pipeline.prep.directory import (
    ClipSet,
    Inventory,
    Lexicon,
    Pins,
    PrepDirectory,
    Summary,
)
from triveni.pipeline.prep.eval_index import (
    EvalSetIndex,
    index_eval_shard,
    require_no_training_overlap,
    select_scored_rows,
)
from triveni.pipeline.prep.exclusion import Exclusion
from triveni.pipeline.prep.lexicon import mine_lexicon
from triveni.pipeline.prep.row_metadata import ColumnStatistics
from triveni.pipeline.prep.row_selection import WordCounts, select_rows
from triveni.pipeline.prep.row_statistics import RowStatistics
from triveni.pipeline.prep.shard_index import IndexedShard, index_shard
from triveni.pipeline.prep.tokenizer_training import TokenizerBuilder
from triveni.pipeline.settings import CorpusSettings
from triveni.pipeline.shards.cache import RangeCache
from triveni.pipeline.shards.listing import Shard
from triveni.pipeline.source_errors import (
    ALSO_EXCLUDE,
    EVAL,
    STREAMS,
    RunTasksFn,
    SourceEntry,
    SourceErrorCollector,
    list_source_entries,
)
from triveni.pipeline.text.added_languages import merge_parent_languages, sort_model_languages
from triveni.pipeline.text.scripts import LANGUAGES, LATIN, NON_SPEECH, LanguageTable
from triveni.plural import format_count
from triveni.storage.store import Store

IndexedShardsByStream = Mapping[str, list[IndexedShard]]
EvalIndexesBySource = Mapping[SourceEntry, list[EvalSetIndex]]


@dataclass(frozen=True, kw_only=True)
class DataPreparer:
    """Indexes the pinned shards, copies held-out clips, selects rows and builds tokenizers."""

    corpus: CorpusSettings
    inventory: Inventory
    pins: Pins
    prep_directory: PrepDirectory
    cache: RangeCache
    run_tasks: RunTasksFn
    parent_prep: PrepDirectory | None = None
    """The prep directory of the run whose weights this run starts from."""
    keep_tokenizers: Sequence[str] = ()
    """The scripts whose tokenizers are copied from the parent."""
    gemma_tokenizer: bytes | None = None
    """The Gemma tokenizer file's content, with `tokenizer.units: gemma`."""

    def prepare_data(self) -> Summary:
        """Run every step. The summary is written last, and marks the directory as complete."""
        languages = self._resolve_languages()
        indexed, eval_indexes, column_stats = self._index_sources()
        parent = self.parent_prep
        inherited = [parent.load_record(Exclusion).normalize_keys()] if parent else []
        exclusions = (index.to_exclusion() for parts in eval_indexes.values() for index in parts)
        self.prep_directory.save_record(Exclusion.from_union([*inherited, *exclusions]))
        selections = self._select_dev_clips(indexed)
        self._extend_exclusion(selection.to_exclusion() for selection in selections.values())
        lexicon = self._mine_lexicon(indexed)

        eval_sets = self._copy_eval_clips(eval_indexes, lexicon)
        eval_copies = [part for parts in eval_sets.values() for part in parts]
        dev_copies = self._copy_dev_clips(selections, eval_copies)
        self._extend_exclusion(
            Exclusion(audio_ids=part.audio_ids) for part in eval_copies + dev_copies
        )
        row_stats, words = self._select_rows(indexed)

        # Latin is the last script, so the ids of a native output are the first ones.
        native_scripts = (each.script for each in languages.values() if each.script != LATIN)
        scripts = [*dict.fromkeys(native_scripts), LATIN]
        builder = TokenizerBuilder(
            self.corpus, self.prep_directory, self.run_tasks, words, self.gemma_tokenizer
        )
        tokenizers = builder.build_tokenizers(scripts, parent, self.keep_tokenizers)
        builder.count_pieces(tokenizers, row_stats)
        summary = Summary(
            languages=list(languages),
            added={code: each for code, each in languages.items() if code not in LANGUAGES},
            scripts=scripts,
            streams=row_stats,
            dev=build_clip_set(dev_copies),
            eval={s.name: build_clip_set(p) for (kind, s), p in eval_sets.items() if kind == EVAL},
            notes=build_notes(column_stats, lexicon, row_stats),
            decoder_version=DECODER_VERSION,
        )
        for name in ("", *self.prep_directory.store.list_children()):
            remove_partial_files(self.prep_directory.store / name)
        self.prep_directory.save_record(summary)
        return summary

    def copy_eval_sets(self, lexicon: Lexicon) -> dict[str, tuple[ClipSet, set[str]]]:
        """Copy only the evaluation sets, and return each one's clips and split keys by name."""
        _, eval_indexes, _ = self._index_sources()
        copies = self._copy_eval_clips(eval_indexes, lexicon)
        return {
            entry.source.name: (
                build_clip_set(copies[entry]),
                {key for index in parts for keys in index.keys for key in keys},
            )
            for entry, parts in eval_indexes.items()
        }

    def _resolve_languages(self) -> LanguageTable:
        """Return the languages of the streams and of the parent, in model order."""
        codes, inherited = {stream.language for stream in self.corpus.streams}, {}
        if self.parent_prep:
            summary = self.parent_prep.load_record(Summary)
            codes, inherited = codes.union(summary.languages), summary.added
        known_languages = merge_parent_languages(inherited, self.corpus.languages)
        return sort_model_languages(codes, known_languages)

    def _index_sources(
        self,
    ) -> tuple[IndexedShardsByStream, EvalIndexesBySource, dict[SourceEntry, ColumnStatistics]]:
        """Read the non-audio columns of all sources, and report all their errors together."""
        errors, corpus, cache = SourceErrorCollector(self.run_tasks), self.corpus, self.cache
        create_task, known = self.prep_directory.task_cache.create_task, corpus.known_languages
        stream_tasks: dict[SourceEntry, list[Callable[[], tuple[list[int], ColumnStatistics]]]] = {}
        eval_tasks = {}
        for stream in corpus.streams:
            entry = SourceEntry(STREAMS, stream)
            rate, stream_tasks[entry] = self.inventory.get_bytes_per_second(entry), []
            for name, shard in self._get_shards(entry).items():
                file = self._get_index_file(name)
                args = stream, rate, corpus.data, cache, shard, file, known
                stream_tasks[entry].append(create_task(f"index/{name}", index_shard, *args))
        for entry in list_source_entries(corpus, EVAL, ALSO_EXCLUDE):
            rate = self.inventory.get_bytes_per_second(entry)
            eval_tasks[entry] = [
                create_task(f"survey/{name}", index_eval_shard, entry.source, rate, cache, shard)
                for name, shard in self._get_shards(entry).items()
            ]
        indexed = errors.run_source_tasks("Indexing shards", stream_tasks)
        eval_indexes = errors.run_source_tasks("Indexing evaluation sets", eval_tasks)
        by_shard = {e: [stats for _, stats in parts] for e, parts in indexed.items()}
        by_shard |= {e: [part.findings for part in parts] for e, parts in eval_indexes.items()}
        column_stats = {e: ColumnStatistics.from_parts(parts) for e, parts in by_shard.items()}
        trained_keys = self.parent_prep.read_trained_keys() if self.parent_prep else frozenset()
        for entry, stats in column_stats.items():
            with errors.capture_errors(entry):
                stats.validate_source(entry.source)
                if entry.list_name == EVAL:
                    stats.require_no_model_labels()
                    require_no_training_overlap(eval_indexes[entry], trained_keys)
        errors.raise_errors()
        shards = {
            e.source.name: [
                IndexedShard(s, self._get_index_file(name), sizes)
                for (name, s), (sizes, _) in zip(self._get_shards(e).items(), parts, strict=True)
            ]
            for e, parts in indexed.items()
        }
        return shards, eval_indexes, column_stats

    def _select_dev_clips(self, indexed: IndexedShardsByStream) -> dict[str, DevSelection]:
        corpus, create_task = self.corpus, self.prep_directory.task_cache.create_task
        by_language: dict[str, dict[str, list[IndexedShard]]] = defaultdict(dict)
        for stream in corpus.streams:
            if not stream.code_mixed_only and stream.language != NON_SPEECH:
                by_language[stream.language][stream.name] = indexed[stream.name]
        args = self.prep_directory, self.parent_prep, corpus.dev, corpus.seed
        tasks = [
            create_task(f"draw/{code}", select_dev_clips, streams, *args)
            for code, streams in by_language.items()
        ]
        results = self.run_tasks("Choosing dev speakers", tasks)
        return {name: selection for selections in results for name, selection in selections.items()}

    def _mine_lexicon(self, indexed: IndexedShardsByStream) -> Lexicon:
        """Mine and store the lexicon. A language with no new spellings keeps its parent's."""
        mined = mine_lexicon(self.corpus.streams, indexed, self.prep_directory, self.run_tasks)
        inherited = self.parent_prep.load_record(Lexicon).languages if self.parent_prep else {}
        lexicon = Lexicon(inherited | {code: w for code, w in mined.languages.items() if w})
        self.prep_directory.save_record(lexicon)
        return lexicon

    def _copy_eval_clips(
        self, eval_indexes: EvalIndexesBySource, lexicon: Lexicon
    ) -> dict[SourceEntry, list[ClipCopyResult]]:
        errors, directory = SourceErrorCollector(self.run_tasks), self.prep_directory
        create_task = directory.task_cache.create_task
        tasks: dict[SourceEntry, list[Callable[[], ClipCopyResult]]] = {e: [] for e in eval_indexes}
        for entry, parts in eval_indexes.items():
            source = entry.source
            scored = select_scored_rows(source, parts, self.corpus.seed)
            if entry.list_name == ALSO_EXCLUDE:
                scored = [set() for _ in parts]
            for (name, shard), indices in zip(self._get_shards(entry).items(), scored, strict=True):
                file = directory.store / f"clips/{name}.parquet"
                args = source, shard, indices, lexicon.get_spellings(source), self.cache, file
                tasks[entry].append(create_task(f"copy/{name}", copy_eval_clips, *args))
        copies = errors.run_source_tasks("Copying evaluation sets", tasks)
        for entry, results in copies.items():
            row_count = sum(len(index.keys) for index in eval_indexes[entry])
            error_count = row_count - sum(len(part.audio_ids) for part in results)
            if 2 * error_count >= row_count:
                errors.error_messages[entry] = (
                    f"it has {format_count(row_count, 'clip')}, and {error_count} cannot be read. "
                    "Check its files and columns.audio."
                )
            elif entry.list_name == EVAL and not build_clip_set(results).clips:
                errors.error_messages[entry] = (
                    f"none of its {format_count(row_count, 'row')} passes `where`. Check its value."
                )
        errors.raise_errors()
        return copies

    def _copy_dev_clips(
        self, selections: Mapping[str, DevSelection], eval_copies: list[ClipCopyResult]
    ) -> list[ClipCopyResult]:
        directory, tasks = self.prep_directory, []
        ids_file = directory.task_cache.get_file("eval-audio.txt")
        ids_file.write_bytes("\n".join(i for part in eval_copies for i in part.audio_ids).encode())
        for stream in (stream for stream in self.corpus.streams if stream.name in selections):
            name, shards = f"dev-{stream.file_stem}", self.pins.streams[stream.name]
            file = directory.store / f"clips/{name}.parquet"
            args = stream, shards, selections[stream.name], directory, ids_file, self.cache, file
            tasks.append(directory.task_cache.create_task(f"copy/{name}", copy_dev_clips, *args))
        return self.run_tasks("Copying dev clips", tasks)

    def _select_rows(
        self, indexed: IndexedShardsByStream
    ) -> tuple[dict[str, RowStatistics], dict[str, WordCounts]]:
        streams, errors = self.corpus.streams, SourceErrorCollector(self.run_tasks)
        create_task = self.prep_directory.task_cache.create_task
        args = self.prep_directory, self.corpus.has_native_labels
        tasks = [
            create_task(f"select/{s.file_stem}", select_rows, s, indexed[s.name], *args)
            for s in streams
        ]
        row_stats, words = {}, {}
        for stream, result in zip(streams, self.run_tasks("Selecting rows", tasks), strict=True):
            row_stats[stream.name], words[stream.name] = result
            with errors.capture_errors(SourceEntry(STREAMS, stream)):
                row_stats[stream.name].validate_drop_counts(stream.name)
        errors.raise_errors()
        if self.parent_prep:
            self.prep_directory.save_trained_keys("(parent)", self.parent_prep.read_trained_keys())
        return row_stats, words

    def _extend_exclusion(self, additions: Iterable[Exclusion]) -> None:
        """Update the stored list, which tasks read because it is too large to send to each."""
        stored = self.prep_directory.load_record(Exclusion)
        self.prep_directory.save_record(Exclusion.from_union([stored, *additions]))

    def _get_shards(self, entry: SourceEntry) -> dict[str, Shard]:
        """Return the source's shards, by the name used for their tasks and output files."""
        stem = f"{entry.list_name}-{entry.source.file_stem}"
        return {f"{stem}-{i}": shard for i, shard in enumerate(self.pins.get_shards(entry))}

    def _get_index_file(self, name: str) -> Store:
        return self.prep_directory.task_cache.get_file(f"index/{name}.parquet")
