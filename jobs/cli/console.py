"""Print log messages, progress bars and the run plan on standard error."""

import contextlib
import io
import logging
from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING

from rich.console import Console

from triveni.jobs.runtime import progress
from triveni.jobs.runtime.log_handler import JOBS_LOGGER_NAME, CallbackHandler

if TYPE_CHECKING:
    from triveni.jobs.preparation.run_plan import RunPlan

logger = logging.getLogger(__name__)

# In a notebook, rich would display HTML instead of writing to the console's file. The kernel also
# sets FORCE_COLOR, with which each redraw of a progress bar would add a line to the cell's output.
_make_console = partial(Console, markup=False, emoji=False, force_jupyter=False)
_console = _make_console(
    stderr=True, highlight=False, force_terminal=False if Console().is_jupyter else None
)


class ConsoleDisplay(progress.Display):
    """Renders with rich. Its imports are deferred, so that other commands start faster."""

    @contextlib.contextmanager
    def open_bar(self, title: str, total: int, completed: int) -> Iterator[Callable[[str], None]]:
        from rich import progress as bars

        columns = bars.BarColumn(), bars.MofNCompleteColumn(), bars.TimeRemainingColumn()
        detail_column = bars.TextColumn("{task.description}", markup=False)
        is_hidden = not (_console.is_terminal and total)
        with bars.Progress(
            bars.TextColumn(title), *columns, detail_column, console=_console, disable=is_hidden
        ) as bar:
            task_id = bar.add_task("", total=total, completed=completed)
            yield lambda detail: bar.update(task_id, advance=1, description=detail)

    def show_run_plan(self, plan: "RunPlan") -> None:
        from triveni.jobs.cli.run_plan_output import print_run_plan

        print_run_plan(plan, _console)
        print_run_plan(
            plan, _make_console(file=(plain_text := io.StringIO()), force_terminal=False)
        )
        logger.info(plain_text.getvalue().rstrip())


def _is_printable(record: logging.LogRecord) -> bool:
    """Omit the plain-text copies of what `ConsoleDisplay` renders, which are for the log file."""
    is_shown_as_bar = record.name == progress.__name__ and _console.is_terminal
    return record.name != __name__ and not is_shown_as_bar


_handler = CallbackHandler(lambda message: _console.print(message, soft_wrap=True))
_handler.addFilter(_is_printable)


def configure_console() -> None:
    """Print job messages, retry warnings and progress on standard error. It is idempotent."""
    jobs_logger = logging.getLogger(JOBS_LOGGER_NAME)
    jobs_logger.setLevel(logging.INFO)
    jobs_logger.propagate = False  # A root handler added by a library would print duplicates.
    jobs_logger.addHandler(_handler)
    logging.getLogger("triveni.backoff").addHandler(_handler)
    progress.set_display(ConsoleDisplay())
