"""Limiting the requests in progress, so that a large batch waits here, unsigned and unsent."""

import asyncio
import math
from collections import defaultdict
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from ...core.authority.refusals import Refused
from ..errors import Unreachable
from .clock import awake

IN_FLIGHT = 16  # requests of one kind
TOKEN = "token"


class _Queue:
    def __init__(self) -> None:
        self.free = asyncio.Semaphore(IN_FLIGHT)
        self.holders: set[object] = set()
        self.progressed = -math.inf
        self.is_stalled = False
        """Whether the latest turn ended with no answer."""


class Turns:
    """A queue for each kind of request, so that a `revoke` never waits behind a `create`.

    To rule out deadlock, nest turns in one task and in this order: a verb, "read", `TOKEN`.
    """

    def __init__(self, url: str, timeout: Callable[[], float]) -> None:
        self._url, self._timeout = url, timeout
        self._queues = defaultdict[str, _Queue](_Queue)
        self._queues[TOKEN].free = asyncio.Semaphore(1)  # the others then use that token

    @asynccontextmanager
    async def take(self, kind: str) -> AsyncIterator[None]:
        """Wait for as long as the queue moves. A task that has a turn may take it again."""
        queue, task, began = self._queues[kind], asyncio.current_task(), awake()
        if task in queue.holders:
            yield
            return
        await queue.free.acquire()
        try:
            # Otherwise each waiter in turn would spend a whole timeout on a service that is down.
            if queue.is_stalled and awake() - max(began, queue.progressed) > self._timeout() / 2:
                raise Unreachable(
                    f"This request was not sent: those before it got no outcome from {self._url}."
                    " Try again later."
                )
            queue.holders.add(task)
            try:
                yield
            except Unreachable:
                queue.is_stalled = True
                raise
            except Refused:  # a refusal is an answer too
                queue.is_stalled, queue.progressed = False, awake()
                raise
            queue.is_stalled, queue.progressed = False, awake()
        finally:
            queue.holders.discard(task)
            queue.free.release()

    @property
    def progressed(self) -> float:
        """When the service last answered a request from the current task's queue."""
        task = asyncio.current_task()
        held = (each for each in self._queues.values() if task in each.holders)
        return max((each.progressed for each in held), default=-math.inf)
