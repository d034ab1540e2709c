"""The agents' clients, and the thread on which they and all of a turn's bookkeeping run.

Frameworks call their hooks from any thread and any event loop, so nothing is tied to the caller's.
"""

import asyncio
import time
import weakref
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from functools import cache
from typing import Any, TypeVar

from ...client import Client
from ...client._transport.loop import BackgroundLoop

R = TypeVar("R")

_MAX_AGE = 60  # seconds, after which a new turn reads the keys and the trust file again


@cache
def background() -> BackgroundLoop:
    return BackgroundLoop("handoff-team")


def run_blocking(work: Coroutine[Any, Any, R]) -> R:
    """Run a hook for a sync caller. It gets a thread, since this one may have an event loop."""
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(copy_context().run, lambda: asyncio.run(work)).result()


class Clients:
    """A client for each agent. Turns share them, and the last reference closes them."""

    def __init__(self, connect: Callable[[str], Client]) -> None:
        self._connect, self._made = connect, time.monotonic()
        self._open: dict[str, Client] = {}
        weakref.finalize(self, _close, self._open).atexit = False

    def __getitem__(self, name: str) -> Client:
        if name not in self._open:
            self._open[name] = self._connect(name)
        return self._open[name]

    def renewed(self) -> "Clients":
        return Clients(self._connect) if time.monotonic() > self._made + _MAX_AGE else self


def _close(clients: dict[str, Client]) -> None:
    for client in clients.values():
        background().start(client.close())
