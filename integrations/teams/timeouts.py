"""A tool's timeout that stands still while anything inside the tool waits for a person."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

R = TypeVar("R")

_CLOCKS: ContextVar[tuple["_Clock", ...]] = ContextVar("tools' clocks", default=())


class TimedOut(Exception):
    """The tool has used its time."""


class _Clock:
    def __init__(self) -> None:
        self._used, self._since, self._waits = 0.0, time.monotonic(), 0

    @property
    def used(self) -> float:
        return self._used + (0 if self._waits else time.monotonic() - self._since)

    def add_waits(self, number: int) -> None:
        self._used, self._since = self.used, time.monotonic()
        self._waits += number


@contextmanager
def waiting() -> Iterator[None]:
    """Stop the clock of each tool that this code runs in."""
    for clock in (clocks := _CLOCKS.get()):
        clock.add_waits(1)
    try:
        yield
    finally:
        for clock in clocks:
            clock.add_waits(-1)


async def with_timeout(seconds: float | None, work: Callable[[], Awaitable[R]]) -> R:
    if seconds is None:
        return await work()

    async def timed() -> R:
        _CLOCKS.set((*_CLOCKS.get(), clock))
        return await work()

    clock = _Clock()
    task = asyncio.create_task(timed())
    try:
        while (left := seconds - clock.used) > 0:
            if (await asyncio.wait([task], timeout=max(left, 0.01)))[0]:
                return task.result()
        raise TimedOut
    finally:
        if task.cancel():
            await asyncio.wait([task])
