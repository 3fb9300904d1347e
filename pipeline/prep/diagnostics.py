"""Warnings about properties of the data that weaken exclusion or are only known after indexing."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping

from triveni.pipeline.prep.directory import Lexicon
from triveni.pipeline.prep.row_metadata import ColumnStatistics
from triveni.pipeline.prep.row_statistics import DUPLICATE_CLIP_HINT, RowStatistics
from triveni.pipeline.settings import LOANWORDS_APPLY
from triveni.pipeline.source_errors import STREAMS, SourceEntry
from triveni.pipeline.text.scripts import NON_SPEECH
from triveni.plural import format_count

DUPLICATE_WARNING_RATIO = 0.1
MIN_UNIQUE_ID_CHARS = 12
"""Shorter speaker ids can collide between unrelated corpora."""


def build_notes(
    column_statistics: Mapping[SourceEntry, ColumnStatistics],
    lexicon: Lexicon,
    row_statistics: Mapping[str, RowStatistics],
) -> list[str]:
    """Return the warnings that are stored in `Summary.notes`."""
    speech = {e: s for e, s in column_statistics.items() if e.source.language != NON_SPEECH}
    notes = [*_check_columns(speech), *_check_languages(speech), *_check_corpora(speech)]
    for kind, source in speech:
        applies_lexicon = kind == STREAMS and source.loanwords == LOANWORDS_APPLY
        if applies_lexicon and not lexicon.get_spellings(source):
            notes.append(f"{source.name} is not rewritten: its loanword lexicon is empty.")
    for name, stats in row_statistics.items():
        if stats.model_labelled_rows:
            notes.append(
                f"{name} has {format_count(stats.model_labelled_rows, 'model-labelled row')}."
            )
        if (copy_count := stats.count_duplicates()) > DUPLICATE_WARNING_RATIO * stats.rows:
            notes.append(
                f"{name} drops {format_count(copy_count, 'row')} as copies of held-out clips, and "
                f"keeps {stats.rows:,}. {DUPLICATE_CLIP_HINT}"
            )
    return notes


def _check_columns(sources: Mapping[SourceEntry, ColumnStatistics]) -> Iterator[str]:
    for (_, source), stats in sources.items():
        issues = [
            f"{format_count(count, 'has', 'have')} the placeholder {value} for a speaker id"
            for value, count in sorted(stats.placeholders.items())
        ]
        issues += [
            f"{format_count(count, 'does', 'do')} not match {setting}"
            for setting, count in sorted(stats.unmatched.items())
        ]
        if stats.two_speaker_ids:
            subject = format_count(stats.two_speaker_ids, "has", "have")
            issues.append(f"{subject} two speaker ids, and either excludes the row")
        if issues:
            yield f"Of the {format_count(stats.rows, 'row')} of {source.name}, {'; '.join(issues)}."


def _check_languages(sources: Mapping[SourceEntry, ColumnStatistics]) -> Iterator[str]:
    languages: dict[tuple[str, str], set[str]] = defaultdict(set)
    for (_, source), stats in sources.items():
        for key in stats.speakers:
            languages[source.corpus, key].add(source.language)
    shared = Counter(corpus for (corpus, _), codes in languages.items() if len(codes) > 1)
    for corpus, count in sorted(shared.items()):
        yield (
            f"{format_count(count, 'speaker id')} of {corpus or 'the sources that name no corpus'} "
            f"{'occurs' if count == 1 else 'occur'} in several languages. "
            "Each is treated as one speaker."
        )


def _check_corpora(sources: Mapping[SourceEntry, ColumnStatistics]) -> Iterator[str]:
    train_ids: dict[str, set[str]] = defaultdict(set)
    eval_ids: dict[str, set[str]] = defaultdict(set)
    for (kind, source), stats in sources.items():
        ids = (key.removeprefix(f"speaker:{source.corpus}:") for key in stats.speakers)
        ids_by_corpus = train_ids if kind == STREAMS else eval_ids
        ids_by_corpus[source.corpus].update(
            name for name in ids if len(name) >= MIN_UNIQUE_ID_CHARS
        )
    for train_corpus, eval_corpus in itertools.product(train_ids, eval_ids):
        count = len(train_ids[train_corpus] & eval_ids[eval_corpus])
        if train_corpus != eval_corpus and count:
            yield (
                f"The evaluation corpus {eval_corpus!r} shares {format_count(count, 'speaker id')} "
                f"with the training corpus {train_corpus!r}, and these are not excluded. If they "
                "are the same speakers, set the same `corpus` in both."
            )
