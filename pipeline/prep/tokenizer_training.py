"""Build each script's tokenizer from the words of the selected rows."""

import contextlib
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from triveni.errors import InputError
from triveni.pipeline.prep.directory import PrepDirectory, Summary
from triveni.pipeline.prep.row_selection import WordCounts
from triveni.pipeline.prep.row_statistics import RowStatistics
from triveni.pipeline.settings import CorpusSettings
from triveni.pipeline.source_errors import RunTasksFn
from triveni.pipeline.text.gemma_subset import GEMMA_TOKENIZER_FILE, build_subset_tokenizer
from triveni.pipeline.text.scripts import ENGLISH, LATIN, NON_SPEECH, get_script
from triveni.pipeline.text.transcript import TranscriptError
from triveni.pipeline.text.vocabulary import Vocabulary, merge_word_counts, train_tokenizer
from triveni.storage.store import Store

MAX_UNENCODABLE_FRACTION = 0.01
"""The limit for an added language's words. Each unencodable word drops its whole row."""
_RESPELL_HINT = "Respell those words."
_RETRAIN_HINT = "It is the parent's tokenizer. Set warm_start.keep_tokenizers to a list without it."


@dataclass(frozen=True)
class TokenizerBuilder:
    """Trains or inherits the tokenizers of a run, and writes them to its prep directory."""

    corpus: CorpusSettings
    prep_directory: PrepDirectory
    run_tasks: RunTasksFn
    word_counts: Mapping[str, WordCounts]
    """By stream name."""
    gemma_tokenizer: bytes | None

    def build_tokenizers(
        self,
        scripts: Sequence[str],
        parent_prep: PrepDirectory | None,
        inherited_scripts: Sequence[str],
    ) -> dict[str, bytes]:
        """Write and return the serialized tokenizer of each script.

        The parent's is used for `inherited_scripts`, and for a script with no words in this run.
        """
        inherited = parent_prep.read_tokenizers() if parent_prep else {}
        self._validate_alphabets({script: inherited[script] for script in inherited_scripts})
        if self.gemma_tokenizer is not None:
            self._gemma_file.write_bytes(self.gemma_tokenizer)
        tasks = []
        for script in scripts:
            words = self._merge_script_words(script)
            if script in inherited and (script in inherited_scripts or not words):
                self.prep_directory.get_tokenizer_file(script).write_bytes(inherited[script])
            else:
                tasks.append(self._create_task(script, words))
        self.run_tasks("Training tokenizers", tasks)
        return {s: self.prep_directory.get_tokenizer_file(s).read_bytes() for s in scripts}

    def count_pieces(
        self, tokenizers: Mapping[str, bytes], row_statistics: Mapping[str, RowStatistics]
    ) -> None:
        """Set `words` and `pieces` in each speech stream's `row_statistics`."""
        speech = [stream for stream in self.corpus.streams if stream.language != NON_SPEECH]
        known = self.corpus.known_languages
        scripts = {stream: known[stream.language].script for stream in speech}
        tasks = [
            self.prep_directory.task_cache.create_task(
                f"pieces/{stream.file_stem}",
                _count_pieces,
                {script: tokenizers[script]},
                self.word_counts[stream.name].get(script, {}),
            )
            for stream, script in scripts.items()
        ]
        for stream, counts in zip(speech, self.run_tasks("Counting pieces", tasks), strict=True):
            row_statistics[stream.name].words, row_statistics[stream.name].pieces = counts

    @property
    def _gemma_file(self) -> Store:
        """A copy of the Gemma tokenizer, for tasks on nodes that do not have the tower."""
        return self.prep_directory.task_cache.get_file(GEMMA_TOKENIZER_FILE)

    def _validate_alphabets(self, inherited: Mapping[str, bytes]) -> None:
        """Check added languages: the Latin and Arabic alphabets only cover English and Urdu."""
        for stream in self.corpus.streams:
            if not (language := self.corpus.languages.get(stream.language)):
                continue
            script = language.script
            words = self.word_counts[stream.name].get(script, Counter())
            _require_letters(stream.name, script, words, get_script(script).alphabet, _RESPELL_HINT)
            if script in inherited:
                pieces = Vocabulary({script: inherited[script]}).pieces[1:]
                _require_letters(stream.name, script, words, "".join(pieces), _RETRAIN_HINT)

    def _merge_script_words(self, script: str) -> Counter[str]:
        """Merge the counts by language. Latin words count as English in every stream."""
        by_language: defaultdict[str, Counter[str]] = defaultdict(Counter)
        for stream in self.corpus.streams:
            if counts := self.word_counts[stream.name].get(script):
                by_language[ENGLISH if script == LATIN else stream.language].update(counts)
        return merge_word_counts(list(by_language.values()), self.corpus.tokenizer.balance)

    def _create_task(self, script: str, words: Mapping[str, int]) -> Callable[[], None]:
        settings = self.corpus.tokenizer
        return self.prep_directory.task_cache.create_task(
            f"tokenizer/{script}",
            _write_tokenizer,
            script,
            words,
            settings.pieces_by_script.get(script, settings.pieces),
            "bpe" if settings.units == "bpe" else "unigram",
            self._gemma_file if settings.units == "gemma" else None,
            self.prep_directory.get_tokenizer_file(script),
        )


def select_inherited_scripts(
    parent_prep: PrepDirectory, requested_scripts: Sequence[str] | None
) -> Sequence[str]:
    """Return the scripts whose tokenizers a run inherits. None requests all of the parent's."""
    if not parent_prep.has_record(Summary):
        raise InputError(f"{parent_prep.store} has no summary.json. Specify a trained run.")
    scripts = parent_prep.load_record(Summary).scripts
    if missing := [script for script in requested_scripts or () if script not in scripts]:
        raise InputError(
            f"Cannot keep the tokenizers for {', '.join(missing)}: the parent run has only "
            f"{', '.join(scripts)}. Remove them from warm_start.keep_tokenizers."
        )
    return scripts if requested_scripts is None else requested_scripts


def _require_letters(
    stream: str, script: str, words: Counter[str], alphabet: str, remedy: str
) -> None:
    letters = set(alphabet)
    unencodable = Counter({word: n for word, n in words.items() if not letters.issuperset(word)})
    if (fraction := unencodable.total() / max(words.total(), 1)) > MAX_UNENCODABLE_FRACTION:
        missing = " ".join(sorted(set("".join(unencodable)) - letters)[:30])
        raise InputError(
            f"{fraction:.0%} of the words of {stream} have letters that the {script} tokenizer "
            f"cannot encode: {missing}. {remedy}"
        )


def _write_tokenizer(
    script: str,
    words: Mapping[str, int],
    pieces: int,
    model_type: str,
    gemma_file: Store | None,
    file: Store,
) -> None:
    if gemma_file:
        file.write_bytes(build_subset_tokenizer(script, words, pieces, gemma_file.read_bytes()))
    else:
        file.write_bytes(train_tokenizer(script, words, pieces, model_type))


def _count_pieces(tokenizers: Mapping[str, bytes], words: Mapping[str, int]) -> tuple[int, int]:
    """Return the number of encodable words, and the number of pieces that encode them."""
    vocabulary, word_count, piece_count = Vocabulary(tokenizers), 0, 0
    for word, count in words.items():
        with contextlib.suppress(TranscriptError):
            piece_count += count * len(vocabulary.encode_text(word))
            word_count += count
    return word_count, piece_count
