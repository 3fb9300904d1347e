"""Parser fuzzing: `python -m tests.fuzz TARGET --seconds N`. It requires atheris.

A target is a module of this package, and each of its `@register_case` functions calls one parser.
A case takes the input bytes and a scratch directory, and must access no other file or the network.
"""

import contextlib
import importlib
from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

from triveni.errors import InputError

TARGET_NAMES = ("text", "corpora", "manifests", "recipes", "records")


class FuzzCase(NamedTuple):
    """A parser wrapper, its seed inputs, and the exceptions that it may raise for invalid input."""

    function: Callable
    seeds: tuple[bytes, ...]
    expected_errors: tuple[type[Exception], ...]


_CASES = defaultdict(list)


def register_case(*seeds, expected_errors=()):
    """Register a case with valid `seeds`. It may raise `InputError` and `expected_errors`."""

    def register_function(function):
        encoded = tuple(seed.encode() if isinstance(seed, str) else seed for seed in seeds)
        _CASES[function.__module__].append(
            FuzzCase(function, encoded, (InputError, *expected_errors))
        )
        return function

    return register_function


def decode_utf8(data):
    return data.decode(errors="ignore")


class FuzzTarget:
    """The cases of one target module. The first byte of an input selects the case."""

    def __init__(self, name, scratch_directory):
        self.cases = _CASES[importlib.import_module(f"{__name__}.{name}").__name__]
        self.seeds = [bytes([n]) + seed for n, case in enumerate(self.cases) for seed in case.seeds]
        self.scratch_directory = scratch_directory

    def run_input(self, data):
        """Return whether the parser accepts `data`. An unexpected exception propagates."""
        case = self.cases[sum(data[:1]) % len(self.cases)]
        with contextlib.suppress(*case.expected_errors):
            case.function(data[1:], self.scratch_directory)
            return True
        return False
