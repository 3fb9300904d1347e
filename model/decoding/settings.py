"""Decoding and output text options. This module does not import torch."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from triveni.errors import InputError, format_suggestion, validate_bounds

GREEDY, BEAM, LM = DECODING_METHODS = ("greedy", "beam", "lm")
NATIVE, MIXED, ROMAN = OUTPUT_MODES = ("native", "mixed", "roman")
HINDI_URDU_SCRIPTS = ("devanagari", "arabic")
"""The scripts of Hindi and Urdu, which are acoustically almost identical."""
MAX_HOTWORDS = 100_000

_HOTWORD_SEPARATOR = re.compile(r"[\n\r,;:.!?|।॥،؛۔؟]")


def split_hotwords(text: str) -> tuple[str, ...]:
    """Split free text into phrases, at line breaks, commas and sentence punctuation."""
    return tuple(filter(None, map(str.strip, _HOTWORD_SEPARATOR.split(text))))


@dataclass(frozen=True, kw_only=True)
class Decoding:
    """Options of the search and of the output text, for `Recogniser.load`.

    Each field is also an option of `triveni transcribe`.

    Raises:
        InputError: A value is invalid, or has no effect in combination with the others.
    """

    decode: str | None = None
    """The search: `greedy`, `beam` (CTC prefix beam search) or `lm` (beam with a language model).

    The default is `lm` if the package or the `lm` field supplies a language model. Otherwise it
    is `beam` with `hotwords`, and `greedy` without.
    """
    hotwords: Sequence[str] = ()
    """Names and phrases to favour in the beam search, in any script. Case is ignored."""
    language: str | None = None
    """The code or name of one of the model's languages, such as `hi` or `Hindi`.

    It restricts the output to that language's script and Latin. None detects the language.
    """
    script_rules: bool = True
    """Whether to restrict words to the scripts of the detected languages, one script per word."""
    prefer_script: str | None = None
    """The script for speech that is Hindi or Urdu: `devanagari` or `arabic`. None detects it."""
    lm: str | None = None
    """The path of an ARPA or KenLM binary file. None uses the package's language model."""
    unigrams: str | None = None
    """The path of a UTF-8 list of the language model's words. None reads them from the model."""
    beam: int = 32
    """The beam width: the number of hypotheses that `beam` and `lm` keep."""
    alpha: float | None = None
    """The language model weight. None uses the package's tuned value, or 0.5 if `lm` is set."""
    beta: float | None = None
    """The word insertion bonus. None uses the package's tuned value, or 1 if `lm` is set."""
    mode: str | None = None
    """The output script: `native`, `mixed` or `roman`.

    `native` writes English words in the script of the surrounding language, and `mixed` writes
    them in Latin. `roman` also romanizes Hindi. The default is `native` if the model has a native
    output, and otherwise `mixed`.
    """
    digits: bool = False
    """Whether to convert Hindi and English number words to digits."""
    normalize: bool = False
    """Whether to apply the text normalizer that scoring uses."""

    def resolve_search(self, *, has_package_lm: bool) -> Self:
        """Return these options with `decode` set to the search in effect.

        Raises:
            InputError: An option has no effect with that search.
        """
        default = LM if self.lm or has_package_lm else BEAM if self.hotwords else GREEDY
        return replace(self, decode=self.decode or default)

    def uses_native_output(self, *, has_native: bool) -> bool:
        """Return whether to decode the native output. `has_native` is whether the model has one.

        Raises:
            InputError: `mode` is `native` and the model has no native output, or `mode` selects
                another output than the one that the language model was trained for.
        """
        if self.mode == NATIVE and not has_native:
            raise InputError(
                "This model has no native output: it writes English words in Latin letters. "
                "Use --mode mixed, or a model whose variant has +native."
            )
        is_native = has_native and self.mode in (None, NATIVE)
        if has_native and not is_native and (self.decode == LM or self.lm):
            raise InputError(
                f"The language model applies to the native output, not to --mode {self.mode}. "
                "Use --mode native, or --decode beam without the language model."
            )
        return is_native

    def __post_init__(self) -> None:
        if isinstance(self.hotwords, str):
            raise InputError(f"hotwords must be a list of phrases, such as [{self.hotwords!r}].")
        object.__setattr__(self, "hotwords", tuple(self.hotwords))
        if len(self.hotwords) > MAX_HOTWORDS:
            raise InputError(f"There are more than {MAX_HOTWORDS:,} hot words. Shorten the list.")
        for option, value, choices in (
            ("--mode", self.mode, OUTPUT_MODES),
            ("--decode", self.decode, DECODING_METHODS),
        ):
            if value is not None and value not in choices:
                raise InputError(f"Unknown {option} {value!r}. {format_suggestion(value, choices)}")
        if (script := self.prefer_script) is not None and script not in HINDI_URDU_SCRIPTS:
            raise InputError(
                f"--prefer-script selects between Hindi and Urdu, so it cannot be {script!r}. "
                f"{format_suggestion(script, HINDI_URDU_SCRIPTS)}"
            )
        try:
            validate_bounds(self, field_names="beam", at_least=1)
            validate_bounds(self, field_names="alpha", at_least=0)
        except ValueError as error:
            raise InputError(f"--{error}.") from None
        if not math.isfinite(self.beta or 0):
            raise InputError(f"--beta must be finite, not {self.beta}.")

        if self.decode not in (None, LM):
            self._reject_options("lm unigrams alpha beta", "without --decode lm")
        if self.decode == GREEDY:
            self._reject_options("beam hotwords", "without --decode beam or --decode lm")
        if not self.script_rules:
            self._reject_options("language prefer_script", "without the script rules")
        if self.language:
            self._reject_options("prefer_script", "with --language")
        for option, path in (("--lm", self.lm), ("--unigrams", self.unigrams)):
            if path is not None and not Path(path).is_file():
                raise InputError(f"{option} {path} is not a file. Check the path.")

    def _reject_options(self, names: str, condition: str) -> None:
        for name in names.split():
            if getattr(self, name) != getattr(Decoding, name):
                raise InputError(f"--{name.replace('_', '-')} has no effect {condition}.")
