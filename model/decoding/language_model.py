"""Load KenLM n-gram models, and score complete and partial words for the beam search."""

import bisect
import codecs
import contextlib
import itertools
import json
import math
import mmap
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from types import ModuleType
from typing import Any, Protocol, Self

from triveni.errors import InputError
from triveni.model.decoding.settings import Decoding
from triveni.model.decoding.spelling import SpellingModel
from triveni.storage.store import Store, check_format_version, to_json_bytes

LM_FORMAT_VERSION = 2
ARPA_FILE, SPELLING_FILE, WEIGHTS_FILE = "lm/model.arpa", "lm/spelling.arpa", "lm/weights.json"
BOS_TOKEN, EOS_TOKEN, UNK_TOKEN = "<s>", "</s>", "<unk>"
SPELLING_SHARE = 0.3
"""The spelling model's share in the linear interpolation with the word model."""
OOV_CHARACTER_LOG_PROB = -1.0
"""Per character of an unknown word, without a spelling model. Else many words would merge."""

_KENLM_BINARY_MAGIC = b"mmap lm "

LmState = Any


class WordScorer(Protocol):
    """Scores that the beam search adds to a hypothesis's acoustic log-probability."""

    def create_initial_state(self) -> LmState: ...

    def score_word(self, state: LmState, word: str) -> tuple[float, LmState]: ...

    def score_partial_word(self, state: LmState, partial_word: str) -> float:
        """Return an estimate for pruning. `score_word` replaces it when the word is complete."""

    def score_sentence_end(self, state: LmState) -> float: ...


@dataclass(frozen=True)
class FusionWeights:
    """A word scores `alpha * (ln P(word) + character_bonus * len(word)) + beta`."""

    alpha: float = 0.5
    beta: float = 1.0
    character_bonus: float = 0.0
    """Offsets the cost of each character, which would favour deletions."""
    blank_penalty: float = 0.0
    """Subtracted from the blank's log-probability in each frame."""


@dataclass(frozen=True)
class LanguageModel:
    """A word n-gram model for shallow fusion, interpolated with a spelling model if it has one."""

    kenlm_model: Any
    """A `kenlm.Model`."""
    unigrams: list[str]
    """The model's words, sorted. Empty if they are unknown."""
    weights: FusionWeights
    spelling: SpellingModel | None

    @classmethod
    def from_settings(cls, settings: Decoding, extra_files: Mapping[str, bytes]) -> Self:
        """Load `settings.lm`, or else the package's models and tuned weights from `extra_files`."""
        source: Path | bytes
        spelling = None
        if settings.lm:
            source, weights = Path(settings.lm), FusionWeights()
        elif ARPA_FILE in extra_files:
            record = json.loads(extra_files[WEIGHTS_FILE])
            check_format_version(Store(WEIGHTS_FILE), record.pop("format"), LM_FORMAT_VERSION)
            source, weights = extra_files[ARPA_FILE], FusionWeights(**record)
            if SPELLING_FILE in extra_files:
                with _provide_model_file(extra_files[SPELLING_FILE]) as path:
                    spelling = SpellingModel(_load_kenlm_model(path), import_kenlm().State)
        else:
            raise InputError(
                "This package has no language model. Build one with `triveni lm RUN`, or pass --lm."
            )
        try:
            with _provide_model_file(source) as path:
                kenlm_model, word_list = _load_kenlm_model(path), settings.unigrams
                words = _read_unigrams(word_list) if word_list else _extract_unigrams(path)
        except (OSError, UnicodeError):
            name = settings.lm or ARPA_FILE
            raise InputError(f"Cannot read {name}. --lm takes an ARPA or KenLM file.") from None
        overrides = {"alpha": settings.alpha, "beta": settings.beta}
        weights = replace(weights, **{k: v for k, v in overrides.items() if v is not None})
        return cls(kenlm_model, sorted(words), weights, spelling)

    def create_initial_state(self) -> LmState:
        """Return the state at the start of a sentence."""
        state = self._state_class()
        self.kenlm_model.BeginSentenceWrite(state)
        return state

    def score_word(self, state: LmState, word: str) -> tuple[float, LmState]:
        """Return the score of `word` after `state`, and the state after `word`."""
        log_prob, next_state = self._compute_log_prob(state, word)
        is_known = word in self.kenlm_model
        if self.spelling:
            spelled = math.log(SPELLING_SHARE) + self.spelling.score_word(word)
            listed = math.log(1 - SPELLING_SHARE) + log_prob if is_known else -math.inf
            log_prob = max(spelled, listed) + math.log1p(math.exp(-abs(spelled - listed)))
        elif not is_known:
            log_prob += OOV_CHARACTER_LOG_PROB * len(word)
        return self._apply_weights(log_prob, word) + self.weights.beta, next_state

    def score_sentence_end(self, state: LmState) -> float:
        """Return the score of the end-of-sentence token, which gets no bonus."""
        return self.weights.alpha * self._compute_log_prob(state, EOS_TOKEN)[0]

    def score_partial_word(self, state: LmState, partial_word: str) -> float:
        """Return the spelling model's score of `partial_word`.

        Without one, return 0 for a prefix of a known word, and else its score as an unknown word.
        """
        if self.spelling:
            return self._apply_weights(self.spelling.score_prefix(partial_word), partial_word)
        if not self.unigrams or has_prefix(self.unigrams, partial_word):
            return 0.0
        return self.score_word(state, partial_word)[0]

    def _compute_log_prob(self, state: LmState, word: str) -> tuple[float, LmState]:
        next_state = self._state_class()
        return math.log(10) * self.kenlm_model.BaseScore(state, word, next_state), next_state

    def _apply_weights(self, log_prob: float, text: str) -> float:
        return self.weights.alpha * (log_prob + self.weights.character_bonus * len(text))

    @cached_property
    def _state_class(self) -> Callable[[], LmState]:
        return import_kenlm().State


def has_prefix(sorted_texts: Sequence[str], prefix: str) -> bool:
    """Return whether any of `sorted_texts` starts with `prefix`."""
    index = bisect.bisect_left(sorted_texts, prefix)
    return index < len(sorted_texts) and sorted_texts[index].startswith(prefix)


def build_lm_files(
    arpa: bytes, weights: FusionWeights | None = None, spelling_arpa: bytes | None = None
) -> dict[str, bytes]:
    """Return the package files that store a language model, by file name."""
    record = {"format": LM_FORMAT_VERSION} | asdict(weights or FusionWeights())
    files = {ARPA_FILE: arpa, WEIGHTS_FILE: to_json_bytes(record)}
    return files | ({SPELLING_FILE: spelling_arpa} if spelling_arpa else {})


def import_kenlm() -> ModuleType:
    """Import `kenlm`, or raise `InputError` with the command to install it."""
    try:
        import kenlm
    except ImportError:
        raise InputError("A language model needs KenLM: pip install camel-kenlm.") from None
    return kenlm


def _load_kenlm_model(path: Path) -> Any:
    kenlm = import_kenlm()
    config = kenlm.Config()
    config.show_progress, config.arpa_complain = False, kenlm.ARPALoadComplain.NONE
    return kenlm.Model(str(path), config)


@contextlib.contextmanager
def _provide_model_file(source: Path | bytes) -> Iterator[Path]:
    """Yield a path to the model. KenLM reads only files, and rejects a byte-order mark."""
    if isinstance(source, Path):
        with source.open("rb") as file:
            if file.read(len(codecs.BOM_UTF8)) == codecs.BOM_UTF8:
                source = file.read()
    if isinstance(source, Path):
        yield source
        return
    with tempfile.TemporaryDirectory() as directory:
        (path := Path(directory, "model.arpa")).write_bytes(source)
        yield path


def _read_unigrams(path: str) -> list[str]:
    try:
        return Path(path).read_text("utf-8-sig").split()
    except (OSError, UnicodeError):
        raise InputError(f"Cannot read {path}. --unigrams takes a UTF-8 list of words.") from None


def _extract_unigrams(path: Path) -> list[str]:
    """Parse a model file's words, which KenLM's API does not expose.

    A binary file ends with them, unless it was built without its vocabulary.
    """
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        if data[: len(_KENLM_BINARY_MAGIC)] == _KENLM_BINARY_MAGIC:
            start = data.rfind(f"{UNK_TOKEN}\0".encode())
            words = data[start:].split(b"\0") if start > 0 else []
        else:
            lines = itertools.dropwhile(lambda line: line.strip() != b"\\1-grams:", file)
            rows = map(bytes.split, itertools.islice(lines, 1, None))
            words = [row[1] for row in itertools.takewhile(lambda row: len(row) > 1, rows)]
    return [word.decode(errors="replace") for word in words if word]
