"""Waking those who wait for a commit: at once, here or by a relay; else by a slow poll."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress

from sqlalchemy import Connection

SLOWEST_POLL = 2.0  # seconds

Topic = tuple[str, ...]
"""A tenant, for anything in it; with a subject, for that one's commands; or one of the below."""

NUDGES: Topic = ()
UNNUMBERED: Topic = ("", "log")


def chain_topic(tenant: str, link: str = "") -> Topic:
    """A link has changed. With none: the policy or an identity has, which every chain rests on."""
    return (tenant, "chain", link)


def command_topic(tenant: str, digest: str) -> Topic:
    return (tenant, "command", digest)


def announce(db: Connection, *topics: Topic) -> None:
    """Wake these once the transaction has committed."""
    db.info["topics"].update(topics)


def announcements(db: Connection) -> set[Topic]:
    """At the start of a transaction: the set that will hold what it announces."""
    topics = db.info["topics"] = set[Topic]()
    return topics


class Tally:
    """Counts that each process tells the others of. One that is lost is not made up for."""

    def __init__(self) -> None:
        self.pass_on: Callable[[str], None] = lambda _: None
        self.hear: Callable[[str, int], object] = lambda _name, _count: None


class Watch:
    def __init__(self, first_poll: float) -> None:
        self.woken = asyncio.Event()
        self._poll = first_poll

    async def change(self, at_most: float = SLOWEST_POLL, slower: float = 1) -> None:
        """Return when there may be something new. A commit since the last call is never missed.

        `slower` stretches the time to the next poll.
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
        self.pass_on: Callable[[set[Topic]], None] = lambda _: None
        """To other processes."""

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
