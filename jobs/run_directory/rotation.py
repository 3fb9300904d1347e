"""Move an existing run to `earlier/N`, for `--force-new-run`."""

import itertools
import logging

from triveni.jobs.config.stored_recipe import RECIPE_FILE
from triveni.jobs.run_directory.layout import RUN_DIRECTORY_ENTRIES, RunDirectory

logger = logging.getLogger(__name__)

_PENDING_ROTATION_FILE = "earlier/moving.json"


def schedule_run_rotation(run_directory: RunDirectory) -> None:
    """Record the destination of the move, so that the next job can complete an interrupted one."""
    pending = run_directory.store / _PENDING_ROTATION_FILE
    if run_directory.is_run and not pending.exists():
        used_names = (run_directory.store / "earlier").list_children()
        number = next(n for n in itertools.count(1) if str(n) not in used_names)
        pending.write_json({"to": number})


def complete_run_rotation(run_directory: RunDirectory) -> None:
    """Perform the scheduled move, if any. `run.json` moves last."""
    if not (pending := run_directory.store / _PENDING_ROTATION_FILE).exists():
        return
    destination = run_directory.store / f"earlier/{pending.read_json()['to']}"
    for name in [*sorted(RUN_DIRECTORY_ENTRIES), RECIPE_FILE]:
        (run_directory.store / name).move_to(destination / name)
    pending.remove_path()
    logger.info(f"The earlier run is now {destination}.")
