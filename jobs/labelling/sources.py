"""Detect the kind of SOURCE, list it, and partition it into the spans of each output shard."""

import glob
import logging
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from triveni.errors import InputError, format_suggestion
from triveni.jobs.config.recipe_files import load_recipe
from triveni.jobs.labelling import file_source, manifest_source, parquet_source
from triveni.jobs.labelling.options import SourceOptions
from triveni.jobs.labelling.parquet_source import ParquetSpan
from triveni.jobs.labelling.rows import LabelSource, Span
from triveni.jobs.runtime.progress import track_progress
from triveni.jobs.transcribe.inputs import MEDIA_SUFFIXES, find_inputs, is_parquet_file
from triveni.pipeline.archives import ARCHIVE_SCHEME
from triveni.pipeline.archives.terms import require_accepted_terms
from triveni.pipeline.settings import CorpusSettings
from triveni.pipeline.shards.cache import RangeCache
from triveni.pipeline.shards.listing import Shard, list_remote_files
from triveni.pipeline.text.scripts import NON_SPEECH, LanguageTable, resolve_language_code
from triveni.plural import format_count
from triveni.storage.filesystems import expand_home
from triveni.storage.store import Store

logger = logging.getLogger(__name__)

TARGET_SHARD_COUNT = 64
MIN_SHARD_WEIGHT, MAX_SHARD_WEIGHT = 128, 2048
"""Bounds on the default clips per output shard, which is the work that a preemption loses."""
_LISTING_THREADS = 8
_AUDIO_SUFFIXES = frozenset(f".{suffix}" for suffix in MEDIA_SUFFIXES)


@dataclass(frozen=True)
class SourceLister:
    """Lists SOURCE on the driver, so that its errors show before Ray and the GPUs start."""

    options: SourceOptions
    languages: LanguageTable
    """The languages of the model."""
    work_directory: Store
    """Receives the inventory of a Parquet source, and any generated or converted shards."""
    cache: RangeCache

    def list_source(self) -> LabelSource:
        """Return the spans of the source, or raise `InputError` if it is unusable."""
        options, location = self.options, self.options.location
        if options.language:
            options = replace(options, language=self._resolve_language(options.language))
        if options.stream or location.endswith((".yaml", ".yml")):
            return self._list_recipe_stream(options)
        if location.startswith((ARCHIVE_SCHEME, "synthetic://")) or location.endswith(".parquet"):
            return self._list_parquet(options)
        if "://" in location:
            files = list_remote_files(location, {".parquet", *_AUDIO_SUFFIXES})
            return self._list_files(files, options)
        path = expand_home(location)
        if path.is_dir():
            return self._list_directory(path, options)
        if path.is_file() and path.suffix.lower() not in _AUDIO_SUFFIXES:
            if is_parquet_file(path):
                return self._list_parquet(options)
            manifests = manifest_source.read_manifests(path, options)
            return manifest_source.list_manifest_source(manifests, options, self.languages)
        return self._list_files(_expand_glob(path), options)

    def _resolve_language(self, name: str) -> str:
        hint = "It must be one of the model's languages."
        if (code := resolve_language_code(name, self.languages, hint)) == NON_SPEECH:
            raise InputError(f"Cannot label the language {name!r}, which is non-speech.")
        return code

    def _list_recipe_stream(self, options: SourceOptions) -> LabelSource:
        recipe = load_recipe(options.location)
        streams = {stream.name: stream for stream in recipe.streams}
        name = options.stream or (recipe.streams[0].name if len(streams) == 1 else "")
        if name not in streams:
            hint = format_suggestion(name, streams)
            raise InputError(f"Set --stream to a stream of {options.location}. {hint}")
        options = replace(
            options, language=options.language or self._resolve_language(streams[name].language)
        )
        stream = parquet_source.build_stream(options, streams[name])
        return self._list_stream(
            CorpusSettings(seed=recipe.seed, streams=(stream,), accept_terms=recipe.accept_terms)
        )

    def _list_parquet(self, options: SourceOptions) -> LabelSource:
        return self._list_stream(CorpusSettings(streams=(parquet_source.build_stream(options),)))

    def _list_stream(self, corpus: CorpusSettings) -> LabelSource:
        require_accepted_terms([corpus])
        id_column = self.options.columns.get("id")
        return parquet_source.list_parquet_source(
            corpus, id_column, self.work_directory, self.cache, run_in_threads
        )

    def _list_files(self, files: Sequence[Shard], options: SourceOptions) -> LabelSource:
        if any(file.name.endswith(".parquet") for file in files):
            return self._list_parquet(options)
        if not (
            audio_files := [f for f in files if Path(f.name).suffix.lower() in _AUDIO_SUFFIXES]
        ):
            raise InputError(
                f"No Parquet or audio file matches {options.location}. Check the path."
            )
        return file_source.list_file_source(audio_files, options)

    def _list_directory(self, directory: Path, options: SourceOptions) -> LabelSource:
        manifests = []
        if not options.ignore_manifests:
            shard_names = glob.iglob("**/*.parquet", root_dir=directory, recursive=True)  # noqa: PTH207
            if any(shard_names):
                return self._list_parquet(options)
            manifests = manifest_source.read_manifests(directory, options)
        if not manifests:
            inputs, errors = find_inputs([str(directory)])
            if errors:
                raise InputError("\n".join(errors))
            files = (file_source.describe_local_file(i.name, str(i.relative_path)) for i in inputs)
            return file_source.list_file_source(files, options)
        source = manifest_source.list_manifest_source(manifests, options, self.languages)
        listed = {entry.resolved_audio_path for manifest in manifests for entry in manifest.entries}
        audio_paths = (p for p in directory.rglob("[!.]*") if p.suffix.lower() in _AUDIO_SUFFIXES)
        if count := sum(os.path.realpath(path) not in listed for path in audio_paths):
            logger.info(
                f"{format_count(count, 'audio file')} in {directory} will not be labelled: no "
                "manifest lists them. --ignore-manifests reads every audio file instead."
            )
        return source


def _expand_glob(pattern: Path) -> list[Shard]:
    """List one file, or the matches of a glob, named by their path below its fixed prefix."""
    if pattern.is_file():
        return [file_source.describe_local_file(str(pattern), pattern.name)]
    root = next(parent for parent in pattern.parents if not glob.has_magic(str(parent)))
    names = glob.glob(str(pattern.relative_to(root)), root_dir=root, recursive=True)  # noqa: PTH207
    return [file_source.describe_local_file(str(root / name), name) for name in sorted(names)]


def partition_spans(spans: Sequence[Span], shard_rows: int | None) -> Iterator[list[Span]]:
    """Yield the spans of each output shard. The result does not depend on the cluster."""
    default_weight = sum(span.weight for span in spans) / TARGET_SHARD_COUNT
    target_weight = shard_rows or min(max(default_weight, MIN_SHARD_WEIGHT), MAX_SHARD_WEIGHT)
    group, weight = list[Span](), 0.0
    for span in spans:
        for part in span.split_span(target_weight) if isinstance(span, ParquetSpan) else [span]:
            if group and weight + part.weight / 2 > target_weight:
                yield group
                group, weight = [], 0.0
            group.append(part)
            weight += part.weight
    if group:
        yield group


def run_in_threads(title: str, tasks: Sequence[Callable[[], Any]]) -> list[Any]:
    """Run I/O-bound tasks in this process, as a `RunTasksFn`."""
    pool = ThreadPoolExecutor(_LISTING_THREADS)
    try:
        return [future.result() for future in track_progress(title, [*map(pool.submit, tasks)])]
    finally:
        pool.shutdown(cancel_futures=True)
