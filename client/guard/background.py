"""The background thread and event loop that a client's guards share.

They let a sync tool wait for the service from anywhere, even on an event loop, and keep a chain
confirmed while the agent's own loop is blocked.
"""

import asyncio
import logging
import threading
import time
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from .._transport.connection import Connection
from ..errors import Unreachable
from .deliveries import Deliveries
from .outbox import Outbox

R = TypeVar("R")

_log = logging.getLogger(__name__)
_CLOSE_TIMEOUT = 60  # how long a closing client keeps trying to settle


class Background:
    def __init__(self, connection: Connection, unsent: Path | None) -> None:
        self.connection = connection
        self.closers: set[Callable[[], Awaitable[None]]] = set()
        self.deliveries: dict[tuple[str, str | None], Deliveries] = {}
        """Keyed by link id and claim."""
        self._loop = asyncio.new_event_loop()
        self._closed = asyncio.Event()
        self._thread = threading.Thread(target=self._serve, name="handoff-guard", daemon=True)
        self._thread.start()
        self.outbox = Outbox(connection, self.start, unsent)

    def start(self, work: Coroutine[Any, Any, R]) -> Future[R]:
        return asyncio.run_coroutine_threadsafe(work, self._loop)

    async def run(self, work: Coroutine[Any, Any, R]) -> R:
        return await asyncio.wrap_future(self.start(work))

    async def wait_until_settled(self, link: str | None = None) -> None:
        """Wait until the service knows how each finished call ended, or raise `Unreachable`."""
        if unsent := self.outbox.unsent(link):
            await self.run(self.outbox.wait(unsent))

    async def aclose(self) -> None:
        try:
            await asyncio.gather(*(close() for close in list(self.closers)))
            deadline = time.monotonic() + _CLOSE_TIMEOUT
            while self.outbox.unsent() and time.monotonic() < deadline:
                with suppress(Unreachable):
                    await self.wait_until_settled()
        finally:
            for each in self.outbox.unsent():
                self.outbox.save(each)
                _log.error(
                    "%s is %s, but the service has not been told. The next guard on this machine"
                    " will tell it, or use `handoff settle`.",
                    each.action,
                    each.outcome,
                )
            self._loop.call_soon_threadsafe(self._closed.set)
        await asyncio.to_thread(self._thread.join)

    def _serve(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._closed.wait())
            runner.run(self.connection.aclose())
