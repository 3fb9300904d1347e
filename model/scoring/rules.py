"""A clip's references, and the scoring rules: `standard`, `vistaar` and `vaani`."""

from collections.abc import Callable
from typing import NamedTuple

from triveni.errors import InputError, format_suggestion
from triveni.model.scoring import vaani, vistaar
from triveni.model.scoring.punctuation import find_split_words, rejoin_words
from triveni.model.scoring.score import Score


class Reference(NamedTuple):
    """The normalized transcript of a clip, with its accepted alternatives."""

    language: str
    text: str
    alternatives: tuple[str, ...]
    published: tuple[str, ...]
    """The corpus's raw transcripts, to which a benchmark's rule applies its normalizer."""


ScoringRule = Callable[[Reference, str], Score]


def _score_standard(reference: Reference, hypothesis: str) -> Score:
    split_words = find_split_words([*reference.published, hypothesis])
    text, hypothesis, *alternatives = (
        rejoin_words(transcript, split_words)
        for transcript in (reference.text, hypothesis, *reference.alternatives)
    )
    return Score.from_texts(text, hypothesis, alternatives)


STANDARD_RULE = "standard"
_RULES: dict[str, ScoringRule] = {
    STANDARD_RULE: _score_standard,
    "vistaar": lambda ref, hyp: vistaar.score_vistaar(ref.published[0], hyp, ref.language),
    "vaani": lambda ref, hyp: vaani.score_vaani(ref.published, hyp),
}


def get_scoring_rule(name: str) -> ScoringRule:
    """Return the function that scores a hypothesis, or raise `InputError` for an unknown `name`."""
    if name not in _RULES:
        raise InputError(f"There is no scoring rule {name!r}. {format_suggestion(name, _RULES)}")
    return _RULES[name]
