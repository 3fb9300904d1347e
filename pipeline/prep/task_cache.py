"""Cache task results in the run directory, so that an interrupted prep can resume.

A result is stored after the files that its task writes, and so commits them. It contains no path,
since the shards and the run directory may move.
"""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import get_type_hints

from pydantic import TypeAdapter, ValidationError

from triveni.storage.store import Store

TASK_FORMAT_VERSION = 2


@dataclass(frozen=True)
class TaskCache:
    """The results and intermediate files of prep tasks."""

    store: Store

    def get_file(self, name: str) -> Store:
        """Return a file for intermediate data. A release with another format version ignores it."""
        return self.store / f"format-{TASK_FORMAT_VERSION}/{name}"

    def create_task[**Arguments, Result](
        self,
        name: str,
        function: Callable[Arguments, Result],
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> Callable[[], Result]:
        """Return a task that calls `function`, unless a result is cached under `name`.

        The return annotation of `function` is the JSON schema of the result.
        """
        task = partial(function, *args, **kwargs)
        return partial(_run_cached, self.get_file(f"{name}.json"), task)


def _run_cached[Result](file: Store, task: partial[Result]) -> Result:
    schema = TypeAdapter[Result](get_type_hints(task.func)["return"])
    with contextlib.suppress(FileNotFoundError, ValidationError):
        return schema.validate_json(file.read_bytes())
    result = schema.dump_json(task())
    file.write_bytes(result)
    return schema.validate_json(result)  # So that a resumed prep gets identical values.
