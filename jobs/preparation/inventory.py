"""List and inspect every source of a recipe, and report all inaccessible sources in one error."""

from collections.abc import Mapping, Sequence
from functools import partial

from triveni.jobs.synthetic import corpora
from triveni.pipeline import archives
from triveni.pipeline.catalogue import SOURCE_LIST_KEYS
from triveni.pipeline.prep.directory import Inventory, PrepDirectory
from triveni.pipeline.prep.source_inspection import inspect_source
from triveni.pipeline.settings import CorpusSettings
from triveni.pipeline.shards.cache import RangeCache
from triveni.pipeline.source_errors import (
    RunTasksFn,
    SourceEntry,
    SourceErrorCollector,
    list_source_entries,
)
from triveni.storage.store import Store


def build_inventory(
    corpus: CorpusSettings,
    prep: PrepDirectory,
    shared_store: Store,
    cache: RangeCache,
    run_tasks: RunTasksFn,
) -> Inventory:
    """Inspect the sources, generating synthetic shards and converting archives in `shared_store`.

    Archives come last, so that a missing token is reported before gigabytes are downloaded.
    """
    previous = prep.load_record(Inventory).sources if prep.has_record(Inventory) else {}
    inventory = Inventory({kind: {} for kind in SOURCE_LIST_KEYS})
    errors, archive_store = SourceErrorCollector(run_tasks), shared_store / "archives"

    def inspect_entries(entries: Sequence[SourceEntry], local_shards: Mapping[str, str]) -> None:
        tasks = {}
        for kind, source in entries:
            stored = previous.get(kind, {}).get(source.name)
            task = partial(inspect_source, source, local_shards, stored, cache)
            tasks[SourceEntry(kind, source)] = [task]
        results = errors.run_source_tasks("Opening sources", tasks)
        for (kind, source), [inspection] in results.items():
            inventory.sources[kind][source.name] = inspection

    entries = list_source_entries(corpus, *SOURCE_LIST_KEYS)
    patterns = [pattern for entry in entries for pattern in entry.source.patterns]
    local_shards = corpora.generate_shards(patterns, shared_store / "synthetic", run_tasks)
    inspect_entries([entry for entry in entries if not _get_archive_urls(entry)], local_shards)
    archived = [entry for entry in entries if _get_archive_urls(entry)]
    if errors.error_messages:
        failures = archives.check_archive_access(patterns, archive_store, run_tasks)
    else:
        converted, failures = archives.convert_archives(patterns, archive_store, run_tasks)
        if ready := [e for e in archived if _get_archive_urls(e) <= converted.keys()]:
            inspect_entries(ready, local_shards | converted)
    for url, cause in failures.items():
        for entry in (entry for entry in archived if url in entry.source.patterns):
            errors.error_messages.setdefault(entry, cause)
    errors.raise_errors()
    return inventory


def _get_archive_urls(entry: SourceEntry) -> set[str]:
    return {url for url in entry.source.patterns if url.startswith(archives.ARCHIVE_SCHEME)}
