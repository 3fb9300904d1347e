"""Collect a language model's training sentences, excluding dev and evaluation text."""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq

from triveni.errors import InputError
from triveni.pipeline.prep.directory import Lexicon, Pins, PrepDirectory, Summary
from triveni.pipeline.prep.exclusion import Exclusion, LeakageFilter
from triveni.pipeline.settings import Source
from triveni.pipeline.text.normalization import normalize_text, protect_apostrophes
from triveni.pipeline.text.scripts import APOSTROPHE, LATIN, get_script
from triveni.pipeline.text.transcript import rewrite_loanwords
from triveni.storage.store import Store

MIN_SUBSTRING_MATCH_WORDS = 4
"""A held-out sentence of at least this many words also matches inside longer sentences."""

_SENTENCE_END = re.compile(r"""(?<=[.!?|।॥۔؟᱾᱿꯫])["'”’)]*\s+""")


class HeldOutTextIndex:
    """Index of the dev and evaluation sentences. Loanwords match in either script."""

    def __init__(self, prep_directory: PrepDirectory) -> None:
        summary = prep_directory.load_record(Summary)
        # The filter also covers the rows that prep did not copy, but only by their text digest.
        self._leakage_filter = LeakageFilter(prep_directory.load_record(Exclusion))
        lexicons = prep_directory.load_record(Lexicon).languages.values()
        self._lexicon = {native: latin for words in lexicons for native, latin in words.items()}
        self._texts_by_prefix: dict[tuple[str, ...], set[str]] = defaultdict(set)
        for clip_set in (summary.dev, *summary.eval.values()):
            for row in _read_rows(prep_directory.get_clip_files(clip_set), "text", "alternatives"):
                for form in (row["text"], *row["alternatives"]):
                    text = self._canonicalize_text(form)
                    prefix = tuple(text.split()[:MIN_SUBSTRING_MATCH_WORDS])
                    self._texts_by_prefix[prefix].add(f" {text} ")

    def is_held_out(self, sentence: str) -> bool:
        """Return whether `sentence` equals or contains a held-out sentence."""
        text = self._canonicalize_text(sentence)
        words = text.split()
        ngrams = zip(*(words[n:] for n in range(MIN_SUBSTRING_MATCH_WORDS)), strict=False)
        prefixes = self._texts_by_prefix.keys() & {tuple(words), *ngrams}
        matches = (other in f" {text} " for key in prefixes for other in self._texts_by_prefix[key])
        forms = sentence, _remove_apostrophes(sentence), text
        return any(matches) or self._leakage_filter.is_held_out_text(*forms)

    def _canonicalize_text(self, sentence: str) -> str:
        return rewrite_loanwords(_remove_apostrophes(sentence), self._lexicon)


def _remove_apostrophes(sentence: str) -> str:
    """Only added languages keep apostrophes, and the language of a `--text` line is unknown."""
    return " ".join(sentence.replace(APOSTROPHE, " ").split())


def collect_sentences(
    prep_directory: PrepDirectory,
    streams: Sequence[Source],
    text_files: Sequence[Path],
    *,
    uses_native_script: bool = False,
    training_drops: Sequence[Mapping[str, Any]] = (),
) -> tuple[list[str], dict[str, int]]:
    """Collect the distinct normalized sentences of the training transcripts and `text_files`.

    Args:
        prep_directory: The run's prep results.
        streams: The training streams.
        text_files: Additional UTF-8 text.
        uses_native_script: Whether the model is for the native output, which has no Latin.
        training_drops: The records of `drops.jsonl`.

    Returns:
        The sentences, and the number of excluded sentences by reason.
    """
    held_out, summary = HeldOutTextIndex(prep_directory), prep_directory.load_record(Summary)
    scripts = [s for s in summary.scripts if not (uses_native_script and s == LATIN)]
    alphabet = "".join(get_script(script).alphabet for script in scripts)
    unspellable = re.compile(f"[^ {alphabet}]")
    kept: dict[str, None] = {}
    excluded_counts = dict.fromkeys(("held_out", "unspellable", "repeated"), 0)

    columns = ["shard", "number", "text", "is_held_out_text", *["native"] * uses_native_script]

    def read_transcripts() -> Iterator[list[str]]:
        for stream in streams:
            copies = _find_audio_copies(prep_directory, stream, training_drops)
            for row in _read_rows([prep_directory.get_rows_file(stream)], *columns):
                if row.get("is_held_out_text") or (row.get("shard"), row.get("number")) in copies:
                    excluded_counts["held_out"] += 1
                elif row["text"]:
                    yield [row.get("native") or row["text"]]

    texts = (_read_lines(file, has_apostrophes=bool(summary.added)) for file in text_files)
    for line in itertools.chain(read_transcripts(), *texts):
        # A held-out transcript may consist of several sentences, so also match the whole line.
        is_line_held_out = len(line) > 1 and held_out.is_held_out(" ".join(line))
        for sentence in line:
            if is_line_held_out or held_out.is_held_out(sentence):
                excluded_counts["held_out"] += 1
            elif unspellable.search(sentence):
                excluded_counts["unspellable"] += 1
            elif sentence in kept:
                excluded_counts["repeated"] += 1
            else:
                kept[sentence] = None
    return list(kept), excluded_counts


def _find_audio_copies(
    prep: PrepDirectory, stream: Source, training_drops: Sequence[Mapping[str, Any]]
) -> set[tuple[int, int]]:
    """Return (shard index, row number) for each row whose audio duplicates a held-out clip."""
    shards = prep.load_record(Pins).streams[stream.name]
    shard_indexes = {shard.name: index for index, shard in enumerate(shards)}
    return {
        (shard_indexes[drop["shard"]], drop["row"])
        for drop in training_drops
        if (drop["stream"], drop["reason"]) == (stream.name, "held_out_audio")
    }


def _read_rows(files: Iterable[Store], *columns: str) -> Iterator[dict[str, Any]]:
    for path in files:
        with path.open() as file:
            for batch in pq.ParquetFile(file).iter_batches(columns=columns):
                yield from batch.to_pylist()


def _read_lines(path: Path, *, has_apostrophes: bool) -> Iterator[list[str]]:
    """Yield the normalized sentences of each line."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            for line in map(protect_apostrophes, file) if has_apostrophes else file:
                yield list(filter(None, map(normalize_text, _SENTENCE_END.split(line))))
    except OSError as error:
        raise InputError(f"Cannot read --text {path}: {error.strerror}.") from None
    except UnicodeError:
        raise InputError(f"--text {path} is not UTF-8 text. Save it as UTF-8.") from None
