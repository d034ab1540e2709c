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
        self._poll = first_poll

    async def change(self, at_most: float = SLOWEST_POLL, slower: float = 1) -> None:
        """Wait until something may have changed. A commit since the last call is never missed.

        `slower` multiplies the time to the next poll.
        """
        with suppress(TimeoutError):
            async with asyncio.timeout(min(self._poll * slower, at_most)):
                await self.woken.wait()
        self._poll = min(2 * self._poll, SLOWEST_POLL)
        self.woken.clear()


class Wakeups:
    def __init__(self, first_poll: float) -> None:
        self._first_poll = first_poll
        self._watches: defaultdict[Topic, set[Watch]] = defaultdict(set)
        self.broadcast: Callable[[set[Topic]], None] = lambda _: None
        """Sends topics to other processes. The relay sets it."""

    @contextmanager
    def watch(self, *topics: Topic) -> Iterator[Watch]:
        watch = Watch(self._first_poll)
        for topic in topics:
            self._watches[topic].add(watch)
        try:
            yield watch
        finally:
            for topic in {*topics}:
                self._watches[topic].remove(watch)
                if not self._watches[topic]:
                    del self._watches[topic]

    def wake(self, topics: Iterable[Topic]) -> None:
        for topic in topics:
            for watch in self._watches.get(topic, ()):
                watch.woken.set()

    def wake_all(self) -> None:
        self.wake(self._watches)
