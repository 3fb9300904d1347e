"""Report progress as periodic log messages, and to the `Display` that the command line installs."""

import contextlib
import logging
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

logger = logging.getLogger(__name__)

PROGRESS_LOG_INTERVAL_S = 30


class Display:
    """Renders the output that is not a log message. This default implementation discards it."""

    @contextlib.contextmanager
    def open_bar(self, title: str, total: int, completed: int) -> Iterator[Callable[[str], None]]:
        """Show a progress bar. Yield a function that advances it by one and sets its detail."""
        yield lambda detail: None

    def show_run_plan(self, plan: Any) -> None:
        """Show a `RunPlan` before training starts, and write it to the job's log."""


_display = Display()


def get_display() -> Display:
    """Return this process's display."""
    return _display


def set_display(display: Display) -> None:
    """Replace this process's display."""
    global _display
    _display = display


@contextlib.contextmanager
def open_progress_bar(
    title: str, total: int, completed: int = 0
) -> Iterator[Callable[[str], None]]:
    """Yield a function to call after each of `total` items, with a detail such as the loss.

    Progress is also logged every `PROGRESS_LOG_INTERVAL_S` seconds and after the last item.
    """
    logged_at = time.monotonic()

    def advance_progress(detail: str) -> None:
        nonlocal completed, logged_at
        completed += 1
        advance_bar(detail)
        if completed == total or time.monotonic() - logged_at > PROGRESS_LOG_INTERVAL_S:
            logger.info(f"{title} {completed}/{total} {detail}".rstrip())
            logged_at = time.monotonic()

    with _display.open_bar(title, total, completed) as advance_bar:
        yield advance_progress


def track_progress[T](title: str, items: Sequence[T]) -> Iterator[T]:
    """Yield `items` with a progress bar. An item counts as complete when the next is requested."""
    with open_progress_bar(title, len(items)) as advance_progress:
        for item in items:
            yield item
            advance_progress("")
