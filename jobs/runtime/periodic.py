"""Run a callback at a fixed interval on a background thread."""

import contextlib
import threading
from collections.abc import Callable, Iterator

from triveni.errors import TriveniError


@contextlib.contextmanager
def run_periodically(callback: Callable[[], None], interval_s: float) -> Iterator[None]:
    """Call `callback` every `interval_s` seconds while the context is open.

    `OSError` and `TriveniError` are suppressed, because the next call retries, and a persistent
    failure also affects the main thread.
    """
    stop_event = threading.Event()

    def run_loop() -> None:
        while not stop_event.wait(interval_s):
            with contextlib.suppress(OSError, TriveniError):
                callback()

    thread = threading.Thread(target=run_loop, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop_event.set()
        thread.join()
