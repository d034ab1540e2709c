"""An event loop on a thread of its own, for the blocking client and for guards."""

import asyncio
import threading
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import CancelledError, Future
from typing import Any, TypeVar

from ..errors import Unreachable

R = TypeVar("R")


class BackgroundLoop:
    def __init__(self, name: str, on_stop: Callable[[], Awaitable[None]] | None = None) -> None:
        self._loop = asyncio.new_event_loop()
        self._stopped, self._on_stop = asyncio.Event(), on_stop
        self._thread = threading.Thread(target=self._serve, name=name, daemon=True)
        self._thread.start()

    @property
    def is_running(self) -> bool:
        """False once it has ended, and in a forked process, which inherits no thread."""
        return self._thread.is_alive()

    def start(self, work: Coroutine[Any, Any, R]) -> Future[R]:
        if not self.is_running:
            work.close()
            raise RuntimeError("the client is closed, or was opened before this process was forked")
        return asyncio.run_coroutine_threadsafe(work, self._loop)

    async def run(self, work: Coroutine[Any, Any, R]) -> R:
        return await asyncio.wrap_future(self.start(work))

    def call(self, work: Coroutine[Any, Any, R]) -> R:
        """Run `work`, and block the calling thread until it ends."""
        if self._stopped.is_set() or threading.current_thread() is self._thread:
            work.close()
            raise RuntimeError("the client is closed, or was called from one of its own callbacks")
        future = self.start(work)
        try:
            return future.result()
        except CancelledError:
            raise Unreachable("The client was closed, and this call may have applied.") from None
        finally:
            future.cancel()  # after Ctrl-C, so that the call does not keep running

    def stop(self) -> None:
        """Ask the loop to run `on_stop`, cancel its remaining tasks and end. Do not wait for it."""
        self._loop.call_soon_threadsafe(self._stopped.set)

    def join(self) -> None:
        self._thread.join()

    def _serve(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._until_stopped())

    async def _until_stopped(self) -> None:
        await self._stopped.wait()
        if self._on_stop:
            await self._on_stop()
