"""Concurrency limits, timeouts and cancellation for the endpoints."""

import asyncio
from collections.abc import AsyncIterator, Coroutine, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Any

from triveni.jobs.serving.errors import CapacityError


class ConcurrencyLimit:
    """A semaphore that raises `CapacityError` instead of waiting. Use it on the event loop only."""

    def __init__(self, name: str, slot_count: int) -> None:
        self.name, self.slot_count, self.active_count = name, slot_count, 0

    @contextmanager
    def reserve_slot(self) -> Iterator[None]:
        if self.active_count >= self.slot_count:
            option = f"--max-{self.name.replace('_', '-')}={self.slot_count}"
            message = f"The server is at its limit of {option}. Retry later."
            raise CapacityError(f"too_many_{self.name}", message)
        self.active_count += 1
        try:
            yield
        finally:
            self.active_count -= 1


@asynccontextmanager
async def enforce_timeout(name: str, timeout_s: float) -> AsyncIterator[None]:
    """Raise `CapacityError` if the block exceeds `timeout_s`, the limit called `name`."""
    try:
        async with asyncio.timeout(timeout_s):
            yield
    except TimeoutError:
        message = f"The client exceeded --{name.replace('_', '-')}={timeout_s:g} seconds."
        raise CapacityError(name, message) from None


async def run_with_monitor[T](
    work: Coroutine[Any, Any, T], monitor: Coroutine[Any, Any, object]
) -> T:
    """Return the result of `work`. If `monitor` raises first, cancel `work` and raise its error."""
    try:
        async with asyncio.TaskGroup() as group:
            monitor_task = group.create_task(monitor)
            result = await work
            monitor_task.cancel()
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None
    return result
