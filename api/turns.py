"""Fair shares: each caller has a queue for each kind of request, and only its own queues fill."""

import asyncio
import math
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache

from ..core.base import limits
from .rate import RateLimited, stops_work

_ALONE, _AMONG_OTHERS, _WHILE_STOPPING = 4, 2, 1
"""How many of a backlog run at once. Whatever runs is ahead of the next caller's request in the
event loop, the ledger and Temporal, and a few are enough to keep those busy."""
_LINGER = 2  # seconds; requests come in runs, such as a token, a read and then a revocation
_LONGEST_QUEUE = 48
_LONGEST_WAIT = 10  # seconds


@dataclass
class _Queue:
    running: int = 0
    waiting: deque[asyncio.Future[None]] = field(default_factory=deque)


class Turns:
    """A burst of requests starts at once. Any more are a backlog, which runs a few at a time."""

    def __init__(self) -> None:
        self._queues: dict[str, dict[str, _Queue]] = {}
        self._latest: str | None = None
        self._shared_until = self._stopping_until = -math.inf

    def make_room_for_stopping(self) -> None:
        self._stopping_until = time.monotonic() + _LINGER

    async def take(self, caller: str, kind: str, is_backlog: bool = False) -> Callable[[], None]:
        """Wait for a turn, or raise `RateLimited`. Return an idempotent function that ends it."""
        if self._latest not in (None, caller):
            self._shared_until = time.monotonic() + _LINGER
        self._latest = caller
        queue = self._queues.setdefault(caller, {}).setdefault(kind, _Queue())
        if len(queue.waiting) >= _LONGEST_QUEUE:
            raise too_many_at_once()

        @cache
        def end() -> None:
            queue.running -= 1
            self._advance(caller, kind)

        if not queue.waiting and queue.running < (
            self._share(kind) if is_backlog else limits.BURST
        ):
            queue.running += 1
            return end
        queue.waiting.append(turn := asyncio.get_running_loop().create_future())
        try:
            await asyncio.wait([turn], timeout=_LONGEST_WAIT)
        except asyncio.CancelledError:
            end() if turn.done() else queue.waiting.remove(turn)
            raise
        if not turn.done():
            queue.waiting.remove(turn)
            raise too_many_at_once()
        return end

    def _share(self, kind: str) -> int:
        if (now := time.monotonic()) < self._stopping_until and not stops_work([kind]):
            return _WHILE_STOPPING
        return _AMONG_OTHERS if now < self._shared_until else _ALONE

    def _advance(self, caller: str, kind: str) -> None:
        queue = self._queues[caller][kind]
        while queue.waiting and queue.running < self._share(kind):
            queue.running += 1
            queue.waiting.popleft().set_result(None)
        if not queue.running:
            del self._queues[caller][kind]
            if not self._queues[caller]:
                del self._queues[caller]


def too_many_at_once() -> RateLimited:
    return RateLimited("this caller has too many requests in progress", retry_after=1)
