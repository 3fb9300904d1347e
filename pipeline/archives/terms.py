"""Check that a recipe accepts the restricted terms of its archives, before any download."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from triveni.errors import InputError
from triveni.pipeline.archives.sets import ARCHIVE_SETS, UsageTerms
from triveni.pipeline.catalogue import SOURCE_LIST_KEYS
from triveni.pipeline.settings import CorpusSettings
from triveni.pipeline.source_errors import STREAMS, SourceEntry, list_source_entries


def require_accepted_terms(corpora: Sequence[CorpusSettings]) -> None:
    """Raise `InputError`, with the overrides that resolve it, if a source's terms are unaccepted.

    Args:
        corpora: The settings of every run in one command. The last has the user's overrides, and
            its `accept_terms` applies to all.
    """
    unaccepted: dict[UsageTerms, list[SourceEntry]] = defaultdict(list)
    for terms, entry in (pair for corpus in corpora for pair in _find_restricted_sources(corpus)):
        if terms.name not in corpora[-1].accept_terms:
            unaccepted[terms].append(entry)
    if not unaccepted:
        return
    last, entries = corpora[-1], [entry for group in unaccepted.values() for entry in group]
    accept = _format_override(last, "accept_terms", [terms.name for terms in unaccepted])
    drops = _format_override(last, "drop_streams", [s.name for key, s in entries if key == STREAMS])
    drops += _format_override(last, "drop_eval", [s.name for key, s in entries if key != STREAMS])
    lines = [
        "Some sources have restricted terms:",
        *(f"  {_join_names(s.name for _, s in e)}: {t.summary}" for t, e in unaccepted.items()),
        f"If you accept the terms, set{accept}",
        f"To continue without these sources, set{drops}",
    ]
    raise InputError("\n".join(lines))


def _find_restricted_sources(corpus: CorpusSettings) -> Iterator[tuple[UsageTerms, SourceEntry]]:
    for entry in list_source_entries(corpus, *SOURCE_LIST_KEYS):
        for url in entry.source.patterns:
            if url in ARCHIVE_SETS and (terms := ARCHIVE_SETS[url].terms):
                yield terms, entry


def _format_override(corpus: CorpusSettings, setting: str, names: Sequence[str]) -> str:
    """Format a shell-quoted override. It replaces the list, so it repeats the current items."""
    return f" '{setting}=[{_join_names([*getattr(corpus, setting), *names])}]'" if names else ""


def _join_names(names: Iterable[str]) -> str:
    return ", ".join(dict.fromkeys(names))
