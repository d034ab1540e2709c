"""Two clocks for a process that can stall: by a held GIL, a suspension, or a machine's sleep.

The age of what the service said must count all three, and a timeout none of them. `time.monotonic`
counts the first two, and on Linux and macOS not the third.
"""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from contextvars import Context
from weakref import WeakKeyDictionary

_JUMP = 0.1  # seconds; a smaller difference between the two system clocks is only jitter
_TICK = 0.5  # seconds

_sleep = (time.time() - time.monotonic(), 0.0)  # the wall clock's offset, and its forward jumps
_ticks: WeakKeyDictionary[asyncio.AbstractEventLoop, tuple[float, float]] = WeakKeyDictionary()


def elapsed() -> float:
    """Return a time in seconds that counts every stall. Use it for ages.

    Sleep shows as a forward jump of the wall clock. Any other jump only makes things seem older.
    `CLOCK_BOOTTIME` would miss the sleep of a virtual machine's host.
    """
    global _sleep
    (offset, slept), now = _sleep, time.monotonic()
    if abs(jump := time.time() - now - offset) > _JUMP:
        _sleep = (offset + jump, slept := slept + max(jump, 0))
    return now + slept


async def sleep_for(seconds: float) -> None:
    """Work as `asyncio.sleep` does, but by the clock `elapsed`."""
    moment = elapsed() + seconds
    while (left := moment - elapsed()) > 0:  # noqa: ASYNC110 - nothing signals a wake-up
        await asyncio.sleep(min(left, 2))


def awake() -> float:
    """Return the seconds for which this event loop has run. A stall adds a second at most.

    Use it for timeouts, so that none fires on waking while the answer is waiting in a socket.
    """
    if (loop := asyncio.get_running_loop()) not in _ticks:
        _ticks[loop] = (time.monotonic(), 0.0)
        _tick()
    ticked_at, before = _ticks[loop]
    return before + min(time.monotonic() - ticked_at, 2 * _TICK)


def stalled() -> float:
    """Return a time in seconds that advances only while this event loop is stalled."""
    return elapsed() - awake()


def _tick() -> None:
    loop = asyncio.get_running_loop()
    so_far = awake()
    _ticks[loop] = (time.monotonic(), so_far)
    loop.call_later(_TICK, _tick, context=Context())


@asynccontextmanager
async def awake_timeout(seconds: float) -> AsyncIterator[None]:
    """Work as `asyncio.timeout` does, but by the clock `awake`."""
    loop, due = asyncio.get_running_loop(), awake() + seconds
    timer: asyncio.TimerHandle

    def check() -> None:
        nonlocal timer
        if (left := due - awake()) > 0:
            timer = loop.call_later(left, check)
        else:
            scope.reschedule(loop.time())

    async with asyncio.timeout(None) as scope:
        timer = loop.call_later(seconds, check)
        try:
            yield
        finally:
            timer.cancel()
