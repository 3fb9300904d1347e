"""Run tasks for many sources, and report the input errors of all of them in one exception."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from triveni.errors import InputError
from triveni.pipeline.settings import CorpusSettings, Source

RunTasksFn = Callable[[str, Sequence[Callable[[], Any]]], list[Any]]
"""Runs tasks under a progress title, and returns their results in order."""

STREAMS, EVAL, ALSO_EXCLUDE = "streams", "eval", "also_exclude"


class SourceEntry(NamedTuple):
    """A source and the name of the recipe list that contains it. Names are unique per list."""

    list_name: str
    source: Source


def list_source_entries(corpus: CorpusSettings, *list_names: str) -> list[SourceEntry]:
    """Return the sources in the named lists of `corpus`, in order."""
    return [SourceEntry(key, source) for key in list_names for source in getattr(corpus, key)]


@dataclass
class SourceErrorCollector:
    """Records the first `InputError` of each source, until `raise_errors` reports them all."""

    run_tasks: RunTasksFn
    error_messages: dict[SourceEntry, str] = field(default_factory=dict)

    def run_source_tasks(
        self, title: str, tasks: Mapping[SourceEntry, Sequence[Callable[[], Any]]]
    ) -> dict[SourceEntry, list[Any]]:
        """Run all tasks, and return the results of the sources that have no recorded error."""
        guarded = [partial(capture_input_error, task) for group in tasks.values() for task in group]
        results = iter(self.run_tasks(title, guarded))
        by_source = {entry: [next(results) for _ in group] for entry, group in tasks.items()}
        for entry, outcomes in by_source.items():
            for error in (outcome for outcome in outcomes if isinstance(outcome, InputError)):
                self.error_messages.setdefault(entry, str(error))
        return {entry: by_source[entry] for entry in tasks if entry not in self.error_messages}

    @contextlib.contextmanager
    def capture_errors(self, entry: SourceEntry) -> Iterator[None]:
        """Record an `InputError` from the block against `entry`, and suppress it."""
        try:
            yield
        except InputError as error:
            self.error_messages.setdefault(entry, str(error))

    def raise_errors(self) -> None:
        """Raise one `InputError` that groups the recorded errors by message, if there are any."""
        if not (errors := self.error_messages):
            return
        names_by_cause: dict[str, list[str]] = {}
        for (_, source), cause in errors.items():
            names_by_cause.setdefault(cause, []).append(source.name)
        lines = [f"  {', '.join(names)}: {cause}" for cause, names in names_by_cause.items()]
        if names := list(dict.fromkeys(source.name for key, source in errors if key != STREAMS)):
            lines.append(
                f"To continue without these evaluation sets, add [{', '.join(names)}] to "
                "drop_eval. Their speakers may then be trained on."
            )
        subject = f"{len(errors)} sources" if len(errors) > 1 else "A source"
        raise InputError("\n".join([f"{subject} cannot be used:", *lines]))


def capture_input_error(task: Callable[[], Any]) -> Any:
    """Return the result of `task`, or a picklable copy of the `InputError` that it raises."""
    try:
        return task()
    except InputError as error:
        return InputError(str(error))
