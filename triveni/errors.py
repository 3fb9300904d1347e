"""User-facing exception classes, their exit statuses, and validation helpers."""

import difflib
import math
from collections.abc import Collection, Iterable

MAX_SETTING_VALUE = 10**15


class TriveniError(Exception):
    """A failure whose message names the cause and the remedy, so it needs no traceback."""

    exit_status = 1


class InputError(TriveniError):
    """The recipe, the data or the command is invalid, so a retry cannot succeed."""

    exit_status = 2


class RunInterruptedError(TriveniError):
    """The run stopped early, and the same command resumes it."""

    exit_status = 75


class WorkerLostError(TriveniError):
    """A Ray actor or task died or timed out. Restarting the workers may recover the run."""


def format_suggestion(name: str, known_names: Iterable[str]) -> str:
    """Return a sentence that suggests the closest match to `name`, or lists all `known_names`."""
    names = sorted(known_names)
    by_casefold = {known.casefold(): known for known in names}
    if matches := difflib.get_close_matches(name.casefold(), by_casefold, n=1):
        return f"Did you mean {by_casefold[matches[0]]!r}?"
    return f"Choose from: {', '.join(names)}."


def validate_choice(kind: str, name: str, choices: Collection[str]) -> None:
    """Raise `ValueError`, with a suggestion, unless `name` is one of the `choices` of `kind`."""
    if name not in choices:
        raise ValueError(f"unknown {kind} {name!r}. {format_suggestion(name, choices)}")


def validate_bounds(
    settings: object,
    *,
    field_names: str,
    at_least: float = -math.inf,
    above: float = -math.inf,
    at_most: float = MAX_SETTING_VALUE,
) -> None:
    """Check that each of the named fields of `settings` is None or within the bounds.

    Args:
        settings: The object whose attributes are checked.
        field_names: Attribute names, separated by spaces.
        at_least: The inclusive lower bound.
        above: The exclusive lower bound.
        at_most: The inclusive upper bound.

    Raises:
        ValueError: A value is out of bounds or NaN.
    """
    for name in field_names.split():
        if (value := getattr(settings, name)) is None:
            continue
        if not (value >= at_least and value > above):
            bound = f"at least {at_least}" if at_least > above else f"above {above}"
            raise ValueError(f"{name} must be {bound}, not {value}")
        if value > at_most:
            raise ValueError(f"{name} must be at most {at_most:,}, not {value}")
