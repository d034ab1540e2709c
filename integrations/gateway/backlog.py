"""A bound on the notifications that wait for a client which has stopped reading."""

import asyncio
import logging
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import suppress

from anyio import BrokenResourceError, ClosedResourceError

_log = logging.getLogger(__name__)
MAX_WAITING = 1000  # of each method, so that a flood of logs displaces no change to a list


class Backlog:
    """Sends notifications in order. The SDK starts a task for each, however many are blocked."""

    def __init__(self) -> None:
        self._in_order, self._waiting, self._has_warned = asyncio.Lock(), Counter[str](), False

    async def send(self, method: str, send: Callable[[], Awaitable[None]]) -> None:
        if self._waiting[method] >= MAX_WAITING:
            if not self._has_warned:
                _log.warning("A client is not reading, so further %s are dropped.", method)
            self._has_warned = True
            return
        self._waiting[method] += 1
        try:
            async with self._in_order:
                with suppress(BrokenResourceError, ClosedResourceError):
                    await send()
        finally:
            self._waiting[method] -= 1

    async def flush(self) -> None:
        async with self._in_order:
            pass
