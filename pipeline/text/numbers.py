"""Convert Hindi and English number words to digits. docs/reference/output-text.md has the rules.

The parser uses the minimum lookahead. So an `IndexError` past the last word means exactly that
the pending words may still extend to a longer number.
"""

import re
from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import NamedTuple

from triveni.pipeline.text import number_words as lexicon
from triveni.pipeline.text.number_words import (
    ENGLISH_NUMBERS,
    INDIAN_SCALES,
    NUMBERS_UNDER_100,
    SCALES,
    make_lookup_key,
)

PAUSE_TOKEN = ""
"""Marks a pause in the word sequence. No number spans it."""
MAX_DECIMAL_DIGITS = 12
_DIGITS = re.compile(r"[0-9]+(\.[0-9]+)?")
_ORDINAL = re.compile("(.+)(वां|वीं|वें)")
_PLURAL = re.compile("(ें|ों|यां)$")


class NumberMatch(NamedTuple):
    """The result of parsing the next `word_count` words."""

    word_count: int
    digits: str | None
    """None for a word that is not a number."""


class _Amount(NamedTuple):
    value: Decimal | int
    stop: int
    """The index after its last word."""


class NumberParser:
    """An incremental parser that emits each match as soon as no further word can change it."""

    def __init__(self) -> None:
        self._pending: list[str] = []
        self._previous = PAUSE_TOKEN
        self._range_start = PAUSE_TOKEN

    def feed_word(self, word: str) -> Iterator[NumberMatch]:
        """Append `word`, and yield the matches that are now final.

        `PAUSE_TOKEN` flushes all pending words, and has no match of its own.
        """
        self._pending.append(make_lookup_key(word) or word)
        while self._pending:
            try:
                match = _match_number(self._previous, self._pending, self._range_start)
            except IndexError:
                return
            is_connector = self._pending[0] in lexicon.RANGE_CONNECTORS
            self._range_start = self._previous if is_connector else PAUSE_TOKEN
            self._previous = match.digits or self._pending[0]
            del self._pending[: match.word_count]
            if self._previous != PAUSE_TOKEN:
                yield match


def to_digits(text: str) -> str:
    """Replace the number words of a normalized text by digits."""
    parser, words, output, index = NumberParser(), text.split(), [], 0
    for word in [*words, PAUSE_TOKEN]:
        for word_count, digits in parser.feed_word(word):
            output.append(digits or words[index])
            index += word_count
    return " ".join(output)


def _parse_digits(word: str) -> Decimal | None:
    return Decimal(word) if _DIGITS.fullmatch(word) else None


def _match_number(previous: str, words: Sequence[str], range_start: str) -> NumberMatch:
    """Match at `words[0]`. `range_start` precedes `previous`, if that is a connector like "to"."""
    first = words[0]
    previous_value = _parse_digits(previous)
    if first == "दो" and previous == "दे":  # Even in दे दो सौ रुपये.
        return NumberMatch(1, None)
    if first in SCALES:
        # In कई सौ and 2 3 सौ it is a unit. A lone लाख is mostly a figure of speech.
        is_unit = previous in lexicon.INDEFINITE_QUANTIFIERS or (previous_value or 100) < 100
        if is_unit or SCALES[first] > 1000:
            return NumberMatch(1, None)
        head: _Amount | None = _Amount(1, 0)
    elif first == "a":
        head = _Amount(1, 1) if words[1] in SCALES and previous != "half" else None
    else:
        head = _parse_year(words) or _parse_coefficient(words, 0)
    if not head:
        return NumberMatch(1, None)

    value, stop = _apply_scales(words, head)
    if previous == "between":
        value, stop = _find_lower_bound(words, head, _Amount(value, stop))
    lower = previous_value or _parse_digits(range_start) or NUMBERS_UNDER_100.get(range_start)
    if lower and lower < head.value <= 2 * lower and stop == head.stop + 1:
        value, stop = head  # दो तीन सौ is a range, whose scale belongs to both ends.
    if stop == 1 and first in lexicon.AMBIGUOUS_NUMBERS and not _is_numeric_use(previous, words):
        return NumberMatch(1, None)
    return _format_number(previous, words, _Amount(value, stop))


def _find_lower_bound(words: Sequence[str], head: _Amount, whole: _Amount) -> _Amount:
    """Split `whole` at an "and" that separates two bounds after "between", if no bound follows."""
    indices = [index for index in range(head.stop, whole.stop) if words[index] in lexicon.AND_WORDS]
    if not indices:
        return whole
    if words[whole.stop] in lexicon.AND_WORDS and _parse_coefficient(words, whole.stop + 1):
        return whole
    for index in reversed(indices):
        lower = _apply_scales([*words[:index], PAUSE_TOKEN], head)
        upper = _parse_coefficient(words, index + 1)
        if upper and lower.value < _apply_scales(words, upper).value:
            return lower
    return whole


def _is_ordinal(previous: str, words: Sequence[str], index: int) -> bool:
    """Return whether `words[index]` ends an ordinal. "second" is also a unit of time."""
    if words[index] != "second" or previous in lexicon.MONTHS:
        return True
    next_word = words[index + 1]
    ends_phrase = next_word == PAUSE_TOKEN or next_word in lexicon.FUNCTION_WORDS
    return next_word in lexicon.ORDINAL_CONTEXT or (
        previous in lexicon.DEFINITE_MARKERS and ends_phrase
    )


def _format_number(previous: str, words: Sequence[str], amount: _Amount) -> NumberMatch:
    """Format `amount`. The next word may make it a time of day, an ordinal or a decade."""
    value, stop = amount
    if value < 13 and value % 1 in (0.25, 0.5, 0.75) and words[stop] in lexicon.CLOCK_TIME_WORDS:
        return NumberMatch(stop, f"{int(value) or 12}:{int(value % 1 * 60)}")
    if value in (18, 19, 20) and words[0] in ENGLISH_NUMBERS and words[stop] in lexicon.DECADES:
        return NumberMatch(stop + 1, f"{value}{lexicon.DECADES[words[stop]]}s")
    ends_in_tens = ENGLISH_NUMBERS.get(words[stop - 1], 0) >= 20
    units = lexicon.ORDINALS.get(words[stop]) if ends_in_tens else None
    if units and _is_ordinal(previous, words, stop):
        return NumberMatch(stop + 1, f"{value + units}{words[stop][-2:]}")
    ordinal = _ORDINAL.fullmatch(words[stop]) if words[stop - 1] in SCALES else None
    if ordinal and ordinal[1] in NUMBERS_UNDER_100:
        return NumberMatch(stop + 1, f"{value + NUMBERS_UNDER_100[ordinal[1]]}{ordinal[2]}")
    return NumberMatch(stop, f"{Decimal(value):f}")


def _parse_under_100(words: Sequence[str], index: int) -> _Amount | None:
    if (value := NUMBERS_UNDER_100.get(words[index])) is None:
        return None
    is_tens = ENGLISH_NUMBERS.get(words[index], 0) >= 20
    if is_tens and 0 < (units := ENGLISH_NUMBERS.get(words[index + 1], 0)) < 10:
        return _Amount(value + units, index + 2)
    return _Amount(value, index + 1)


def _parse_coefficient(words: Sequence[str], index: int) -> _Amount | None:
    """Parse the multiplier of a scale word: a number under 100, possibly with a fraction."""
    word = words[index]
    if word in lexicon.FRACTIONS:
        return _Amount(lexicon.FRACTIONS[word], index + 1)
    if shift := lexicon.FRACTION_OFFSETS.get(word):
        if (whole := _parse_under_100(words, index + 1)) and whole.value:
            return _Amount(whole.value + shift, whole.stop)
        has_implicit_one = words[index + 1] in SCALES or words[index + 1] in lexicon.COUNTABLE_NOUNS
        return _Amount(1 + shift, index + 1) if has_implicit_one and shift != lexicon.HALF else None
    whole = _parse_under_100(words, index)
    return whole and _add_fraction(words, whole)


def _add_fraction(words: Sequence[str], whole: _Amount) -> _Amount:
    value, index = whole
    if all(words[index + n] == word for n, word in enumerate(("and", "a", "half"))):
        return _Amount(value + lexicon.HALF, index + 3)
    if words[index] not in lexicon.DECIMAL_POINT_WORDS:
        return whole
    decimals, index = "", index + 1
    while len(decimals) < MAX_DECIMAL_DIGITS:
        is_zero = words[index] in lexicon.ZERO_DIGIT_WORDS
        part = _Amount(0, index + 1) if is_zero else _parse_under_100(words, index)
        if not part or (decimals and part.value >= 10):
            break
        decimals, index = f"{decimals}{part.value}", part.stop
    return _Amount(value + Decimal(f"0.{decimals}"), index) if decimals else whole


def _apply_scales(words: Sequence[str], head: _Amount, limits: tuple[int, ...] = ()) -> _Amount:
    """Multiply by increasing scales below `limits`, adding the remainder after each."""
    (value, index), last_scale = head, 1
    while (scale := SCALES.get(words[index], 0)) > last_scale and all(
        scale < outer for outer in limits
    ):
        if value >= 100 and scale == INDIAN_SCALES.get(words[index]) == 1000:
            break  # Hindi has लाख for that, so पाँच सौ हज़ार is a range.
        # डेढ़ सौ and a bare सौ are round figures, to which nothing is added.
        is_bare_scale = head.stop == index == 0 and words[0] in INDIAN_SCALES
        is_round = isinstance(value, Decimal) or is_bare_scale
        value, index, last_scale = _simplify_decimal(value * scale), index + 1, scale
        if not is_round and (
            rest := _parse_remainder(words, _Amount(value, index), (*limits, scale))
        ):
            value, index = value + rest.value, rest.stop
        elif not is_round and words[index] in lexicon.DECIMAL_POINT_WORDS:
            value, index = _add_fraction(words, _Amount(value, index))
    return _Amount(value, index)


def _simplify_decimal(value: Decimal | int) -> Decimal | int:
    return int(value) if value == int(value) else Decimal(value).normalize()


def _parse_remainder(
    words: Sequence[str], prefix: _Amount, limits: tuple[int, ...]
) -> _Amount | None:
    """Parse the amount after a scale word, unless it starts another number."""
    head = _parse_coefficient(words, prefix.stop + (words[prefix.stop] in lexicon.AND_WORDS))
    if not head or not head.value:
        return None
    rest = _apply_scales(words, head, limits)
    following = words[rest.stop]
    is_repeat = SCALES.get(following) in limits  # दो सौ तीन सौ
    is_range = 0 < rest.value * INDIAN_SCALES.get(following, 0) <= 10 * prefix.value  # ...एक लाख
    is_verb = words[rest.stop - 1] == "दो" and following in lexicon.WORDS_AFTER_IMPERATIVES
    return None if is_repeat or is_range or is_verb or rest.value >= limits[-1] else rest


def _parse_year(words: Sequence[str]) -> _Amount | None:
    """Parse a year spoken as two pairs. "Ten thirty" is a time, and "fifteen twenty" a range."""
    if not 13 <= (century := ENGLISH_NUMBERS.get(words[0], 0)) <= 20:
        return None
    has_zero = words[1] in lexicon.ZERO_DIGIT_WORDS
    if has_zero and 0 < (units := ENGLISH_NUMBERS.get(words[2], 0)) < 10:
        return _Amount(100 * century + units, 3)
    half = _parse_under_100(words, 1) if words[1] in ENGLISH_NUMBERS else None
    if not half or half.value < (10 if century >= 19 else 2 * century + 1):
        return None
    if words[half.stop] in lexicon.COUNTABLE_NOUNS or words[half.stop] in SCALES:
        return None
    return _Amount(100 * century + half.value, half.stop)


def _is_numeric_use(previous: str, words: Sequence[str]) -> bool:
    """Return whether an ambiguous word is a number here. The safe default is False."""
    word, next_word = words[0], words[1]
    if word == "दो" and (
        previous in lexicon.VERB_STEMS or next_word in lexicon.WORDS_AFTER_IMPERATIVES
    ):
        return False
    is_isolated = previous == next_word == PAUSE_TOKEN
    if is_isolated or previous in lexicon.NUMBER_LABELS or next_word in lexicon.MEASUREMENT_UNITS:
        return True
    if word in lexicon.PREPOSITIONS:
        return False
    if _DIGITS.fullmatch(previous) and Decimal(previous) < 10:
        return True
    if word == "दो":
        return _is_quantifier(previous, next_word)
    # In एक दो दिन and एक चार सात, but not in एक एक करके or एक चार साल का बच्चा.
    if (word in ENGLISH_NUMBERS) != (next_word in ENGLISH_NUMBERS):
        return False
    following = NUMBERS_UNDER_100.get(next_word, lexicon.FRACTIONS.get(next_word, 10))
    return 1 < following <= 2 or (following < 10 and NUMBERS_UNDER_100.get(words[2], 10) < 10)


def _is_quantifier(previous: str, next_word: str) -> bool:
    """Return whether a दो between these two words quantifies a noun."""
    if next_word == PAUSE_TOKEN or next_word in lexicon.WORDS_AFTER_VERBS:
        return False
    precedes_number = next_word in lexicon.FRACTIONS or NUMBERS_UNDER_100.get(next_word, 10) < 10
    precedes_noun = next_word in lexicon.COUNTABLE_NOUNS or bool(_PLURAL.search(next_word))
    starts_phrase = previous == PAUSE_TOKEN or previous in lexicon.WORDS_BEFORE_NOUNS
    return precedes_number or precedes_noun or starts_phrase
