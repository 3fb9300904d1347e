"""Turn the arguments of `triveni train`, `triveni plan` or `triveni.train` into a job."""

import contextlib
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from triveni.errors import InputError
from triveni.jobs.config.built_ins import INSTALLED_BUILT_INS
from triveni.jobs.config.inheritance import NO_INHERITED_SETTINGS, InheritedSettings
from triveni.jobs.config.recipe_files import load_recipe
from triveni.jobs.run_directory.layout import RunDirectory
from triveni.jobs.run_directory.parent import Parent, read_parent_record, resolve_parent
from triveni.jobs.run_directory.resumed_recipe import select_built_ins

if TYPE_CHECKING:
    from triveni.jobs.run_directory.job import Job


def open_requested_job(
    recipe: str | Mapping[str, Any],
    overrides: Sequence[str],
    run: str | None,
    init_from: str | None,
    *,
    is_new: bool = False,
    stage: str | None = None,
    command: str | None = None,
) -> "contextlib.AbstractContextManager[Job]":
    """Resolve the parent and the recipe, and pass them and the keyword arguments to `open_job`.

    Ray is imported last, so that an invalid recipe fails quickly.
    """
    if not run:
        if not isinstance(recipe, str):
            raise InputError("A recipe that is a mapping has no default run directory. Set run.")
        run = f"runs/{Path(recipe).stem}"
    run_directory = RunDirectory.from_location(run)
    if not is_new and run_directory.checkpoints.find_latest_step():
        parent, inherited = _resolve_resumed_parent(init_from, run_directory)
    elif init_from:
        parent = resolve_parent(init_from, run_directory)
        if is_new and parent.run in (run_directory, run_directory.pilot):
            raise InputError(
                f"--force-new-run would move --init-from {init_from}. Set --run to a new directory."
            )
        inherited = InheritedSettings.from_package(parent.load_package())
    else:
        parent, inherited = None, NO_INHERITED_SETTINGS
    load_with = partial(load_recipe, recipe, overrides, inherited)
    built_ins = INSTALLED_BUILT_INS if is_new else select_built_ins(run_directory, load_with)
    settings = load_with(built_ins)

    from triveni.jobs.run_directory.job import open_job

    options: dict[str, Any] = {"is_new": is_new, "stage": stage, "command": command}
    return open_job(settings, run_directory, parent, built_ins=built_ins, **options)


def _resolve_resumed_parent(
    init_from: str | None, run_directory: RunDirectory
) -> tuple[Parent | None, InheritedSettings]:
    """The settings come from the run's records. The parent, if it still exists, is only compared.

    An unchanged Hub id is not resolved again, because its branch may have moved.
    """
    record, stored = read_parent_record(run_directory), run_directory.read_recipe()
    parent = None
    if init_from and not (record and record.hub_commit and record.name == init_from):
        with contextlib.suppress(InputError):
            (found := resolve_parent(init_from, run_directory)).load_package()
            parent = found
    languages = stored.languages if stored else {}
    return parent, InheritedSettings(languages, record.model if record else {})
