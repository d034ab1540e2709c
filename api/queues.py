"""Fair shares: each caller has a queue for each kind of request, and only its own queues fill."""

import asyncio
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache

from ..core.authority.refusals import Code, refuse
from ..core.protocol.commands import COMMANDS, LinkCommand
from .rate import RateLimited

READ = "read"
_LIGHT = {READ, *(verb for verb, kind in COMMANDS.items() if issubclass(kind, LinkCommand))}
_LIGHT_AT_ONCE = 4
_TURN = 0.1  # seconds
_SHORT_QUEUE = 4
_SMALLEST_SHARE = 64
_LONGEST_WAIT = 10  # seconds


class Queue:
    """Whatever runs is ahead of the next caller in the event loop, the ledger and Temporal.

    So requests run one at a time, or a few at a time if they are reads or a guard's commands.
    """

    def __init__(self, kind: str) -> None:
        self.length = 0
        """The requests that are waiting or running."""
        self._at_once = _LIGHT_AT_ONCE if kind in _LIGHT else 1
        self._running, self._turns = 0, asyncio.Semaphore(self._at_once)

    async def start(self) -> Callable[[], None]:
        """Wait for a turn, or raise `RateLimited`. Return the function to call when it is done."""
        try:
            async with asyncio.timeout(_LONGEST_WAIT):
                await self._turns.acquire()
        except TimeoutError:
            raise _too_many_at_once() from None
        self._running += 1
        end_turn = cache(self._turns.release)  # only the first call releases
        # A slow request may only be waiting, so its turn ends before it does. Turns get longer as
        # more requests run, because overload also makes them slow.
        seconds = _TURN * math.ceil(self._running / self._at_once)
        timer = asyncio.get_running_loop().call_later(seconds, end_turn)

        def finish() -> None:
            self._running -= 1
            timer.cancel()
            end_turn()

        return finish


class Queues:
    """Together the queues hold `limit` requests, and one caller's hold a quarter of that."""

    def __init__(self, limit: int) -> None:
        self._limit, self._share = limit, max(limit // 4, _SMALLEST_SHARE)
        self._by_caller: dict[str, dict[str, Queue]] = {}
        self._total = 0

    @contextmanager
    def joining(self, caller: str, kind: str, is_urgent: bool = False) -> Iterator[Queue]:
        """Hold a place in a queue, or raise `Refused` if there is no room."""
        own = self._by_caller.get(caller, {})
        queue = own.get(kind) or Queue(kind)
        # A short queue has room kept for it, or a backlog of creates would shut out heartbeats.
        is_short = queue.length < _SHORT_QUEUE
        if self._total >= self._limit and not (is_short and is_urgent):
            detail = "the service has too many requests in flight"
            raise refuse(Code.UNAVAILABLE, detail, "Try again.")
        if sum(each.length for each in own.values()) >= self._share and not is_short:
            raise _too_many_at_once()

        self._by_caller[caller], own[kind] = own, queue
        queue.length += 1
        self._total += 1
        try:
            yield queue
        finally:
            queue.length -= 1
            self._total -= 1
            if not queue.length:
                del own[kind]
            if not own:
                del self._by_caller[caller]


def _too_many_at_once() -> RateLimited:
    return RateLimited("this caller has too many requests in progress", retry_after=1)
