"""Tune the language model fusion weights to minimize the error rates on dev clips."""

import copy
import dataclasses
from collections.abc import Iterable, Sequence
from functools import cache
from typing import NamedTuple

from triveni.model.decoding.decoder import Decoder
from triveni.model.decoding.language_model import FusionWeights
from triveni.model.decoding.pieces import TopKCandidates
from triveni.model.scoring.score import Score

INITIAL_WEIGHTS = FusionWeights(alpha=0.4, beta=1.0, character_bonus=1.2, blank_penalty=0.5)
"""Also the weights of a run without dev clips."""
STEP_SIZES = {"alpha": 0.1, "character_bonus": 0.4, "blank_penalty": 0.5, "beta": 1.0}
MAX_SWEEPS = 4


class TuningExample(NamedTuple):
    """A dev clip's reference and cached network outputs."""

    reference: str
    candidates: TopKCandidates
    language_posterior: Sequence[float]


def score_examples(decoder: Decoder, examples: Iterable[TuningExample]) -> Score:
    """Decode `examples`, and return their total score."""
    total = Score()
    for reference, candidates, posterior in examples:
        total += Score.from_texts(reference, decoder.decode_to_text(candidates, posterior))
    return total


def tune_lm_weights(
    decoder: Decoder, examples: Sequence[TuningExample]
) -> tuple[FusionWeights, Score]:
    """Return the best weights for `decoder.lm` and their score, by coordinate descent.

    The objective is WER plus CER, which is less noisy than WER alone on a small dev set.
    """
    trial_decoder, lm = copy.copy(decoder), decoder.lm
    assert lm

    @cache
    def score_weights(weights: FusionWeights) -> Score:
        trial_decoder.lm = dataclasses.replace(lm, weights=weights)
        return score_examples(trial_decoder, examples)

    def compute_objective(weights: FusionWeights) -> float:
        rates = score_weights(weights).compute_rates()
        return (rates["wer"] or 0) + (rates["cer"] or 0)

    best = lm.weights
    for name, step_size in [*STEP_SIZES.items()] * MAX_SWEEPS:  # Converged sweeps hit the cache.
        values = (round(getattr(best, name) + step, 2) for step in (0, -step_size, step_size))
        allowed = (value for value in values if value >= 0 or name == "beta")
        best = min((dataclasses.replace(best, **{name: v}) for v in allowed), key=compute_objective)
    return best, score_weights(best)
