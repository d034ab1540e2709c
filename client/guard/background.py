"""A thread of the guards' own.

So a sync tool can wait for the service from anywhere, even on an event loop, and a chain stays
confirmed while the agent's own loop is blocked.
"""

import asyncio
import threading
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import Future
from typing import Any, TypeVar

from ..connection import Connection

R = TypeVar("R")


class Background:
    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.closers: set[Callable[[], Awaitable[None]]] = set()
        self._loop = asyncio.new_event_loop()
        self._closed = asyncio.Event()
        self._thread = threading.Thread(target=self._serve, name="handoff-guard", daemon=True)
        self._thread.start()

    def start(self, work: Coroutine[Any, Any, R]) -> Future[R]:
        return asyncio.run_coroutine_threadsafe(work, self._loop)

    async def run(self, work: Coroutine[Any, Any, R]) -> R:
        return await asyncio.wrap_future(self.start(work))

    async def aclose(self) -> None:
        await asyncio.gather(*(close() for close in list(self.closers)))
        self._loop.call_soon_threadsafe(self._closed.set)
        await asyncio.to_thread(self._thread.join)

    def _serve(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._closed.wait())
            runner.run(self.connection.aclose())
