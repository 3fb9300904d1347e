"""Contextual biasing: a bonus in the beam search for each character of a listed phrase."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from triveni.model.decoding.language_model import LmState, WordScorer, has_prefix
from triveni.pipeline.text.normalization import normalize_text, protect_apostrophes

CHARACTER_BONUS = 0.7
"""Added to a hypothesis's log-probability per character of a hot word. Selected on dev clips."""


class _State(NamedTuple):
    lm_state: LmState
    matched_text: str = ""
    """The last completed words, each followed by a space, if a phrase continues them."""
    provisional_bonus: float = 0.0
    """What `matched_text` has received. It is withdrawn unless the phrase is completed."""


class HotwordScorer:
    """Adds the hot word bonus to the scores of `lm`, if there is one.

    A partial match receives its bonus at once, so that the beam does not prune it. Only a
    complete phrase that ends at a word boundary keeps the bonus.
    """

    def __init__(self, hotwords: Iterable[str], lm: WordScorer | None) -> None:
        # Only some languages keep apostrophes in their targets, so both forms are matched.
        forms = (form for text in hotwords for form in (text, protect_apostrophes(text)))
        self._phrases = set(filter(None, map(normalize_text, forms)))
        self._sorted_phrases, self._lm = sorted(self._phrases), lm

    def create_initial_state(self) -> _State:
        return _State(self._lm and self._lm.create_initial_state())

    def score_word(self, state: _State, word: str) -> tuple[float, _State]:
        score, lm_state = self._lm.score_word(state.lm_state, word) if self._lm else (0.0, None)
        suffixes = list(_iter_suffixes(state.matched_text + word))
        phrase = next((text for text in suffixes if text in self._phrases), "")
        matched = next((f"{text} " for text in suffixes if self._is_prefix(f"{text} ")), "")
        bonus = CHARACTER_BONUS * len(phrase)
        provisional_bonus = max(CHARACTER_BONUS * len(matched) - bonus, 0.0)
        score += bonus + provisional_bonus - state.provisional_bonus
        return score, _State(lm_state, matched, provisional_bonus)

    def score_partial_word(self, state: _State, partial_word: str) -> float:
        score = self._lm.score_partial_word(state.lm_state, partial_word) if self._lm else 0.0
        suffixes = _iter_suffixes(state.matched_text + partial_word)
        matched = next(filter(self._is_prefix, suffixes), "")
        return score + CHARACTER_BONUS * len(matched) - state.provisional_bonus

    def score_sentence_end(self, state: _State) -> float:
        score = self._lm.score_sentence_end(state.lm_state) if self._lm else 0.0
        return score - state.provisional_bonus

    def _is_prefix(self, text: str) -> bool:
        return has_prefix(self._sorted_phrases, text)


def _iter_suffixes(text: str) -> Iterator[str]:
    """Yield `text`, and then `text` without its first word, and so on."""
    while text:
        yield text
        text = text.partition(" ")[2]
