"""One SentencePiece model per script, and a vocabulary that concatenates their pieces."""

import io
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Self

from sentencepiece import SentencePieceProcessor, SentencePieceTrainer

from triveni.errors import InputError
from triveni.pipeline.text.normalization import WORD_CACHE_SIZE
from triveni.pipeline.text.scripts import FOREIGN, LATIN, detect_script, get_script
from triveni.pipeline.text.transcript import TranscriptError

BLANK_ID = 0
WORD_START = "\u2581"  # How SentencePiece writes the space before a word.

_UNKNOWN_ID = 0  # SentencePiece requires this piece. It has no id in a Vocabulary.
_MAX_WORD_CHARS = 100
_MAX_TEXT_BYTES = 16_000_000
"""SentencePiece expands every occurrence of a word, and uses 16 times that size in memory."""


def count_words(texts: Iterable[str]) -> dict[str, Counter[str]]:
    """Count the words of normalized `texts`, grouped by script."""
    words: Counter[str] = Counter()
    for text in texts:
        words.update(text.split())
    by_script: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for word, count in words.items():
        by_script[detect_script(word) or LATIN][word] = count
    by_script.pop(FOREIGN, None)
    return dict(by_script)


def merge_word_counts(language_word_counts: Sequence[Counter[str]], balance: float) -> Counter[str]:
    """Merge the counts of one script's languages, weighting each by its size ** `balance`.

    The largest keeps its counts and the others are upsampled, so that no rare word is lost.
    """
    max_size = max((words.total() for words in language_word_counts), default=0)
    merged = Counter[str]()
    for words in language_word_counts:
        size = words.total()
        merged.update(_scale_counts(words, round(max_size * (size / max_size) ** balance), size))
    return merged


def filter_encodable_words(word_counts: Mapping[str, int], alphabet: str) -> dict[str, int]:
    """Return the counts of the words that a tokenizer with `alphabet` can train on."""
    letters = set(alphabet)
    return {
        word: count
        for word, count in word_counts.items()
        if count > 0 and 0 < len(word) <= _MAX_WORD_CHARS and letters.issuperset(word)
    }


def train_tokenizer(
    script: str, word_counts: Mapping[str, int], piece_count: int, model_type: str = "unigram"
) -> bytes:
    """Train a serialized model of `piece_count` pieces, or fewer if the text is too small.

    It encodes every word in the script's alphabet, and equal counts give identical bytes. A large
    text is subsampled uniformly.
    """
    alphabet = get_script(script).alphabet
    if piece_count < (min_piece_count := len(alphabet) + len(WORD_START)):
        raise InputError(
            f"{piece_count} pieces cannot encode every {script} word. "
            f"Set tokenizer.pieces_by_script.{script} to at least {min_piece_count}."
        )

    encodable_counts = filter_encodable_words(word_counts, alphabet)
    counts = dict.fromkeys(alphabet, 1) | _subsample_counts(encodable_counts)
    model = io.BytesIO()
    SentencePieceTrainer.train(
        sentence_iterator=(f"{word}\t{count}" for word, count in sorted(counts.items())),
        input_format="tsv",
        model_writer=model,
        model_type=model_type,
        vocab_size=piece_count + 1,
        hard_vocab_limit=False,
        unk_id=_UNKNOWN_ID,
        bos_id=-1,
        eos_id=-1,
        character_coverage=1.0,
        # The default rules would alter the text: they replace a non-joiner by a space.
        normalization_rule_name="identity",
        split_by_unicode_script=False,
        split_digits=True,
        num_threads=1,  # Threads would add up the expected counts in a varying order.
        minloglevel=2,
    )
    return model.getvalue()


def _subsample_counts(counts: Mapping[str, int]) -> dict[str, int]:
    size = sum(count * (len(word.encode()) + 1) for word, count in counts.items())
    return _scale_counts(counts, min(size, _MAX_TEXT_BYTES), size)


def _scale_counts(counts: Mapping[str, int], numerator: int, denominator: int) -> dict[str, int]:
    """Resample at even intervals over the sorted words, so that rare words keep their fraction."""
    sample, input_total, output_total = {}, 0, 0
    for word, count in sorted(counts.items()):
        input_total += count
        if (target_total := input_total * numerator // denominator) > output_total:
            sample[word], output_total = target_total - output_total, target_total
    return sample


class Vocabulary:
    """Piece ids: 0 is the CTC blank, followed by one contiguous block for each script.

    Args:
        models: Serialized SentencePiece models by script, in block order.
    """

    def __init__(self, models: Mapping[str, bytes]) -> None:
        self.models = dict(models)
        self.scripts = tuple(models)
        self._tokenizers: dict[str, SentencePieceProcessor] = {}
        self._offsets: dict[str, int] = {}
        self.script_by_id = [""]
        pieces = ["<blank>"]
        for script, model in models.items():
            tokenizer = self._tokenizers[script] = _load_tokenizer(script, model)
            self._offsets[script] = len(pieces) - 1
            block = tokenizer.id_to_piece(list(range(_UNKNOWN_ID + 1, len(tokenizer))))
            pieces += block
            self.script_by_id += [script] * len(block)
        self.pieces = tuple(pieces)
        self.piece_counts = {script: self.script_by_id.count(script) for script in models}
        self._encode_word_cached = lru_cache(WORD_CACHE_SIZE)(self._encode_word)

    def __len__(self) -> int:
        return len(self.pieces)

    def __reduce__(self) -> tuple[type[Self], tuple[dict[str, bytes]]]:
        return type(self), (self.models,)

    def encode_text(self, text: str) -> tuple[int, ...]:
        """Return the ids of a normalized text. An unencodable word raises `TranscriptError`."""
        ids: list[int] = []
        for word in text.split():
            ids += self._encode_word_cached(word)
        return tuple(ids)

    def decode_ids(self, ids: Iterable[int]) -> str:
        """Return the text of `ids`, skipping blanks. A change of script starts a new word."""
        parts = []
        script = ""
        for index in ids:
            if index == BLANK_ID:
                continue
            if self.script_by_id[index] != script:
                script = self.script_by_id[index]
                parts.append(WORD_START)
            parts.append(self.pieces[index])
        return " ".join("".join(parts).replace(WORD_START, " ").split())

    def _encode_word(self, word: str) -> tuple[int, ...]:
        script = detect_script(word) or LATIN
        if script not in self._tokenizers:
            raise TranscriptError("unspellable")
        ids = self._tokenizers[script].encode(word)
        if _UNKNOWN_ID in ids:
            raise TranscriptError("unspellable")
        return tuple(self._offsets[script] + index for index in ids)


def _load_tokenizer(script: str, model: bytes) -> SentencePieceProcessor:
    tokenizer = SentencePieceProcessor()
    try:
        tokenizer.load_from_serialized_proto(model)
    except (RuntimeError, ValueError) as error:
        raise InputError(f"The {script} tokenizer is not a SentencePiece model.") from error
    return tokenizer
