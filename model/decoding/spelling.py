"""A character n-gram model of how words are spelled, for the words that a word model lacks."""

import math
from functools import lru_cache
from typing import Any

CACHE_SIZE = 2**16


class SpellingModel:
    """Wraps a `kenlm.Model` whose sentences are words, and whose tokens are characters.

    Characters are the unit because the search merges all tokenizations of a text.
    """

    def __init__(self, kenlm_model: Any, state_class: type) -> None:
        self._kenlm_model, self._state_class = kenlm_model, state_class
        self._get_prefix = lru_cache(CACHE_SIZE)(self._compute_prefix)

    def score_prefix(self, prefix: str) -> float:
        """Return ln P(a word starts with `prefix`)."""
        return self._get_prefix(prefix)[0]

    def score_word(self, word: str) -> float:
        """Return ln P(`word`)."""
        return self._append_token(*self._get_prefix(word), "</s>")[0]

    def _compute_prefix(self, prefix: str) -> tuple[float, Any]:
        log_prob, state = 0.0, self._state_class()
        self._kenlm_model.BeginSentenceWrite(state)
        for character in prefix:
            log_prob, state = self._append_token(log_prob, state, character)
        return log_prob, state

    def _append_token(self, log_prob: float, state: Any, token: str) -> tuple[float, Any]:
        next_state = self._state_class()
        log10_prob = self._kenlm_model.BaseScore(state, token, next_state)
        return log_prob + math.log(10) * log10_prob, next_state
