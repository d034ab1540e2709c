"""Waking tasks that wait for a commit: at once, locally or by the relay, or else by polling."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress

from sqlalchemy import Connection

SLOWEST_POLL = 2.0  # seconds

Topic = tuple[str, ...]
"""(tenant,) for any change in it; (tenant, subject) for one subject; or one of those below."""

OUTBOX_TOPIC: Topic = ()
UNNUMBERED_TOPIC: Topic = ("", "log")


def chain_topic(tenant: str, link: str = "") -> Topic:
    """Return the topic for a link's changes. With no link, it is for the policy and identities."""
    return (tenant, "chain", link)


def command_topic(tenant: str, digest: str) -> Topic:
    return (tenant, "command", digest)


def announce(db: Connection, *topics: Topic) -> None:
    """Wake the watchers of these topics once the transaction has committed."""
    db.info["topics"].update(topics)


def begin_announcements(db: Connection) -> set[Topic]:
    """Start a transaction's set of announced topics, and return it."""
    topics = db.info["topics"] = set[Topic]()
    return topics


class SharedCounts:
    """Counts that each process sends to the others. A lost one is not sent again."""

    def __init__(self) -> None:
        self.broadcast: Callable[[str], None] = lambda _: None
        self.receive: Callable[[str, int], object] = lambda _name, _count: None


class Watch:
    def __init__(self, first_poll: float) -> None:
        self.woken = asyncio.Event()
        self.causes: dict[Topic, int] = {}
        self._poll = self._first_poll = first_poll

    async def change(self, at_most: float = SLOWEST_POLL, slower: float = 1) -> None:
        """Wait until something may have changed. A commit since the last call is never missed.

        `slower` multiplies the time to the next poll.
        """
        poll, self._poll = self._poll, min(2 * self._poll, SLOWEST_POLL)
        await self.notified(min(poll * slower, at_most))

    async def notified(self, at_most: float) -> dict[Topic, int]:
        """Wait without polling, which is safe for the topics of a `Feed`.

        Return the topics woken since the last call, each with the cursor of its first event, or 0.
        """
        with suppress(TimeoutError):
            async with asyncio.timeout(at_most):
                await self.woken.wait()
        self.woken.clear()
        causes, self.causes = self.causes, {}
        return causes

    def poll_soon(self) -> None:
        """Go back to the fastest polls, because a change is now likely."""
        if self._poll > self._first_poll:
            self._poll = self._first_poll
            self.woken.set()


class Wakeups:
    def __init__(self, first_poll: float) -> None:
        self._first_poll = first_poll
        self._watches: defaultdict[Topic, set[Watch]] = defaultdict(set)
        self.broadcast: Callable[[set[Topic]], None] = lambda _: None
        """Sends topics to other processes. The relay sets it."""

    def new_watch(self) -> Watch:
        return Watch(self._first_poll)

    @contextmanager
    def watch(self, *topics: Topic, using: Watch | None = None) -> Iterator[Watch]:
        watch = using or self.new_watch()
        for topic in topics:
            self._watches[topic].add(watch)
        try:
            yield watch
        finally:
            for topic in {*topics}:
                self._watches[topic].remove(watch)
                if not self._watches[topic]:
                    del self._watches[topic]

    def wake(self, topics: Iterable[Topic], cursor: int = 0) -> None:
        for topic in topics:
            for watch in self._watches.get(topic, ()):
                watch.causes.setdefault(topic, cursor)
                watch.woken.set()

    def wake_all(self) -> None:
        for watches in self._watches.values():
            for watch in watches:
                watch.woken.set()
