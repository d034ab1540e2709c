"""Waking those who wait for a commit: at once in this process, by a slow poll from another."""

import asyncio
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress

SLOWEST_POLL = 2.0  # seconds


class Watch:
    def __init__(self, first_poll: float) -> None:
        self.woken = asyncio.Event()
        self._poll = first_poll

    async def change(self, at_most: float = SLOWEST_POLL) -> None:
        """Return when there may be something new. A commit since the last call is never missed."""
        with suppress(TimeoutError):
            async with asyncio.timeout(min(self._poll, at_most)):
                await self.woken.wait()
        self._poll = min(2 * self._poll, SLOWEST_POLL)
        self.woken.clear()


class Wakeups:
    def __init__(self, first_poll: float) -> None:
        self._first_poll = first_poll
        self._watches: defaultdict[tuple[str, str | None], set[Watch]] = defaultdict(set)

    @contextmanager
    def watch(self, tenant: str, subject: str | None = None) -> Iterator[Watch]:
        topic, watch = (tenant, subject), Watch(self._first_poll)
        self._watches[topic].add(watch)
        try:
            yield watch
        finally:
            self._watches[topic].remove(watch)
            if not self._watches[topic]:
                del self._watches[topic]

    def wake(self, tenant: str, subject: str) -> None:
        for topic in ((tenant, subject), (tenant, None)):
            for watch in self._watches.get(topic, ()):
                watch.woken.set()

    def wake_all(self) -> None:
        for watches in self._watches.values():
            for watch in watches:
                watch.woken.set()
