"""Mine the loanword lexicon from the training rows that are not excluded."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from triveni.pipeline.prep.directory import Lexicon, PrepDirectory
from triveni.pipeline.prep.exclusion import Exclusion, LeakageFilter
from triveni.pipeline.prep.shard_index import IndexedShard
from triveni.pipeline.settings import LOANWORDS_LEARN, StreamSource
from triveni.pipeline.source_errors import RunTasksFn
from triveni.pipeline.text.loanwords import LoanwordCounts
from triveni.pipeline.text.scripts import ENGLISH

MIN_ENGLISH_WORD_COUNT = 2


def mine_lexicon(
    streams: Sequence[StreamSource],
    indexed_shards: Mapping[str, Sequence[IndexedShard]],
    prep_directory: PrepDirectory,
    run_tasks: RunTasksFn,
) -> Lexicon:
    """Build each language's lexicon from the streams with `loanwords: learn`.

    A gloss must be a common word in the English streams. Without any, every gloss qualifies.
    Code-mixed-only streams are skipped, since they may repeat the shards of an ordinary stream.
    """
    glossed = [s for s in streams if s.loanwords == LOANWORDS_LEARN and not s.code_mixed_only]
    if not glossed:
        return Lexicon({})
    inputs = list(dict.fromkeys([*glossed, *(s for s in streams if s.language == ENGLISH)]))
    create_task = prep_directory.task_cache.create_task
    tasks = [
        create_task(
            f"loanwords/{s.file_stem}", _count_words, indexed_shards[s.name], prep_directory
        )
        for s in inputs
    ]
    totals: dict[str, LoanwordCounts] = defaultdict(LoanwordCounts)
    for stream, (words, pairs) in zip(inputs, run_tasks("Mining loanwords", tasks), strict=True):
        totals[stream.language].merge_counts(LoanwordCounts(words, Counter(dict(pairs))))
    if english := totals.pop(ENGLISH, None):
        common = {word for word, n in english.word_counts.items() if n >= MIN_ENGLISH_WORD_COUNT}
    else:
        common = {gloss for counts in totals.values() for _, gloss in counts.gloss_counts}
    common = {word for word in common if " " not in word}
    return Lexicon({language: counts.build_lexicon(common) for language, counts in totals.items()})


def _count_words(
    shards: Sequence[IndexedShard], prep_directory: PrepDirectory
) -> tuple[Counter[str], list[tuple[tuple[str, str], int]]]:
    """Return word counts and gloss counts, the latter as a list since JSON has no tuple keys."""
    leakage_filter, counts = LeakageFilter(prep_directory.load_record(Exclusion)), LoanwordCounts()
    for entry in (entry for shard in shards for entry in shard.read_rows()):
        texts = entry.text, entry.native
        is_excluded = leakage_filter.get_drop_reason(entry.keys, texts, entry.known_duration_s)
        if not (entry.reason or is_excluded or leakage_filter.is_held_out_text(*texts)):
            counts.add_transcript(entry.transcript)
    return counts.word_counts, list(counts.gloss_counts.items())
